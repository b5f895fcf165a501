//! Why a run has no output.

use crate::plan::StageId;

/// The kinds of failure that a caller can tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// There was no room or no time for the run. Nothing of it was executed, unless a stage is named.
    Busy {
        /// In how many seconds to try again.
        retry_after: u64,
    },
    /// A function returned an error or crashed.
    Failed,
    /// No worker could be started.
    Unavailable,
    /// The run or a stage passed its timeout.
    TimedOut,
}

/// A run that ended badly.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    /// Its kind.
    pub cause: Cause,
    /// Where it ended, if it began.
    pub stage: Option<StageId>,
    /// What to tell the caller. Never the function's log.
    pub detail: String,
}

impl Failure {
    /// A failure in, or waiting for, `stage`.
    pub fn at(stage: StageId, cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause, stage: Some(stage), detail: detail.into() }
    }

    /// A run that was refused for want of room.
    pub fn busy(detail: impl Into<String>) -> Self {
        Self { cause: Cause::Busy { retry_after: 1 }, stage: None, detail: detail.into() }
    }
}
