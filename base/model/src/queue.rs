//! How a workflow's events wait.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The bounds and the discipline of a workflow's queue.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Full {
    /// The new event.
    #[default]
    Reject,
    /// The event of the oldest run that is waiting.
    DropOldest,
}

/// What becomes of a stored event whose node dies while it runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Delivery {
    /// It runs again.
    #[default]
    AtLeastOnce,
    /// It fails.
    AtMostOnce,
}

/// What a workflow promises of a stored event. Each event keeps those that it was accepted under.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// How often it may run.
    pub delivery: Delivery,
    /// How long its result is kept, if it succeeds.
    pub keep_succeeded: Duration,
    /// How long it is kept as a dead letter, if it fails.
    pub keep_failed: Duration,
}
