//! How a workflow's events wait.

use serde::{Deserialize, Serialize};

/// The bounds and the discipline of a workflow's queue.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Queue {
    /// The most events that wait for the workers of one class.
    pub depth: usize,
    /// The most bytes of events, from their first byte in to their last byte out.
    pub bytes: usize,
    /// Which goes next.
    pub order: Order,
    /// What gives way at a bound.
    pub full: Full,
}

/// Which event goes next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// That of the oldest run.
    Fifo,
    /// That of the newest.
    Lifo,
    /// That of the run which is due first.
    Deadline,
}

/// What gives way when a queue is full.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Full {
    /// The new event.
    #[default]
    Reject,
    /// The event of the oldest run that is waiting.
    DropOldest,
}
