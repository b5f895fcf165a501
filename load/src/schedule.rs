//! When each request is due. It reads no clock: times are nanoseconds from the start of the run.

use std::ops::Range;

use crate::plan::Pace;

pub(crate) const SECOND: u64 = 1_000_000_000;

/// A request's place in the schedule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Turn {
    pub number: u64,
    pub due: u64,
}

/// Requests are numbered from 0. Each is *released* by the clock, then *taken* by a connection.
/// Those in between are only a range of numbers, so a backlog costs no memory.
pub(crate) struct Schedule {
    pace: Pace,
    duration: u64,
    tick: u64,
    /// A closed loop has no end in sight until its time is up.
    total: u64,
    released: u64,
    taken: u64,
    last_release: u64,
}

impl Schedule {
    pub fn new(pace: Pace, duration: u64, tick: u64) -> Self {
        let total = match pace {
            Pace::Constant(rate) => area(rate, rate, duration),
            Pace::Ramp { from, to } => area(from, to, duration),
            Pace::Burst { size, every } => {
                u64::from(size) * duration.div_ceil(every.as_nanos() as u64)
            }
            Pace::Closed => u64::MAX,
        };
        Self { pace, duration, tick: tick.max(1), total, released: 0, taken: 0, last_release: 0 }
    }

    /// Whether no more will fall due, and this many are all that did.
    pub fn ends_with(&self, count: u64) -> bool {
        count == self.total
    }

    /// The requests that wait for a connection.
    pub fn backlog(&self) -> u64 {
        self.released - self.taken
    }

    /// Releases no more.
    pub fn stop(&mut self) {
        self.total = self.released;
    }

    /// Worked out from the number, so that rounding never adds up to a drift.
    pub fn due(&self, number: u64) -> u64 {
        match self.pace {
            Pace::Constant(rate) => {
                let rate = u64::from(rate);
                number / rate * SECOND + number % rate * SECOND / rate
            }
            Pace::Ramp { .. } if number == 0 => 0,
            Pace::Ramp { from, to } => {
                // The time is the count over the mean of the first rate and the rate by then.
                let (from, count) = (f64::from(from), number as f64);
                let slope = (f64::from(to) - from) * SECOND as f64 / self.duration as f64;
                let rate = (from * from + 2.0 * slope * count).max(0.0).sqrt();
                (2.0 * count * SECOND as f64 / (from + rate)) as u64
            }
            Pace::Burst { size, every } => number / u64::from(size) * every.as_nanos() as u64,
            Pace::Closed => self.last_release,
        }
    }

    /// When `release` is next needed, whatever the connections do; `None` once it has given all.
    pub fn next_release(&self) -> Option<u64> {
        (self.released < self.total).then(|| match self.pace {
            Pace::Closed => self.duration,
            _ => self.due(self.released).next_multiple_of(self.tick),
        })
    }

    /// Releases what was due by the last tick, or in a closed loop one for each `free` connection.
    /// Returns the numbers that are new.
    pub fn release(&mut self, now: u64, free: usize) -> Range<u64> {
        let first = self.released;
        self.last_release = now;
        match self.pace {
            Pace::Closed if now >= self.duration => self.stop(),
            Pace::Closed => self.released = (self.taken + free as u64).clamp(first, self.total),
            _ => {
                while self.next_release().is_some_and(|time| time <= now) {
                    self.released += 1;
                }
            }
        }
        first..self.released
    }

    /// The released request that has waited longest.
    pub fn take(&mut self) -> Option<Turn> {
        let number = (self.taken < self.released).then_some(self.taken)?;
        self.taken += 1;
        Some(Turn { number, due: self.due(number) })
    }
}

