//! Numbers that one loop writes and any thread reads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Histogram, Times};

/// A number with a single writer, which therefore needs no locked instruction.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Adds to it.
    pub fn add(&self, amount: usize) {
        self.set(self.get().wrapping_add(amount as u64));
    }

    /// Adds a time, in nanoseconds.
    pub fn add_time(&self, time: Duration) {
        self.add(time.as_nanos() as usize);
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

fn zeroes(count: usize) -> Vec<Counter> {
    (0..count).map(|_| Counter::default()).collect()
}

/// The live counters of one version of a workflow.
#[derive(Debug, Default)]
pub struct Counters {
    /// Runs that gave an output.
    pub succeeded: Counter,
    /// Runs that a rule dropped.
    pub dropped: Counter,
    /// Runs that failed or timed out.
    pub failed: Counter,
    /// Runs for which there was no room or no time.
    pub refused: Counter,
    /// Runs whose caller left before they began.
    pub abandoned: Counter,
    /// Runs that missed their deadline.
    pub late: Counter,
    /// Events that wait for a worker now.
    pub waiting: Counter,
    /// Its runs on this node now, and the stages that it has from other nodes.
    pub in_progress: Counter,
    /// The bodies of accepted runs.
    pub bytes_in: Counter,
    /// The outputs of successful ones.
    pub bytes_out: Counter,
    /// The CPU time of its workers and all that they started, in nanoseconds.
    pub cpu: Counter,
    /// The bytes of its arena's blocks that events hold now.
    pub held: Counter,
    /// The worker processes of each segment.
    pub workers: Vec<Counter>,
    /// Where the time went in the timed runs.
    pub all_runs: SplitTotals,
    /// The same, for those of them that missed their deadline.
    pub late_runs: SplitTotals,
    /// The workers that were started.
    pub starts: Counter,
    /// The ticks that came while their trigger's last run was still at work.
    pub missed_ticks: Counter,
    /// The outputs that sinks have taken.
    pub delivered: Counter,
    /// Those that they would not.
    pub undelivered: Counter,
    /// Whether the next two are kept.
    pub has_histograms: bool,
    /// The times of the runs that were not refused.
    pub run_times: Histogram,
    /// The times of each stage, in a sample of the runs.
    pub stage_times: Vec<Histogram>,
}

impl Counters {
    /// All zero.
    pub fn new(segments: usize, stages: usize) -> Self {
        let split = || SplitTotals { stages: zeroes(stages), ..SplitTotals::default() };
        Self {
            workers: zeroes(segments),
            all_runs: split(),
            late_runs: split(),
            has_histograms: true,
            stage_times: (0..stages).map(|_| Histogram::default()).collect(),
            ..Self::default()
        }
    }

    /// The values now.
    pub fn read(&self) -> Runs {
        Runs {
            succeeded: self.succeeded.get(),
            dropped: self.dropped.get(),
            failed: self.failed.get(),
            refused: self.refused.get(),
            abandoned: self.abandoned.get(),
            late: self.late.get(),
            waiting: self.waiting.get(),
            bytes_in: self.bytes_in.get(),
            bytes_out: self.bytes_out.get(),
            cpu_us: self.cpu.get() / 1000,
            bytes_held: self.held.get(),
            mean: self.all_runs.mean(),
            mean_when_late: self.late_runs.mean(),
            starts: self.starts.get(),
            missed_ticks: self.missed_ticks.get(),
            delivered: self.delivered.get(),
            undelivered: self.undelivered.get(),
            times: self.run_times.read(),
            stage_times: self.stage_times.iter().map(Histogram::read).collect(),
        }
    }
}

/// A reading of [`Counters`].
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "the fields are those of `Counters`")]
pub struct Runs {
    pub succeeded: u64,
    pub dropped: u64,
    pub failed: u64,
    pub refused: u64,
    pub abandoned: u64,
    pub late: u64,
    pub waiting: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub cpu_us: u64,
    pub bytes_held: u64,
    pub mean: Option<MeanSplit>,
    pub mean_when_late: Option<MeanSplit>,
    pub starts: u64,
    pub missed_ticks: u64,
    pub delivered: u64,
    pub undelivered: u64,
    pub times: Times,
    pub stage_times: Vec<Times>,
}

/// Where one run's time went.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Split {
    /// Waiting in the broker.
    pub queue: Duration,
    /// The rest: on rings, and waking the other side.
    pub transport: Duration,
    /// In each stage, by its id.
    pub stages: Vec<(usize, Duration)>,
}

impl Split {
    /// Of a run that took `total`.
    pub fn new(total: Duration, queue: Duration, stages: Vec<(usize, Duration)>) -> Self {
        let known = stages.iter().fold(queue, |sum, &(_, time)| sum.saturating_add(time));
        Self { queue, transport: total.saturating_sub(known), stages }
    }
}

/// The sum of many [`Split`]s.
#[derive(Debug, Default)]
pub struct SplitTotals {
    runs: Counter,
    queue: Counter,
    transport: Counter,
    stages: Vec<Counter>,
}

impl SplitTotals {
    /// Adds a run.
    pub fn add(&self, split: &Split) {
        self.runs.add(1);
        self.queue.add_time(split.queue);
        self.transport.add_time(split.transport);
        for &(stage, time) in &split.stages {
            self.stages.get(stage).into_iter().for_each(|total| total.add_time(time));
        }
    }

    fn mean(&self) -> Option<MeanSplit> {
        let runs = Some(self.runs.get()).filter(|&runs| runs > 0)?;
        let mean = |total: &Counter| total.get() / runs;
        let stages_ns = self.stages.iter().map(mean).collect();
        Some(MeanSplit {
            runs,
            queue_ns: mean(&self.queue),
            transport_ns: mean(&self.transport),
            stages_ns,
        })
    }
}

/// The mean of some runs' [`Split`]s.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "the fields are those of `Split`")]
pub struct MeanSplit {
    pub runs: u64,
    pub queue_ns: u64,
    pub transport_ns: u64,
    pub stages_ns: Vec<u64>,
}
