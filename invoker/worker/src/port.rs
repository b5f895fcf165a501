//! The worker's end of its link: waiting for the node, and waking it.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use tactus_host::Linger;
use tactus_protocol::{Done, Forecast, Job, Link, Reply, WAKE_UP};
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
    pub fn jobs(&self, mut linger: Option<Linger>) -> impl Iterator<Item = Job> {
        let mut brisk = false;
        std::iter::from_fn(move || {
            if let Some(job) = self.link.take_job() {
                return Some(job);
            }
            // Once for a whole batch, so that the node does not preempt the worker for each reply.
            self.ring();
            let until = Instant::now() + LINGER;
            let is_soon = || match self.link.forecast() {
                Forecast::Unknown => brisk,
                forecast => forecast == Forecast::Soon,
            };
            // On the node's core it would only keep the node waiting.
            while let Some(linger) = linger.as_mut().filter(|_| is_soon())
                && !self.link.shares_core_with_node()
                && let now = Instant::now()
                && now < until
                && linger.pause(now)
            {
                if let Some(job) = self.link.take_job() {
                    return Some(job);
                }
            }
            let job = self.sleep_until(|| match self.link.take_job() {
                None if !self.link.is_dismissed() => None,
                job => Some(job),
            });
            brisk = Instant::now() < until;
            job
        })
    }

    pub fn finish(&self, done: Done) {
        self.link.reply(Reply::Done(done));
        // Only now, so that a job which is in no stage is one whose input is still untouched.
        self.link.leave();
        if done.service >= WAKE_UP {
            self.ring();
        }
    }

    /// Asks the node for a block of at least `size` bytes, and waits for the answer.
    pub fn request(&self, size: usize) -> Option<Block> {
        self.link.reply(Reply::Need(size));
        self.ring();
        self.sleep_until(|| self.link.take_grant())
    }

    fn ring(&self) {
        if self.link.node_bell.needs_ringing() {
            // It fails only if the count is full, and the node then has a ring to answer anyway.
            let _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
        }
    }

    fn sleep_until<T>(&self, mut arrived: impl FnMut() -> Option<T>) -> T {
        loop {
            self.link.worker_bell.arm();
            if let Some(message) = arrived() {
                self.link.worker_bell.disarm();
                return message;
            }
            self.link.sleep();
        }
    }
}
