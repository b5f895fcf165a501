//! Whether one more worker would help a pool whose events are waiting.
//!
//! It would if there is a core for it, or if the others are not using theirs. It would not if they
//! are all computing: it could then only take CPU time from other workflows, and memory.

use std::time::{Duration, Instant};

use crate::pools::Turn;
use crate::sizing::PATIENCE;
use crate::worker::{Phase, Worker};

/// How long events wait before a pool grows towards its cores on a machine that has none idle, and
/// before it looks again at workers that were all computing.
const BUSY_PATIENCE: Duration = Duration::from_millis(10);

/// How many workers to look at. The loop does it, and each costs it some reads of `/proc`.
const SAMPLE: usize = 4;

#[derive(Default)]
pub(crate) struct Growth {
    /// Since when there has always been an event that has waited too long. Waits count from here,
    /// as a stall of the whole machine makes every event old without the pool being too small.
    pressed: Option<Instant>,
    next_look: Option<Instant>,
    /// Where the next sample of workers begins.
    cursor: usize,
}

impl Growth {
    pub fn is_due(
        &mut self,
        waiting_since: Option<Instant>,
        workers: &[Worker],
        cores: usize,
        usual: Option<Duration>,
        turn: &mut Turn,
    ) -> bool {
        let overdue = waiting_since.is_some_and(|since| turn.has_come(since + PATIENCE));
        self.pressed = overdue.then(|| self.pressed.unwrap_or(turn.now));
        let Some(pressed) = self.pressed else { return false };
        if !turn.has_come((pressed + PATIENCE).max(self.next_look.unwrap_or(pressed))) {
            return false;
        }
        let ready: Vec<&Worker> = workers.iter().filter(|w| w.phase == Phase::Ready).collect();
        let due = if ready.len() < cores {
            turn.now >= pressed + BUSY_PATIENCE || tactus_host::has_cores_to_go_round()
        } else {
            are_stuck(&ready, cores, usual, turn.now) || self.are_blocked(&ready, cores)
        };
        let pause = if due || ready.len() < cores { PATIENCE } else { BUSY_PATIENCE };
        turn.wake_at(*self.next_look.insert(turn.now + pause));
        due
    }

    /// Whether fewer workers want a core than there are cores, going by a sample.
    fn are_blocked(&mut self, ready: &[&Worker], cores: usize) -> bool {
        let size = ready.len().min(SAMPLE);
        self.cursor = (self.cursor + size) % ready.len();
        let sample = ready.iter().cycle().skip(self.cursor).take(size);
        sample.filter(|worker| !worker.is_blocked()).count() * ready.len() < cores * size
    }
}

/// Whether every worker has been on its job far longer than jobs take. They may all be spinning,
/// which must not hold up the runs behind them.
fn are_stuck(ready: &[&Worker], cores: usize, usual: Option<Duration>, now: Instant) -> bool {
    let limit =
        (BUSY_PATIENCE * 2 * ready.len() as u32 / cores as u32).max(usual.unwrap_or_default() * 4);
    ready.iter().all(|worker| now >= worker.since + limit)
}
