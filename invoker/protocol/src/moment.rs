//! The time at which a job that was sent ahead is due.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// How long before it is due a job may be sent.
pub const LEAD: Duration = Duration::from_micros(400);

/// A time within [`LEAD`]. A job has room only for the low bits of its microseconds since boot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Moment(u64);

impl Moment {
    pub(crate) const BITS: u32 = 24;
    const MASK: u64 = (1 << Self::BITS) - 1;

    /// No sooner than `wait` from now.
    pub fn after(wait: Duration) -> Self {
        // Zero stands for none.
        Self((((since_boot() + wait).as_micros() as u64 + 1) & Self::MASK).max(1))
    }

    /// How far off it is, unless it has passed.
    pub fn wait(self) -> Option<Duration> {
        let micros = self.0.wrapping_sub(since_boot().as_micros() as u64) & Self::MASK;
        Some(Duration::from_micros(micros)).filter(|wait| *wait <= 2 * LEAD)
    }

    pub(crate) fn to_bits(moment: Option<Self>) -> u64 {
        moment.map_or(0, |moment| moment.0)
    }

    pub(crate) fn from_bits(bits: u64) -> Option<Self> {
        Some(bits & Self::MASK).filter(|&bits| bits != 0).map(Self)
    }
}

/// The clock that two processes can compare.
pub fn since_boot() -> Duration {
    let time = clock_gettime(ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
