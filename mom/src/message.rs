//! What passes between the engine, the broker and the pools.

use std::time::Instant;

use tactus_model::{Failure, StageId};
use tactus_shm::Buffer;

/// A run's name on its own loop, and its priority: the run that is due first is served first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    /// When the run should have ended.
    pub due: Instant,
    /// Tells apart runs that are due at once.
    pub serial: u64,
}

/// A body and its attributes, both in the workflow's arena.
#[derive(Debug)]
pub struct Event {
    /// Encoded as [`tactus_model::attributes`] describes.
    pub attributes: Buffer,
    /// Any bytes.
    pub body: Buffer,
    /// Whether each stage adds its time to the attributes.
    pub traced: bool,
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
    /// The stage's input.
    pub event: Event,
}

/// What became of a [`Message`].
#[derive(Debug)]
pub struct Report {
    /// Its run.
    pub ticket: Ticket,
    /// The last stage that the worker ran, and that stage's output.
    pub result: Result<(StageId, Event), Failure>,
}
