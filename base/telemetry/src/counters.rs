//! Numbers that one loop writes and any thread reads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

/// A number with a single writer, which therefore needs no locked instruction.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Adds one.
    pub fn increment(&self) {
        self.set(self.get() + 1);
    }

    /// Replaces the value.
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// A recent value.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The live counters of one version of a workflow.
#[derive(Debug, Default)]
pub struct Counters {
    /// Runs that gave an output.
    pub succeeded: Counter,
    /// Runs that began and gave none.
    pub failed: Counter,
    /// Runs that ended after the workflow's deadline.
    pub late: Counter,
    /// The worker processes of each segment.
    pub workers: Vec<Counter>,
}

impl Counters {
    /// All zero.
    pub fn new(segments: usize) -> Self {
        Self { workers: (0..segments).map(|_| Counter::default()).collect(), ..Self::default() }
    }

    /// The values now.
    pub fn read(&self) -> Counts {
        Counts {
            succeeded: self.succeeded.get(),
            failed: self.failed.get(),
            late: self.late.get(),
            workers: self.workers.iter().map(Counter::get).collect(),
        }
    }
}

/// A reading of [`Counters`].
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are those of `Counters`")]
pub struct Counts {
    pub succeeded: u64,
    pub failed: u64,
    pub late: u64,
    pub workers: Vec<u64>,
}
