//! Where events come from. Every source fills an event in the workflow's arena, and enters
//! through [`Workflow::submit`].

pub mod http;
mod versions;

use tactus_engine::{Outcome, Submission};
use tactus_model::{Failure, Plan, RunId};
use tactus_mom::Admission;

pub use versions::Versions;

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

    /// Runs an event to its end. Dropping the future abandons the run, unless it has begun.
    fn submit(&self, run: RunId, submission: Submission) -> impl Future<Output = Outcome>;
}
