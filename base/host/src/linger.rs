//! Staying awake for a moment, because waking an idle core costs as much as a hundred calls.

use std::thread;
use std::time::{Duration, Instant};

use crate::policy::{Policy, Schedule};

/// A yield that takes this long has handed a whole time slice to some busy program.
const LOST_SLICE: Duration = Duration::from_micros(900);
/// For how many times the time that it lost a thread then stops lingering.
const PENALTY: u32 = 100;
const LONGEST_PENALTY: Duration = Duration::from_secs(1);

/// A thread's way to wait without sleeping, for as long as that pays.
///
/// It yields, where a plain spin would hold up the very thread that it waits for. But on a core
/// that has other work, a yield costs milliseconds, and a sleeper would have preempted that work.
#[derive(Debug)]
pub struct Linger {
    useful: bool,
    suspended_until: Option<Instant>,
}

impl Linger {
    /// For a thread with this schedule. On one core there is nothing to wait for but itself, and a
    /// deadline thread that yields gives up the rest of its period.
    pub fn under(schedule: &Schedule) -> Self {
        let useful = schedule.cores() > 1 && !matches!(schedule.policy, Policy::Deadline { .. });
        Self { useful, suspended_until: None }
    }

    /// Lets any other thread have the core. False, at once, if the caller should sleep instead.
    pub fn pause(&mut self, now: Instant) -> bool {
        if !self.useful || self.suspended_until.is_some_and(|until| now < until) {
            return false;
        }
        thread::yield_now();
        let lost = now.elapsed();
        self.suspended_until =
            (lost > LOST_SLICE).then(|| now + LONGEST_PENALTY.min(lost * PENALTY));
        true
    }
}
