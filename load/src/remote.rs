//! Watching and stopping a run from another thread.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};

use rustix::event::{EventfdFlags, eventfd};

/// The link between a run and other threads. The run never waits for them.
pub struct Remote {
    stopped: AtomicBool,
    /// Readable once the run is to stop.
    pub(crate) bell: OwnedFd,
    counts: [AtomicU64; 3],
    last_status: AtomicU16,
}

/// What has become of a run's requests so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// As in the report.
    pub succeeded: u64,
    /// As in the report.
    pub refused: u64,
    /// As in the report.
    pub failed: u64,
    /// That of the latest reply, or 0 before the first.
    pub last_status: u16,
}

impl Remote {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self {
            stopped: AtomicBool::new(false),
            bell: eventfd(0, EventfdFlags::CLOEXEC)?,
            counts: Default::default(),
            last_status: AtomicU16::new(0),
        })
    }

    /// Has the run send no more, wait up to a second for its replies, and report.
    pub fn stop(&self) -> io::Result<()> {
        self.stopped.store(true, Relaxed);
        rustix::io::write(&self.bell, &1u64.to_ne_bytes())?;
        Ok(())
    }

    /// A recent reading.
    pub fn progress(&self) -> Progress {
        let [succeeded, refused, failed] = self.counts.each_ref().map(|count| count.load(Relaxed));
        Progress { succeeded, refused, failed, last_status: self.last_status.load(Relaxed) }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    pub(crate) fn publish(&self, Progress { succeeded, refused, failed, last_status }: Progress) {
        for (count, value) in self.counts.iter().zip([succeeded, refused, failed]) {
            count.store(value, Relaxed);
        }
        self.last_status.store(last_status, Relaxed);
    }
}
