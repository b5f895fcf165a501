//! Where events wait that must outlast the node's process.
//!
//! A backend keeps each run from the moment that it is accepted until its result expires. It hands a
//! workflow's runs to one subscriber at a time, oldest first, and hands out again whatever was not
//! finished. No call blocks: a loop of any class may make it.

pub mod rules;

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use tactus_model::{Listing, Problem, Record, RunId, Selection, Terms, Timestamp};
use tokio::sync::watch;

/// The request is made when this is created, whether or not it is awaited.
pub type Answer<T> = Pin<Box<dyn Future<Output = Result<T, Problem>> + Send>>;

/// How a run ended: with an output, with none as it was dropped, or with a problem.
pub type Outcome = Result<Option<Stored>, Problem>;

/// An event outside any arena.
#[derive(Debug, Clone, Default)]
pub struct Stored {
    /// For an output, only those that the stages set.
    pub attributes: Bytes,
    /// Any bytes.
    pub body: Bytes,
}

/// A run to be stored.
#[derive(Debug, Clone)]
pub struct Intake {
    /// Its id.
    pub run: RunId,
    /// Its workflow.
    pub workflow: String,
    /// When it came.
    pub accepted: Timestamp,
    /// While the workflow has a run with this key, that one stands for this.
    pub idempotency_key: Option<String>,
    /// What was promised of it.
    pub terms: Terms,
    /// Whether its workflow has `auth`.
    pub auth: bool,
    /// Its input.
    pub event: Stored,
}

/// A store of runs.
pub trait Backend: Send + Sync {
    /// Answers once the run is durable.
    fn accept(&self, intake: Intake) -> Answer<Record>;

    /// Stores a run that has failed already, as a dead letter. It has no idempotency key.
    fn bury(&self, intake: Intake, why: Problem) -> Answer<()>;

    /// Contends for a duty that one node has at a time, until the receiver is dropped. That says
    /// whether this node has it.
    fn contend(&self, duty: &str) -> watch::Receiver<bool>;

    /// It gets no run until the workflow's earlier subscriptions have been dropped.
    fn subscribe(&self, workflow: &str) -> Box<dyn Subscription>;

    /// What has become of a run.
    fn find(&self, run: RunId) -> Answer<Record>;

    /// The same, with its output if it has succeeded, and else its input.
    fn read(&self, run: RunId) -> Answer<(Record, Stored)>;

    /// Lists runs.
    fn list(&self, selection: Selection) -> Answer<Listing>;

    /// Queues a dead letter again under its id, unless its terms or its age forbid that.
    fn replay(&self, run: RunId, max_age: Option<Duration>) -> Answer<Record>;

    /// Forgets a run that has ended.
    fn discard(&self, run: RunId) -> Answer<()>;

    /// Makes dead letters of the runs that wait for a workflow which is gone, and of any that come
    /// or are given back until it has a subscriber again.
    fn abandon(&self, workflow: &str) -> Answer<()>;
}

/// The right to one workflow's runs.
pub trait Subscription {
    /// The next few, once there are any.
    fn next(&mut self) -> Answer<Vec<Handout>>;

    /// Answers when the runs handed out so far may have passed to another node. The subscriber must
    /// then give back all that have not begun, drop any unanswered [`next`](Self::next), and ask
    /// for both again. A backend that serves one node never answers.
    fn recall(&mut self) -> Answer<()> {
        Box::pin(std::future::pending())
    }
}

/// A run that a subscriber is to finish.
pub struct Handout {
    /// Its id.
    pub run: RunId,
    /// When it came.
    pub accepted: Timestamp,
    /// What was promised of it.
    pub terms: Terms,
    /// Its input.
    pub event: Stored,
    /// How to say what became of it.
    pub receipt: Box<dyn Receipt>,
}

/// Dropping it gives the run back, to its old place in the queue.
pub trait Receipt: Send {
    /// Answers once it is durable that the run may have begun. From then on it is not handed out
    /// again, unless this receipt is dropped while it has not [begun](Self::set_begun). If another node
    /// has claimed it this fails, and a [recall](Subscription::recall) follows.
    fn claim(&self) -> Answer<()>;

    /// Notes that a worker has it, or has given it back untouched.
    fn set_begun(&self, begun: bool);

    /// Records its one result. The backend keeps trying until that is durable.
    fn finish(self: Box<Self>, version: Option<u64>, result: Outcome);
}
