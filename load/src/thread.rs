//! The calling thread's clocks and scheduling policy.

use std::io;

use rustix::time::{ClockId, clock_gettime};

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

#[expect(unsafe_code, reason = "neither std nor rustix sets a scheduling policy")]
pub(crate) fn become_real_time(priority: u8) -> io::Result<()> {
    let parameters = libc::sched_param { sched_priority: priority.into() };
    // SAFETY: the call only reads `parameters`, which outlives it. On Linux, 0 names this thread.
    if unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &parameters) } == 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    Err(io::Error::new(error.kind(), format!("cannot run at SCHED_FIFO {priority}: {error}")))
}
