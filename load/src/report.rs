//! What a run counts, and what it reports.

use std::collections::BTreeMap;
use std::io;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::schedule::SECOND;

const OK: u16 = 200;
/// Longer times are recorded as this, so that a histogram never grows in the middle of a run.
const LONGEST: u64 = 24 * 60 * 60 * SECOND;

/// Every request that was due is in exactly one of `statuses`, `errors`, `unanswered` and `unsent`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The requests in the schedule.
    pub due: u64,
    /// Whole replies, by status.
    pub statuses: BTreeMap<u16, u64>,
    /// Requests whose connection failed or whose reply was malformed, by cause.
    pub errors: BTreeMap<String, u64>,
    /// Requests still on a connection when patience ran out.
    pub unanswered: u64,
    /// Requests still waiting for a connection then.
    pub unsent: u64,
    /// The requests that went onto a socket within the duration, over the duration.
    pub offered_per_second: f64,
    /// The 200s that came within the duration, over the duration.
    pub completed_per_second: f64,
    /// From due to the last byte of the reply, for the 200s alone. `None` if there were none.
    pub latency: Option<Percentiles>,
    /// From due until the generator saw so: its own part of `latency`, the tick included.
    pub lateness: Option<Percentiles>,
    /// The fraction of one core that the generator used.
    pub cpu_share: f64,
}

/// Microseconds, to three significant digits.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Percentiles {
    /// The median.
    pub p50_us: f64,
    /// The 99th percentile.
    pub p99_us: f64,
    /// The 99.9th percentile.
    pub p999_us: f64,
    /// The worst.
    pub max_us: f64,
}

impl Percentiles {
    fn of(times: &Histogram<u64>) -> Option<Self> {
        let at = |quantile| times.value_at_quantile(quantile) as f64 / 1000.0;
        (!times.is_empty()).then(|| Self {
            p50_us: at(0.5),
            p99_us: at(0.99),
            p999_us: at(0.999),
            max_us: at(1.0),
        })
    }
}

/// Times are nanoseconds from the start of the run.
pub(crate) struct Tally {
    duration: u64,
    sent: u64,
    completed: u64,
    ended: u64,
    statuses: BTreeMap<u16, u64>,
    errors: BTreeMap<String, u64>,
    latency: Histogram<u64>,
    lateness: Histogram<u64>,
}

impl Tally {
    pub fn new(duration: u64) -> Self {
        let times = Histogram::new_with_max(LONGEST, 3).expect("the bounds are valid constants");
        Self {
            duration,
            sent: 0,
            completed: 0,
            ended: 0,
            statuses: BTreeMap::new(),
            errors: BTreeMap::new(),
            latency: times.clone(),
            lateness: times,
        }
    }

    /// The requests that have a reply or an error.
    pub fn ended(&self) -> u64 {
        self.ended
    }

    pub fn released(&mut self, due: u64, now: u64) {
        self.lateness.saturating_record(now - due);
    }

    pub fn sent(&mut self, now: u64) {
        self.sent += u64::from(now <= self.duration);
    }

    pub fn answered(&mut self, status: u16, due: u64, now: u64) {
        self.ended += 1;
        *self.statuses.entry(status).or_default() += 1;
        if status == OK {
            self.latency.saturating_record(now - due);
            self.completed += u64::from(now <= self.duration);
        }
    }

    pub fn failed(&mut self, error: &io::Error) {
        self.ended += 1;
        *self.errors.entry(error.to_string()).or_default() += 1;
    }

    pub fn report(self, due: u64, unanswered: u64, cpu_share: f64) -> Report {
        let per_second = |count| count as f64 * SECOND as f64 / self.duration as f64;
        Report {
            due,
            statuses: self.statuses,
            errors: self.errors,
            unanswered,
            unsent: due - self.ended - unanswered,
            offered_per_second: per_second(self.sent),
            completed_per_second: per_second(self.completed),
            latency: Percentiles::of(&self.latency),
            lateness: Percentiles::of(&self.lateness),
            cpu_share,
        }
    }
}
