//! The gates' time, and waiting for it more exactly than the loop's own timers can.

use std::io;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::time::{
    ClockId, DynamicClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec,
    clock_gettime, clock_gettime_dynamic, timerfd_create, timerfd_settime,
};
use tactus_host::watch;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Nanoseconds on the kernel's TAI clock.
pub fn tai() -> u64 {
    nanos(clock_gettime_dynamic(DynamicClockId::Tai).expect("Linux has had this clock since 3.10"))
}

/// The seconds by which that clock is ahead of UTC. It is 0 until a time service has set it.
pub fn tai_offset() -> i64 {
    let utc = nanos(clock_gettime(ClockId::Realtime));
    (tai().wrapping_sub(utc).cast_signed() + 500_000_000).div_euclid(1_000_000_000)
}

fn nanos(time: Timespec) -> u64 {
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub struct Alarm {
    timer: AsyncFd<OwnedFd>,
    set_for: Option<u64>,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        Ok(Self { timer: watch(timer, Interest::READABLE)?, set_for: None })
    }

    /// Waits from `now` until `then`. It may end early, so look at the clock again.
    pub fn poll_until(&mut self, cx: &mut Context, now: u64, then: u64) -> Poll<()> {
        if self.set_for.replace(then) != Some(then) {
            let wait = Duration::from_nanos(then.saturating_sub(now).max(1));
            let it_value = wait.try_into().expect("it is a few cycles at most");
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once).expect("it is a timer");
        }
        // It fails only as the runtime shuts down.
        let Ok(mut readiness) = ready!(self.timer.poll_read_ready(cx)) else {
            return Poll::Pending;
        };
        readiness.clear_ready();
        self.set_for = None;
        Poll::Ready(())
    }
}
