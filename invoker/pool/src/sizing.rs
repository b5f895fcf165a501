//! How much to hand a worker, from what recent jobs needed.

use std::time::Duration;

use tactus_model::{Full, Order, Queue};
use tactus_protocol::{Done, MAX_BATCH, WAKE_UP};

/// How long an event waits before the pool thinks of growing, or takes it back from a worker that
/// is held up by an earlier one.
pub(crate) const PATIENCE: Duration = Duration::from_millis(1);

/// Jobs shorter than this are worth having one in hand.
const SHORT: Duration = Duration::from_millis(10);

/// What a pool's recent jobs needed.
#[derive(Debug, Default)]
pub(crate) struct Usage {
    /// A moving average; unknown until a job has ended.
    service: Option<Duration>,
    /// How many spare buffers to send with a job, so that it need not ask and wait.
    pub spares: usize,
    /// How large.
    pub spare_size: usize,
}

impl Usage {
    pub fn record(&mut self, done: &Done, max_body: usize) {
        // One job that was preempted must not end batching for long.
        let sample = done.service.min(WAKE_UP * 4);
        self.service = Some(self.service.map_or(sample, |mean| (mean * 7 + sample) / 8));
        self.spares = done.spares;
        self.spare_size = done.largest.min(max_body).max(self.spare_size - self.spare_size / 16);
    }

    /// How many jobs one worker may hold.
    pub fn batch(&self) -> usize {
        let Some(service) = self.service else { return 1 };
        (WAKE_UP.as_nanos() as usize / (service.as_nanos() as usize).max(1)).clamp(1, MAX_BATCH)
    }

    /// About how long so many quick jobs take.
    pub fn work(&self, jobs: usize) -> Duration {
        self.service.unwrap_or_default() * jobs as u32
    }

    /// Whether a job is likely to take less than this.
    pub fn is_under(&self, time: Duration) -> bool {
        self.service.is_some_and(|service| service < time)
    }
}

/// Whether workers should hold their next job, so that under a standing backlog none has to wait
/// for the loop. Not if a job is `usual`ly long, nor if a later event might deserve to go first.
pub(crate) fn prefetches(queue: &Queue, usual: Option<Duration>) -> bool {
    queue.order == Order::Fifo
        && queue.full == Full::Reject
        && usual.is_some_and(|usual| usual < SHORT)
}

/// How long a job may keep those behind it waiting before they are taken back.
pub(crate) fn hold_limit(usual: Option<Duration>) -> Duration {
    PATIENCE + usual.unwrap_or_default().min(SHORT) * 3
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(jobs: &[(u64, usize)]) -> Usage {
        let mut usage = Usage::default();
        for &(micros, largest) in jobs {
            let done = Done { service: Duration::from_micros(micros), largest, ..Done::default() };
            usage.record(&done, 1 << 20);
        }
        usage
    }

    #[test]
    fn only_tiny_jobs_are_batched() {
        assert_eq!(after(&[]).batch(), 1);
        assert_eq!(after(&[(1, 0)]).batch(), MAX_BATCH);
        assert_eq!(after(&[(10, 0)]).batch(), 5);
        assert_eq!(after(&[(5000, 0)]).batch(), 1);
    }

    #[test]
    fn spares_grow_at_once_and_shrink_slowly() {
        assert_eq!(after(&[(1, 10), (1, 1600), (1, 10)]).spare_size, 1500);
        assert_eq!(after(&[(1, usize::MAX)]).spare_size, 1 << 20);
    }
}
