//! The messages on a link, and how each packs into the words of a ring's slot.
//!
//! A job lends the worker a list of blocks, which grants extend. The worker answers with places
//! in that list, never with an offset, so it has no way to name memory that it was not lent.

use std::time::Duration;

use tactus_model::StageId;
use tactus_shm::Block;

/// The most blocks that one job may be lent.
pub const MAX_BLOCKS: usize = 128;

/// An event for a worker to run from `stage` to the end of its segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Job {
    /// Where to start.
    pub stage: StageId,
    /// Whether to record each stage's time.
    pub timed: bool,
    /// The bytes of attributes in the first block.
    pub attributes: usize,
    /// The bytes of body in the second.
    pub body: usize,
    /// Those two, then up to two spares for outputs.
    pub blocks: [Option<Block>; 4],
}

/// The first `len` bytes of one of a job's blocks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Part {
    /// Its place in the job's list.
    pub block: usize,
    /// How much of it is used.
    pub len: usize,
}

/// The end of a job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Done {
    /// The last stage that ran.
    pub stage: StageId,
    /// Whether that stage failed. The attributes then say why.
    pub failed: bool,
    /// Where the attributes are now.
    pub attributes: Part,
    /// Where the output is.
    pub body: Part,
    /// How many blocks it used beyond the first two.
    pub spares: usize,
    /// The largest output that it wrote.
    pub largest: usize,
    /// How long it took.
    pub service: Duration,
    /// The CPU time of the worker and its children so far. It lags by up to a millisecond of work.
    pub cpu: Duration,
}

/// From a worker, about the job that it is on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    /// It waits for another block, of at least this size.
    Need(usize),
    /// It has finished.
    Done(Done),
}

fn pack(high: usize, low: usize) -> u64 {
    (high as u64) << 32 | u64::from(low as u32)
}

fn unpack(word: u64) -> (usize, usize) {
    ((word >> 32) as usize, word as u32 as usize)
}

impl Job {
    pub(crate) fn to_words(self) -> [u64; 6] {
        let [a, b, c, d] = self.blocks.map(|block| block.map_or(0, Block::to_word));
        [pack(self.stage, self.timed.into()), pack(self.attributes, self.body), a, b, c, d]
    }

    pub(crate) fn from_words([head, lens, blocks @ ..]: [u64; 6]) -> Self {
        let ((stage, timed), (attributes, body)) = (unpack(head), unpack(lens));
        Self { stage, timed: timed != 0, attributes, body, blocks: blocks.map(Block::from_word) }
    }
}

const NEED: usize = 0;
const SUCCEEDED: usize = 1;
const FAILED: usize = 2;

impl Reply {
    pub(crate) fn to_words(self) -> [u64; 6] {
        match self {
            Self::Need(size) => [pack(NEED, size), 0, 0, 0, 0, 0],
            Self::Done(done) => [
                pack(if done.failed { FAILED } else { SUCCEEDED }, done.stage),
                pack(done.attributes.block, done.attributes.len),
                pack(done.body.block, done.body.len),
                pack(done.spares, done.largest),
                done.service.as_nanos() as u64,
                done.cpu.as_nanos() as u64,
            ],
        }
    }

    pub(crate) fn from_words([head, attributes, body, usage, service, cpu]: [u64; 6]) -> Self {
        let part = |word| {
            let (block, len) = unpack(word);
            Part { block, len }
        };
        let (spares, largest) = unpack(usage);
        match unpack(head) {
            (NEED, size) => Self::Need(size),
            (outcome, stage) => Self::Done(Done {
                stage,
                failed: outcome != SUCCEEDED,
                attributes: part(attributes),
                body: part(body),
                spares,
                largest,
                service: Duration::from_nanos(service),
                cpu: Duration::from_nanos(cpu),
            }),
        }
    }
}