/// How many requests fall due while the rate goes evenly from one value to another.
fn area(from: u32, to: u32, duration: u64) -> u64 {
    (u128::from(from + to) * u128::from(duration)).div_ceil(2 * u128::from(SECOND)) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = SECOND / 1000;

    #[test]
    fn each_request_is_released_when_due_and_no_sooner() {
        for rate in [1, 3, 7, 1000, 19_999] {
            let mut schedule = Schedule::new(Pace::Constant(rate), 2 * SECOND, 0);
            assert_eq!(schedule.release(0, 1), 0..1);
            for number in 1..2 * u64::from(rate) {
                let due = schedule.due(number);
                assert_eq!(schedule.next_release(), Some(due));
                assert!(schedule.release(due - 1, 1).is_empty());
                assert_eq!(schedule.release(due, 1), number..number + 1);
            }
            assert_eq!(schedule.next_release(), None);
        }
    }

    #[test]
    fn an_uneven_period_does_not_drift() {
        let year = 365 * 24 * 60 * 60;
        let schedule = Schedule::new(Pace::Constant(999_999), year * SECOND, 0);
        assert_eq!(schedule.total, 999_999 * year);
        assert_eq!(schedule.due(schedule.total), year * SECOND);
    }

    #[test]
    fn a_late_wake_up_releases_all_that_it_missed_and_nothing_past_the_end() {
        let mut schedule = Schedule::new(Pace::Constant(1000), 20 * MS, 0);
        assert_eq!(schedule.release(10 * MS + 1, 1), 0..11);
        assert_eq!(schedule.next_release(), Some(11 * MS));
        assert_eq!(schedule.release(SECOND, 1), 11..20);
    }

    #[test]
    fn a_tick_releases_in_bursts_and_keeps_the_due_times() {
        let mut schedule = Schedule::new(Pace::Constant(20_000), SECOND, MS);
        assert_eq!(schedule.release(MS - 1, 1), 0..1);
        assert_eq!(schedule.next_release(), Some(MS));
        assert_eq!(schedule.release(MS + MS / 2, 1), 1..21);
        assert_eq!(schedule.due(1), MS / 20);
    }

    #[test]
    fn a_backlog_is_taken_in_order_and_holds_up_no_release() {
        let mut schedule = Schedule::new(Pace::Constant(1000), SECOND, 0);
        assert_eq!(schedule.take(), None);
        assert_eq!(schedule.release(0, 1), 0..1);
        assert_eq!(schedule.release(MS, 1), 1..2);
        let turns = [Some(Turn { number: 0, due: 0 }), Some(Turn { number: 1, due: MS }), None];
        assert_eq!([schedule.take(), schedule.take(), schedule.take()], turns);
    }

    #[test]
    fn a_ramp_has_the_area_under_its_rate() {
        for (from, to, first_half) in [(0, 1000, 1250), (1000, 0, 3750), (500, 500, 2500)] {
            let mut schedule = Schedule::new(Pace::Ramp { from, to }, 10 * SECOND, 0);
            assert_eq!(schedule.release(5 * SECOND - MS / 10, 1), 0..first_half);
            assert_eq!(schedule.release(10 * SECOND, 1), first_half..5000);
            assert!((0..5000).map(|number| schedule.due(number)).is_sorted());
        }
    }

    #[test]
    fn a_burst_is_due_all_at_once() {
        let pace = Pace::Burst { size: 7, every: std::time::Duration::from_millis(400) };
        let mut schedule = Schedule::new(pace, SECOND, 0);
        assert_eq!(schedule.release(399 * MS, 1), 0..7);
        assert_eq!(schedule.next_release(), Some(400 * MS));
        assert_eq!(schedule.release(9 * SECOND, 1), 7..21);
        assert_eq!(schedule.due(20), 800 * MS);
    }

    #[test]
    fn a_closed_loop_fills_the_free_connections_until_its_time_is_up() {
        let mut schedule = Schedule::new(Pace::Closed, SECOND, 0);
        assert_eq!(schedule.release(MS, 2), 0..2);
        assert_eq!(schedule.take(), Some(Turn { number: 0, due: MS }));
        assert!(schedule.release(SECOND, 2).is_empty());
        assert_eq!(schedule.next_release(), None);
    }
}
