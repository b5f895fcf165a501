//! Staying awake for a moment, because waking an idle core costs as much as a hundred calls.

use std::thread;
use std::time::{Duration, Instant};

use crate::policy::{Policy, Schedule};

/// A yield that takes this long has handed a whole time slice to some busy program.
const LOST_SLICE: Duration = Duration::from_micros(900);
/// A slice that is lost this soon after lingering resumed shows a core that is always busy.
const RELAPSE: Duration = Duration::from_millis(20);
const LONGEST_PENALTY: Duration = Duration::from_secs(1);

/// A thread's way to wait without sleeping, for as long as that pays.
///
/// It yields, where a plain spin would hold up the very thread that it waits for. But on a core
/// that has other work, a yield costs milliseconds, and a sleeper would have preempted that work.
#[derive(Debug)]
pub struct Linger {
    useful: bool,
    suspended_until: Option<Instant>,
    /// How long the last suspension was.
    penalty: Duration,
}

impl Linger {
    /// For a thread with this schedule. On one core there is nothing to wait for but itself, and a
    /// deadline thread that yields gives up the rest of its period.
    pub fn under(schedule: &Schedule) -> Self {
        let useful = schedule.cores() > 1 && !matches!(schedule.policy, Policy::Deadline { .. });
        Self { useful, suspended_until: None, penalty: Duration::ZERO }
    }

    /// Lets any other thread have the core. False, at once, if the caller should sleep instead.
    pub fn pause(&mut self, now: Instant) -> bool {
        if !self.useful || self.suspended_until.is_some_and(|until| now < until) {
            return false;
        }
        thread::yield_now();
        let lost = now.elapsed();
        if lost > LOST_SLICE {
            // Every machine has a daemon that runs now and then, which is no reason to stop for long.
            let relapsed = self
                .suspended_until
                .is_some_and(|until| now < until + RELAPSE.max(self.penalty / 4));
            self.penalty = LONGEST_PENALTY.min(if relapsed { self.penalty * 4 } else { lost });
            self.suspended_until = Some(now + lost + self.penalty);
        }
        true
    }
}
