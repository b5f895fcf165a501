//! How one side learns that the other has gone to sleep, so that a busy pair makes no system call.

use crate::atomic::{AtomicU32, Ordering::*, fence};

/// The sleeper arms the bell, looks for work once more, and only then sleeps. The other side
/// publishes work, and wakes the sleeper if it finds the bell armed.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Bell(AtomicU32);

impl Bell {
    /// Asks to be woken. Look for work again before sleeping.
    pub fn arm(&self) {
        self.0.store(1, Relaxed);
        // Pairs with the fence in `needs_ringing`: one side or the other sees the other's write.
        fence(SeqCst);
    }

    /// Withdraws the request.
    pub fn disarm(&self) {
        self.0.store(0, Relaxed);
    }

    /// Whether the sleeper has asked to be woken, as a hint.
    pub fn is_armed(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Whether the sleeper must be woken for the work just published. True once for each `arm`.
    pub fn needs_ringing(&self) -> bool {
        fence(SeqCst);
        self.is_armed() && self.0.swap(0, Relaxed) != 0
    }
}

#[cfg(not(loom))]
impl Bell {
    /// Sleeps while the bell is armed. It may return early, as on a signal.
    pub fn sleep(&self) {
        use rustix::thread::futex;
        let _ = futex::wait(&self.0, futex::Flags::empty(), 1, None);
    }

    /// The same, for `limit` at most.
    pub fn sleep_for(&self, limit: std::time::Duration) {
        use rustix::thread::futex;
        let _ = futex::wait(&self.0, futex::Flags::empty(), 1, limit.try_into().ok().as_ref());
    }

    /// Ends a [`sleep`](Self::sleep) in any process, and says whether there was one.
    pub fn ring(&self) -> bool {
        use rustix::thread::futex;
        let is_asleep = self.needs_ringing();
        if is_asleep {
            let _ = futex::wake(&self.0, futex::Flags::empty(), 1);
        }
        is_asleep
    }
}
