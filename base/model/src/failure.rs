//! Why a run has no output.

use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::plan::{Plan, StageId};
use crate::problem::Problem;
use crate::run::RunId;

/// The kinds of failure that a caller can tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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

impl Cause {
    /// As a `catch` stage reads it in `error.kind`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Busy { .. } => "busy",
            Self::Failed => "failed",
            Self::Unavailable => "unavailable",
            Self::TimedOut => "timeout",
        }
    }
}

/// A run that ended badly.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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

    /// As a caller hears of it, before there was a run.
    pub fn refusal(&self) -> Problem {
        let (status, retry_after) = match self.cause {
            Cause::Busy { retry_after } => (StatusCode::TOO_MANY_REQUESTS, Some(retry_after)),
            Cause::Failed => (StatusCode::BAD_GATEWAY, None),
            Cause::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, None),
            Cause::TimedOut => (StatusCode::GATEWAY_TIMEOUT, None),
        };
        Problem { retry_after, ..Problem::new(status, &self.detail) }
    }

    /// As a caller hears of it, for a run of `plan`.
    pub fn problem(&self, plan: &Plan, run: RunId) -> Problem {
        let stage = self.stage.map(|stage| plan.stages[stage].name.clone());
        Problem { stage, run: Some(run.to_string()), ..self.refusal() }
    }
}
