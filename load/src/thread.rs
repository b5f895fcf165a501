//! The calling thread's clocks and scheduling policy.

use std::io;

use rustix::time::{ClockId, clock_gettime};
use tactus_host::{Heirs, Policy};

use crate::schedule::SECOND;

/// Nanoseconds on the clock that timers are set by.
pub(crate) fn now() -> u64 {
    read(ClockId::Monotonic)
}

/// Nanoseconds on a CPU.
pub(crate) fn cpu_time() -> u64 {
    read(ClockId::ThreadCPUTime)
}

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

pub(crate) fn become_real_time(priority: u8) -> io::Result<()> {
    let policy = Policy::Fifo { priority };
    let explain = |error: io::Error| {
        io::Error::new(error.kind(), format!("cannot run under {policy}: {error}"))
    };
    policy.apply(None, Heirs::Inherit).map_err(explain)
}
