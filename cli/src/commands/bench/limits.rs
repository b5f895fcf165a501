//! The limits that make a run pass or fail.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use tactus_load::Report;

use super::args::parse_time;
use super::results::micros;
use super::tables::{percent, rate, time};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Limits (each workflow must keep them, or the exit status is 1)")]
pub struct Limits {
    /// The highest median latency
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    max_p50: Option<Duration>,
    /// The highest 99th percentile
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    max_p99: Option<Duration>,
    /// The highest 99.9th percentile
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    max_p999: Option<Duration>,
    /// The highest latency of any request
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    max_latency: Option<Duration>,
    /// The highest jitter
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    max_jitter: Option<Duration>,
    /// The fewest successes a second
    #[arg(long, value_name = "RATE", value_parser = parse_least_rate)]
    min_rate: Option<f64>,
    /// The share of the successes that may miss the deadline
    #[arg(long, value_name = "PERCENT", value_parser = parse_share)]
    max_late: Option<f64>,
    /// The share of the requests that may be refused [default with any limit: 0]
    #[arg(long, value_name = "PERCENT", value_parser = parse_share)]
    max_refused: Option<f64>,
    /// The share that may fail, or go unanswered or unsent [default with any limit: 0]
    #[arg(long, value_name = "PERCENT", value_parser = parse_share)]
    max_failed: Option<f64>,
    /// Count misses of this deadline, instead of the workflow's own
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    deadline: Option<Duration>,
}

/// One limit, beside what was measured.
#[derive(Serialize)]
pub struct Check {
    pub flag: &'static str,
    pub unit: Unit,
    pub limit: f64,
    /// `None` if too few requests succeeded to tell, which keeps no limit.
    pub measured: Option<f64>,
    pub kept: bool,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Us,
    Percent,
    PerSecond,
}

impl Limits {
    pub fn are_set(&self) -> bool {
        *self != Self { deadline: self.deadline, ..Self::default() }
    }

    /// The deadline to count misses of, for a workflow with this one of its `own`.
    pub fn deadline(&self, own: Option<Duration>) -> Result<Option<Duration>> {
        let deadline = self.deadline.or(own);
        ensure!(
            deadline.is_some() || self.max_late.is_none(),
            "--max-late needs a deadline; give --deadline"
        );
        Ok(deadline)
    }

    pub fn check(&self, report: &Report) -> Vec<Check> {
        let &Report { due, succeeded, refused, latency, .. } = report;
        let times = [
            ("--max-p50", self.max_p50, latency.map(|it| it.p50_us)),
            ("--max-p99", self.max_p99, latency.map(|it| it.p99_us)),
            ("--max-p999", self.max_p999, latency.map(|it| it.p999_us)),
            ("--max-latency", self.max_latency, latency.map(|it| it.max_us)),
            ("--max-jitter", self.max_jitter, report.jitter_us),
        ];
        let times =
            times.map(|(flag, limit, measured)| (flag, Unit::Us, limit.map(micros), measured));

        // Latencies are those of the successes, so a node that served one request would keep them all.
        let none = self.are_set().then_some(0.0);
        let others = [
            ("--min-rate", Unit::PerSecond, self.min_rate, Some(report.completed_per_second)),
            (
                "--max-late",
                Unit::Percent,
                self.max_late,
                report.late.and_then(|late| share(late, succeeded)),
            ),
            ("--max-refused", Unit::Percent, self.max_refused.or(none), share(refused, due)),
            (
                "--max-failed",
                Unit::Percent,
                self.max_failed.or(none),
                share(due - succeeded - refused, due),
            ),
        ];
        let checks = times.into_iter().chain(others).filter_map(|(flag, unit, limit, measured)| {
            let limit = limit?;
            let kept = measured.is_some_and(|measured| match unit {
                Unit::PerSecond => measured >= limit,
                Unit::Us | Unit::Percent => measured <= limit,
            });
            Some(Check { flag, unit, limit, measured, kept })
        });
        checks.collect()
    }
}

impl Check {
    /// The flag with its value, and what was measured.
    pub fn shown(&self) -> [String; 2] {
        let show = match self.unit {
            Unit::Us => time,
            Unit::Percent => percent,
            Unit::PerSecond => rate,
        };
        [
            format!("{} {}", self.flag, show(self.limit)),
            self.measured.map_or("nothing to measure".into(), show),
        ]
    }
}

/// In percent.
pub fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| 100.0 * part as f64 / whole as f64)
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    let share = text.trim_end_matches('%').parse().ok().filter(|it| (0.0..=100.0).contains(it));
    share.ok_or("give a percentage from 0 to 100, such as 0.1%")
}

fn parse_least_rate(text: &str) -> Result<f64, &'static str> {
    let rate =
        text.trim_end_matches("/s").parse().ok().filter(|it: &f64| it.is_finite() && *it > 0.0);
    rate.ok_or("give a number of requests a second, over zero")
}
