//! What a run counts. It reads no clock: times are nanoseconds from the start of the run.

use std::collections::BTreeMap;
use std::io;

use hdrhistogram::Histogram;

use crate::remote::Progress;
use crate::report::{Fate, Percentiles, Point, Report};
use crate::schedule::SECOND;
use crate::timeline::Timeline;

/// Longer times are recorded as this, so that a histogram never grows in the middle of a run.
const LONGEST: u64 = 24 * 60 * 60 * SECOND;

pub(crate) fn histogram(digits: u8) -> Histogram<u64> {
    Histogram::new_with_max(LONGEST, digits).expect("the bounds are valid constants")
}

pub(crate) struct Tally {
    duration: u64,
    deadline: Option<u64>,
    due: u64,
    held_back: u64,
    sent: u64,
    completed: u64,
    late: u64,
    progress: Progress,
    statuses: BTreeMap<u16, u64>,
    errors: BTreeMap<String, u64>,
    latency: Histogram<u64>,
    lateness: Histogram<u64>,
    send_delay: Histogram<u64>,
    last_latency: Option<u64>,
    /// The sum of the differences between one latency and the next.
    swing: u128,
    timeline: Timeline,
}

impl Tally {
    pub fn new(duration: u64, deadline: Option<u64>) -> Self {
        Self {
            duration,
            deadline,
            due: 0,
            held_back: 0,
            sent: 0,
            completed: 0,
            late: 0,
            progress: Progress::default(),
            statuses: BTreeMap::new(),
            errors: BTreeMap::new(),
            latency: histogram(3),
            lateness: histogram(3),
            send_delay: histogram(3),
            last_latency: None,
            swing: 0,
            timeline: Timeline::new(duration),
        }
    }

    pub fn progress(&self) -> Progress {
        self.progress
    }

    /// The requests that have a reply or an error.
    pub fn ended(&self) -> u64 {
        self.progress.succeeded + self.progress.refused + self.progress.failed
    }

    /// Ends the time over which rates are taken.
    pub fn stop(&mut self, now: u64) {
        self.duration = self.duration.min(now.max(1));
    }

    pub fn released(&mut self, due: u64, now: u64) {
        self.due += 1;
        self.lateness.saturating_record(now - due);
        self.timeline.released(due);
    }

    pub fn held_back(&mut self, count: u64) {
        self.held_back += count;
    }

    /// For a request that did not wait for a connection.
    pub fn sending(&mut self, due: u64, now: u64) {
        self.send_delay.saturating_record(now - due);
    }

    pub fn sent(&mut self, now: u64) {
        self.sent += u64::from(now <= self.duration);
    }

    pub fn answered(&mut self, status: u16, due: u64, now: u64) {
        let (fate, latency) = (Fate::of(status), now - due);
        *self.statuses.entry(status).or_default() += 1;
        self.progress.last_status = status;
        self.timeline.ended(fate, latency, now);
        match fate {
            Fate::Succeeded => {
                self.progress.succeeded += 1;
                self.completed += u64::from(now <= self.duration);
                self.late += u64::from(self.deadline.is_some_and(|deadline| latency > deadline));
                self.latency.saturating_record(latency);
                let last = self.last_latency.replace(latency).unwrap_or(latency);
                self.swing += u128::from(latency.abs_diff(last));
            }
            Fate::Refused => self.progress.refused += 1,
            Fate::Failed => self.progress.failed += 1,
        }
    }

    pub fn failed(&mut self, error: &io::Error, now: u64) {
        self.progress.failed += 1;
        *self.errors.entry(error.to_string()).or_default() += 1;
        self.timeline.ended(Fate::Failed, 0, now);
    }

    pub fn report(self, unanswered: u64, cpu_share: f64, now: u64) -> Report {
        let seconds = self.duration as f64 / SECOND as f64;
        let Progress { succeeded, refused, failed, .. } = self.progress;
        let jitter = self.swing.checked_div(succeeded.saturating_sub(1).into());
        Report {
            seconds,
            due: self.due,
            succeeded,
            refused,
            failed,
            unanswered,
            unsent: self.due - self.ended() - unanswered,
            statuses: self.statuses,
            errors: self.errors,
            offered_per_second: self.sent as f64 / seconds,
            completed_per_second: self.completed as f64 / seconds,
            latency: Percentiles::of(&self.latency),
            jitter_us: jitter.map(|nanos| nanos as f64 / 1e3),
            late: self.deadline.map(|_| self.late),
            lateness: Percentiles::of(&self.lateness),
            send_delay: Percentiles::of(&self.send_delay),
            held_back: self.held_back,
            cpu_share,
            distribution: Point::all(&self.latency),
            slice_seconds: self.timeline.slice_seconds(),
            timeline: self.timeline.finish(now),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Bottleneck;

    #[test]
    fn only_successes_have_a_latency_a_jitter_or_a_deadline() {
        let mut tally = Tally::new(SECOND, Some(1000));
        for (status, latency) in [(200, 1000), (429, 9), (202, 2000), (502, 9999), (204, 1500)] {
            tally.released(0, 0);
            tally.answered(status, 0, latency);
        }
        let report = tally.report(0, 0.0, SECOND);
        assert_eq!((report.succeeded, report.refused, report.failed), (3, 1, 1));
        let Percentiles { min_us, p50_us, max_us, mean_us, .. } = report.latency.unwrap();
        assert_eq!([min_us, p50_us, max_us, mean_us], [1.0, 1.5, 2.0, 1.5]);
        assert_eq!((report.jitter_us, report.late), (Some(0.75), Some(2)));
    }

    #[test]
    fn the_generator_owns_up_when_it_was_the_limit() {
        let judge = |lateness, held_back, cpu_share| {
            let mut tally = Tally::new(SECOND, None);
            for _ in 0..100 {
                tally.released(0, 0);
                tally.sending(0, lateness);
                tally.answered(200, 0, SECOND / 100);
            }
            tally.held_back(held_back);
            tally.report(0, cpu_share, SECOND).bottlenecks()
        };
        assert_eq!(judge(SECOND / 1000, 1, 0.5), []);
        assert_eq!(judge(SECOND / 1000, 0, 0.95), [Bottleneck::Cpu]);
        assert_eq!(judge(SECOND / 150, 0, 0.5), [Bottleneck::Lateness]);
        assert_eq!(judge(0, 2, 0.5), [Bottleneck::Connections]);
    }
}
