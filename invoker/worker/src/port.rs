//! The worker's end of its link: waiting for the node, and waking it.

use std::os::fd::OwnedFd;
use std::thread;
use std::time::{Duration, Instant};

use tactus_protocol::{Done, Job, Link, Reply};
use tactus_shm::{Block, Shared};

/// How long to stay awake for the next job, when the last came as soon.
const LINGER: Duration = Duration::from_micros(100);

pub(crate) struct Port {
    pub link: Shared<Link>,
    doorbell: OwnedFd,
}

impl Port {
    pub fn new(link: Shared<Link>, doorbell: OwnedFd) -> Self {
        Self { link, doorbell }
    }

    /// The jobs, until the worker is dismissed.
    pub fn jobs(&self) -> impl Iterator<Item = Job> {
        let mut brisk = false;
        std::iter::from_fn(move || {
            if let Some(job) = self.link.take_job() {
                return Some(job);
            }
            // Once for a whole batch, so that the node does not preempt the worker for each reply.
            self.ring();
            let idle_since = Instant::now();
            let job = self.wait(brisk, || match self.link.take_job() {
                None if !self.link.is_dismissed() => None,
                job => Some(job),
            });
            brisk = idle_since.elapsed() < LINGER;
            job
        })
    }

    pub fn finish(&self, done: Done) {
        self.link.leave();
        self.link.reply(Reply::Done(done));
    }

    /// Asks the node for a block of at least `size` bytes, and waits for the answer.
    pub fn request(&self, size: usize) -> Option<Block> {
        self.link.reply(Reply::Need(size));
        self.ring();
        self.wait(true, || self.link.take_grant())
    }

    fn ring(&self) {
        if self.link.node_bell.needs_ringing() {
            // It fails only if the count is full, and the node then has a ring to answer anyway.
            let _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
        }
    }

    fn wait<T>(&self, linger: bool, mut arrived: impl FnMut() -> Option<T>) -> T {
        let until = Instant::now() + LINGER;
        while linger && Instant::now() < until {
            // Not a plain spin: the node may be waiting for this very core.
            thread::yield_now();
            if let Some(message) = arrived() {
                return message;
            }
        }
        loop {
            self.link.worker_bell.arm();
            if let Some(message) = arrived() {
                self.link.worker_bell.disarm();
                return message;
            }
            self.link.worker_bell.sleep();
        }
    }
}
