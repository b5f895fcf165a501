//! Where events come from. Every source fills an event in the workflow's arena, and enters
//! through [`Workflow::submit`].

pub mod http;

use tactus_model::{Failure, Plan, RunId};
use tactus_mom::{Admission, Event};

/// One version of a workflow, on the loop that owns it. It lasts for as long as it is held.
pub trait Workflow: 'static {
    /// What it is.
    fn plan(&self) -> &Plan;

    /// Where to put its events.
    fn admission(&self) -> &Admission;

    /// Runs `event` to its end. Dropping the future abandons the run, unless it has begun.
    fn submit(&self, run: RunId, event: Event) -> impl Future<Output = Result<Event, Failure>>;
}
