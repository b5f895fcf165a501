//! The limit on one class's workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tactus_mom::is_fair;

/// The workers by which the pools of one class may grow. A pool needs no seat for those that it
/// keeps warm, nor for its first, so no other pool can ever keep it from serving.
#[derive(Debug, Default)]
pub struct Seats {
    limit: AtomicUsize,
    taken: AtomicUsize,
}

pub(crate) struct Seat(Arc<Seats>);

impl Seats {
    /// Changes the limit. Workers beyond it go when they are next idle.
    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    /// One more for a pool that has `held`, if that is fair.
    pub(crate) fn take(self: &Arc<Self>, held: usize) -> Option<Seat> {
        let limit = self.limit.load(Relaxed);
        let one_more = |taken| is_fair(held, limit.saturating_sub(taken)).then_some(taken + 1);
        self.taken.try_update(Relaxed, Relaxed, one_more).ok().map(|_| Seat(self.clone()))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
    }
}
