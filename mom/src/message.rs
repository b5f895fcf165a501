//! What passes between the engine, the broker and the pools.

use std::time::{Duration, Instant};

use tactus_model::{Failure, StageId, attributes};
use tactus_shm::Buffer;
use tactus_telemetry::Split;

use crate::share::Permit;

/// A run's name on its own loop. An older run has a lesser one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// A body and its attributes, both in the workflow's arena.
#[derive(Debug)]
pub struct Event {
    /// Encoded as [`tactus_model::attributes`] describes.
    pub attributes: Buffer,
    /// Any bytes.
    pub body: Buffer,
    /// Whether each stage adds its time to the attributes.
    pub timed: bool,
    /// How long it has waited in queues so far.
    pub queued: Duration,
    /// Its place among the runs at work, if their number is limited. It travels with the event,
    /// so a run that times out keeps it until its worker is really gone.
    pub permit: Option<Permit>,
}

impl Event {
    /// One that has not yet waited.
    pub fn new(attributes: Buffer, body: Buffer, timed: bool) -> Self {
        Self { attributes, body, timed, queued: Duration::ZERO, permit: None }
    }

    /// Where the time went, for a timed event whose run has taken `total` so far.
    pub fn split(&self, total: Duration) -> Split {
        Split::new(total, self.queued, attributes::timings(&self.attributes).collect())
    }
}

/// An event on its way to a stage.
#[derive(Debug)]
pub struct Message {
    /// Its run.
    pub ticket: Ticket,
    /// Where it goes.
    pub stage: StageId,
    /// When it was published.
    pub since: Instant,
    /// When its run should have ended.
    pub due: Instant,
    /// When its run is stopped.
    pub expires: Instant,
    /// The stage's input.
    pub event: Event,
}

/// What became of a [`Message`].
#[derive(Debug)]
pub struct Report {
    /// Its run.
    pub ticket: Ticket,
    /// What the worker made of it.
    pub result: Result<Handled, Failure>,
}

/// A message that a worker has run to the end of its segment.
#[derive(Debug)]
pub struct Handled {
    /// The last stage that ran.
    pub stage: StageId,
    /// That stage's output.
    pub event: Event,
    /// How long the worker had it.
    pub took: Duration,
}
