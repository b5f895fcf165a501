//! Where events come from. Every source fills an event in the workflow's arena, and enters
//! through [`Workflow::submit`].

pub mod http;
mod versions;

use tactus_engine::{Outcome, Submission};
use tactus_model::{Failure, Plan, RunId};
use tactus_mom::Admission;
use tactus_telemetry::Counters;

pub use versions::Versions;

/// How long the sender of an event waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// Its run has ended.
    Ended,
    /// The sinks have its output too, or that is a dead letter.
    Delivered,
}

/// One version of a workflow, on the loop that owns it. It lasts for as long as it is held.
pub trait Workflow: 'static {
    /// What it is.
    fn plan(&self) -> &Plan;

    /// Where to put its events.
    fn admission(&self) -> &Admission;

    /// Refuses a run before its body is read, if it would be refused then. That makes a flood cheap.
    fn screen(&self) -> Result<(), Failure>;

    /// Called when the admission has refused some bytes. True if it has made room to try again.
    fn make_room(&self) -> bool;

    /// Whether one more event would soon find a worker. A source that can wait asks this first.
    fn has_room(&self) -> bool;

    /// What is counted of it.
    fn counters(&self) -> &Counters;

    /// Adds a line to its log.
    fn note(&self, author: &str, text: String);

    /// Starts a run at once, and gives its end. Dropping the future abandons the run, unless it has begun.
    fn submit(
        &self,
        run: RunId,
        submission: Submission,
        until: Until,
    ) -> impl Future<Output = Outcome>;
}
