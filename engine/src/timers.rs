//! What the engine has to do at some later time.

use std::collections::BTreeSet;
use std::time::Instant;

use tactus_mom::Ticket;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// Discard this run, unless it has begun.
    Stale(u64),
    /// Stop this run.
    Timeout(u64),
    /// Release this message for its next attempt.
    Retry(Ticket),
}

#[derive(Default)]
pub(crate) struct Timers(BTreeSet<(Instant, Timer)>);

impl Timers {
    pub fn set(&mut self, time: Instant, timer: Timer) {
        self.0.insert((time, timer));
    }

    pub fn cancel(&mut self, time: Instant, timer: Timer) {
        self.0.remove(&(time, timer));
    }

    pub fn next(&self) -> Option<Instant> {
        self.0.first().map(|&(time, _)| time)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Timer> {
        self.next().filter(|&time| time <= now)?;
        self.0.pop_first().map(|(_, timer)| timer)
    }
}
