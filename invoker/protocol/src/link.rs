//! The page that a node shares with one worker.

use std::sync::atomic::{AtomicU64, Ordering::*};
use std::time::Duration;

use rustix::thread::sched_getcpu;

use tactus_model::StageId;
use tactus_shm::{Atomics, Bell, Block, Line, Ring};

use crate::moment::since_boot;
use crate::words::{Checkpoint, Job, Reply};

/// The most jobs that a worker holds at once.
pub const MAX_BATCH: usize = 32;

/// About what it costs to wake the other side. Jobs that are shorter go and return in batches.
pub const WAKE_UP: Duration = Duration::from_micros(50);

/// The low bits of the progress word: the stage, and above it which checkpoint is that stage's.
/// They leave 52 bits for microseconds since boot, which is over a century.
const STAGE_BITS: u32 = 11;
const LOW_BITS: u32 = STAGE_BITS + 1;

/// Jobs and grants one way, replies the other, and a bell for each side.
#[repr(C)]
pub struct Link {
    jobs: Ring<MAX_BATCH, 8>,
    replies: Ring<MAX_BATCH, 8>,
    grants: Ring<1, 1>,
    /// Armed by the worker, which sleeps on it.
    pub worker_bell: Bell,
    /// Armed by the node, which sleeps in `epoll`: ring it by writing to the node's `eventfd`.
    pub node_bell: Bell,
    /// The running stage and when it began, in one word so that they agree; or zero.
    progress: Line<AtomicU64>,
    /// The worker writes the one that `progress` does not name, so that it may die at any moment.
    checkpoints: [[AtomicU64; 3]; 2],
    dismissed: AtomicU64,
    /// The core on which the node last posted a job.
    node_core: Line<AtomicU64>,
    /// The one on which the worker last fell asleep.
    worker_core: Line<AtomicU64>,
    forecast: Line<AtomicU64>,
}

/// What the node knows of the worker's next job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Forecast {
    /// Nothing.
    #[default]
    Unknown,
    /// It is reading more requests.
    Soon,
    /// It has read them all, and will now write their replies.
    Lull,
}

#[expect(unsafe_code, reason = "to place the struct in shared memory")]
// SAFETY: it is `repr(C)`, and rings and bells hold only atomic integers, as do the other fields.
unsafe impl Atomics for Link {}

/// What a worker is doing.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// The stage that it is in.
    pub stage: StageId,
    /// For how long.
    pub elapsed: Duration,
}

/// The node's side.
impl Link {
    /// Offers a job. It fails only if the worker has broken the ring.
    #[must_use]
    pub fn post(&self, job: Job) -> bool {
        // A store would take the line from a worker that is reading it.
        if !self.shares_core_with_node() {
            self.node_core.0.store(sched_getcpu() as u64, Relaxed);
        }
        self.jobs.push(job.to_words())
    }

    /// Says what is to be expected after the jobs that were posted.
    pub fn set_forecast(&self, forecast: Forecast) {
        self.forecast.0.store(forecast as u64, Relaxed);
    }

    /// Whether the worker is asleep on the caller's core, where the kernel is likely to wake it.
    pub fn sleeps_here(&self) -> bool {
        self.worker_bell.is_armed() && self.worker_core.0.load(Relaxed) == sched_getcpu() as u64
    }

    /// Takes back the jobs that the worker has not begun, and says how many.
    pub fn recall(&self) -> usize {
        self.jobs.recall() as usize
    }

    /// The worker's next reply.
    pub fn take_reply(&self) -> Option<Reply> {
        self.replies.pop().map(Reply::from_words)
    }

    /// Whether a reply is waiting.
    pub fn has_reply(&self) -> bool {
        !self.replies.is_empty()
    }

    /// Answers a [`Reply::Need`]. It fails only if the worker has broken the ring.
    #[must_use]
    pub fn grant(&self, block: Option<Block>) -> bool {
        self.grants.push([block.map_or(0, Block::to_word)])
    }

    /// The stage that the worker says it is in.
    pub fn progress(&self) -> Option<Progress> {
        let word = self.progress.0.load(Relaxed);
        (word != 0).then(|| Progress {
            stage: (word & ((1 << STAGE_BITS) - 1)) as usize,
            elapsed: since_boot().saturating_sub(Duration::from_micros(word >> LOW_BITS)),
        })
    }

    /// What a worker that has died said of the stage that it was in, if that stage is guarded.
    pub fn checkpoint(&self) -> Checkpoint {
        // Pairs with the store in `enter`.
        let slot = &self.checkpoints[(self.progress.0.load(Acquire) >> STAGE_BITS & 1) as usize];
        Checkpoint::from_words(slot.each_ref().map(|word| word.load(Relaxed)))
    }

    /// Asks the worker to run its stop hooks and exit.
    pub fn dismiss(&self) {
        self.dismissed.store(1, Relaxed);
        self.worker_bell.ring();
    }
}

/// The worker's side.
impl Link {
    /// Begins the next job.
    pub fn take_job(&self) -> Option<Job> {
        self.jobs.pop().map(Job::from_words)
    }

    /// Whether the caller is on the core that the node was last seen on.
    pub fn shares_core_with_node(&self) -> bool {
        self.node_core.0.load(Relaxed) == sched_getcpu() as u64
    }

    /// What the node last said of the next job.
    pub fn forecast(&self) -> Forecast {
        let word = self.forecast.0.load(Relaxed);
        [Forecast::Soon, Forecast::Lull]
            .into_iter()
            .find(|&one| one as u64 == word)
            .unwrap_or_default()
    }

    /// Sleeps while its bell is armed.
    pub fn sleep(&self) {
        self.worker_core.0.store(sched_getcpu() as u64, Relaxed);
        self.worker_bell.sleep();
    }

    /// Whether it is time to exit.
    pub fn is_dismissed(&self) -> bool {
        self.dismissed.load(Relaxed) != 0
    }

    /// Publishes that `stage` begins now, so that a crash or a timeout can name it and find its input.
    pub fn enter(&self, stage: StageId, checkpoint: Option<Checkpoint>) {
        let slot = !self.progress.0.load(Relaxed) >> STAGE_BITS & 1;
        if let Some(checkpoint) = checkpoint {
            for (word, value) in self.checkpoints[slot as usize].iter().zip(checkpoint.to_words()) {
                word.store(value, Relaxed);
            }
        }
        let began = (since_boot().as_micros() as u64) << LOW_BITS;
        self.progress.0.store(began | slot << STAGE_BITS | stage as u64, Release);
    }

    /// Publishes that no stage is running.
    pub fn leave(&self) {
        self.progress.0.store(0, Release);
    }

    /// Answers the current job.
    pub fn reply(&self, reply: Reply) {
        assert!(self.replies.push(reply.to_words()), "each job has a slot for its reply");
    }

    /// The answer to a [`Reply::Need`], once it has come: a block, unless the arena is full.
    pub fn take_grant(&self) -> Option<Option<Block>> {
        self.grants.pop().map(|[word]| Block::from_word(word))
    }
}
