//! Whether a workflow's next call is so near that its loop had better stay awake.

use std::time::{Duration, Instant};

/// A caller that comes back this soon would spend much of its time waking the loop.
const BRISK: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(crate) struct Tempo {
    idle_since: Option<Instant>,
    /// Whether the last run came soon after the one before, and alone.
    is_brisk: bool,
}

impl Tempo {
    /// Call it after every turn, with the number of runs in progress.
    pub fn expects_call(&mut self, runs: usize, now: Instant) -> bool {
        if runs == 0 {
            return now < *self.idle_since.get_or_insert(now) + BRISK && self.is_brisk;
        }
        if let Some(since) = self.idle_since.take() {
            self.is_brisk = now < since + BRISK;
        }
        // With many callers, one wake-up serves a batch.
        self.is_brisk &= runs == 1;
        false
    }

    /// Whether the turn at `now` has left a reply for a connection's task to write.
    pub fn has_answered(&self, now: Instant) -> bool {
        self.idle_since == Some(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_waits_only_for_one_brisk_caller_and_not_for_long() {
        let (mut tempo, start) = (Tempo::default(), Instant::now());
        let mut turn = |runs, us| tempo.expects_call(runs, start + Duration::from_micros(us));
        assert!(!turn(0, 0) && !turn(1, 50));
        assert!(turn(0, 60) && turn(0, 150) && !turn(0, 160));
        assert!(!turn(1, 1000) && !turn(0, 1010));
        assert!(!turn(2, 1020) && !turn(1, 1030) && !turn(0, 1040));
    }
}
