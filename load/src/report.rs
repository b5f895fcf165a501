//! What a run reports.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use serde::Serialize;

/// A thread that works for this share of its time has none left to send more.
const SATURATED: f64 = 0.8;
/// A timer is this late on an idle machine, in microseconds.
const PUNCTUAL: f64 = 200.0;

/// Every request that was due is in exactly one of `succeeded`, `refused`, `failed`, `unanswered`
/// and `unsent`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// How long requests kept falling due: the duration, unless the run was stopped.
    pub seconds: f64,
    /// The requests that fell due.
    pub due: u64,
    /// Those with a status below 300, or 304.
    pub succeeded: u64,
    /// Those with 429 or 503.
    pub refused: u64,
    /// Those with another status, or in `errors`.
    pub failed: u64,
    /// Those still on a connection when patience ran out.
    pub unanswered: u64,
    /// Those still waiting for a connection then.
    pub unsent: u64,
    /// Whole replies, by status.
    pub statuses: BTreeMap<u16, u64>,
    /// Requests whose connection failed or whose reply was malformed, by cause.
    pub errors: BTreeMap<String, u64>,
    /// The requests that went onto a socket within `seconds`, over that time.
    pub offered_per_second: f64,
    /// The successes that came within `seconds`, over that time.
    pub completed_per_second: f64,
    /// From due to the last byte of the reply, for the successes alone. `None` if there were none.
    pub latency: Option<Percentiles>,
    /// The mean difference between the latency of one success and that of the next.
    pub jitter_us: Option<f64>,
    /// The successes that took longer than the deadline, if there was one.
    pub late: Option<u64>,
    /// From due until the generator saw so, the tick included.
    pub lateness: Option<Percentiles>,
    /// From due until it began to send, for the requests that found a connection free: its own part
    /// of `latency`. This is `lateness` and then the wait for others that fell due together.
    pub send_delay: Option<Percentiles>,
    /// The requests that found no connection free when they fell due.
    pub held_back: u64,
    /// The fraction of one core that the generator used.
    pub cpu_share: f64,
    /// The latency at ever higher percentiles, as far as there were successes to tell.
    pub distribution: Vec<Point>,
    /// The length of each slice of `timeline`.
    pub slice_seconds: f64,
    /// The run from start to end, in at most 2,000 slices. The last is cut short, or has all the rest.
    pub timeline: Vec<Slice>,
}

/// What became of a request that has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// It was served.
    Succeeded,
    /// The server had no room for it.
    Refused,
    /// Anything else.
    Failed,
}

impl Fate {
    /// That of a request which got this status.
    pub fn of(status: u16) -> Self {
        match status {
            // A redirect is most likely a proxy's, and nothing ran.
            ..300 | 304 => Self::Succeeded,
            429 | 503 => Self::Refused,
            _ => Self::Failed,
        }
    }
}

/// A way in which the generator, and not the server, can set the figures.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Bottleneck {
    /// Its thread had a core nearly to itself, and used it all.
    Cpu,
    /// Its own part is half or more of the 99th percentile.
    Lateness,
    /// Over one request in a hundred waited for a connection.
    Connections,
}

impl Report {
    /// The ways in which the generator was the limit.
    pub fn bottlenecks(&self) -> Vec<Bottleneck> {
        let is_late = (self.send_delay.zip(self.latency))
            .is_some_and(|(own, all)| own.p99_us > PUNCTUAL && own.p99_us >= all.p99_us / 2.0);
        let found = [
            (Bottleneck::Cpu, self.cpu_share >= SATURATED),
            (Bottleneck::Lateness, is_late),
            (Bottleneck::Connections, self.held_back > self.due / 100),
        ];
        found.into_iter().filter_map(|(bottleneck, holds)| holds.then_some(bottleneck)).collect()
    }
}

/// Microseconds, to three significant digits.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Percentiles {
    /// The best.
    pub min_us: f64,
    /// The median.
    pub p50_us: f64,
    /// The 90th percentile.
    pub p90_us: f64,
    /// The 99th.
    pub p99_us: f64,
    /// The 99.9th.
    pub p999_us: f64,
    /// The worst.
    pub max_us: f64,
    /// The mean.
    pub mean_us: f64,
    /// The standard deviation.
    pub stdev_us: f64,
}

impl Percentiles {
    pub(crate) fn of(times: &Histogram<u64>) -> Option<Self> {
        (!times.is_empty()).then(|| Self {
            min_us: micros_at(times, 0.0),
            p50_us: micros_at(times, 0.5),
            p90_us: micros_at(times, 0.9),
            p99_us: micros_at(times, 0.99),
            p999_us: micros_at(times, 0.999),
            max_us: micros_at(times, 1.0),
            mean_us: times.mean().round() / 1e3,
            stdev_us: times.stdev().round() / 1e3,
        })
    }
}

/// One point of a distribution.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Point {
    /// From 0 to below 100.
    pub percentile: f64,
    /// The time that this share of the successes was within.
    pub latency_us: f64,
}

impl Point {
    /// Ten for each further nine: from 0 to 90, from there to 99, and so on.
    pub(crate) fn all(times: &Histogram<u64>) -> Vec<Self> {
        let tails = (0..).map(|step| 10f64.powf(f64::from(step) / -10.0));
        let point = |tail| Self {
            percentile: 100.0 - 100.0 * tail,
            latency_us: micros_at(times, 1.0 - tail),
        };
        tails.take_while(|tail| tail * times.len() as f64 > 0.999).map(point).collect()
    }
}

/// What happened in one stretch of a run. A request counts where it fell due, and where it ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Slice {
    /// The requests that fell due.
    pub due: u64,
    /// Those that succeeded.
    pub succeeded: u64,
    /// Those that were refused.
    pub refused: u64,
    /// Those that failed.
    pub failed: u64,
    /// The median latency of the successes, to two significant digits.
    pub p50_us: Option<f64>,
    /// Their 99th percentile.
    pub p99_us: Option<f64>,
    /// Their worst.
    pub max_us: Option<f64>,
}

pub(crate) fn micros_at(times: &Histogram<u64>, quantile: f64) -> f64 {
    times.value_at_quantile(quantile) as f64 / 1e3
}
