//! When each request is due. It reads no clock: times are nanoseconds from the start of the run.

use std::ops::Range;

pub(crate) const SECOND: u64 = 1_000_000_000;

/// Requests are numbered from 0. Each is *released* by the clock, then *taken* by a connection.
/// Those in between are only a range of numbers, so a backlog costs no memory.
pub(crate) struct Schedule {
    rate: u64,
    tick: u64,
    total: u64,
    released: u64,
    taken: u64,
}

impl Schedule {
    pub fn new(rate: u32, duration: u64, tick: u64) -> Self {
        let rate = u64::from(rate);
        Self { rate, tick: tick.max(1), total: due_before(duration, rate), released: 0, taken: 0 }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// Worked out from the number, so that rounding never adds up to a drift.
    pub fn due(&self, number: u64) -> u64 {
        number / self.rate * SECOND + number % self.rate * SECOND / self.rate
    }

    /// When `release` next has something to give; `None` once it has given all.
    pub fn next_release(&self) -> Option<u64> {
        (self.released < self.total).then(|| self.due(self.released).next_multiple_of(self.tick))
    }

    /// Releases what was due by the last tick, and returns the numbers that are new.
    pub fn release(&mut self, now: u64) -> Range<u64> {
        let first = self.released;
        self.released = due_before(now - now % self.tick + 1, self.rate).clamp(first, self.total);
        first..self.released
    }

    /// The released request that has waited longest.
    pub fn take(&mut self) -> Option<u64> {
        let number = (self.taken < self.released).then_some(self.taken)?;
        self.taken += 1;
        Some(number)
    }
}

fn due_before(time: u64, rate: u64) -> u64 {
    time / SECOND * rate + (time % SECOND * rate).div_ceil(SECOND)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = SECOND / 1000;

    #[test]
    fn each_request_is_released_when_due_and_no_sooner() {
        for rate in [1, 3, 7, 1000, 19_999] {
            let mut schedule = Schedule::new(rate, 2 * SECOND, 0);
            assert_eq!(schedule.release(0), 0..1);
            for number in 1..2 * u64::from(rate) {
                let due = schedule.due(number);
                assert_eq!(schedule.next_release(), Some(due));
                assert!(schedule.release(due - 1).is_empty());
                assert_eq!(schedule.release(due), number..number + 1);
            }
            assert_eq!(schedule.next_release(), None);
        }
    }

    #[test]
    fn an_uneven_period_does_not_drift() {
        let year = 365 * 24 * 60 * 60;
        let schedule = Schedule::new(999_999, year * SECOND, 0);
        assert_eq!(schedule.total(), 999_999 * year);
        assert_eq!(schedule.due(schedule.total()), year * SECOND);
    }

    #[test]
    fn a_late_wake_up_releases_all_that_it_missed_and_nothing_past_the_end() {
        let mut schedule = Schedule::new(1000, 20 * MS, 0);
        assert_eq!(schedule.release(10 * MS + 1), 0..11);
        assert_eq!(schedule.next_release(), Some(11 * MS));
        assert_eq!(schedule.release(SECOND), 11..20);
    }

    #[test]
    fn a_tick_releases_in_bursts_and_keeps_the_due_times() {
        let mut schedule = Schedule::new(20_000, SECOND, MS);
        assert_eq!(schedule.release(MS - 1), 0..1);
        assert_eq!(schedule.next_release(), Some(MS));
        assert_eq!(schedule.release(MS + MS / 2), 1..21);
        assert_eq!(schedule.due(1), MS / 20);
    }

    #[test]
    fn a_backlog_is_taken_in_order_and_holds_up_no_release() {
        let mut schedule = Schedule::new(1000, SECOND, 0);
        assert_eq!(schedule.take(), None);
        assert_eq!(schedule.release(0), 0..1);
        assert_eq!(schedule.release(MS), 1..2);
        assert_eq!([schedule.take(), schedule.take(), schedule.take()], [Some(0), Some(1), None]);
    }
}
