//! The messages on a link, and how each packs into the words of a ring's slot.
//!
//! A job lends the worker a list of blocks, which grants extend. The worker answers with places
//! in that list, never with an offset, so it has no way to name memory that it was not lent.

use std::time::Duration;

use tactus_model::{Course, StageId, Task};
use tactus_shm::Block;

use crate::Moment;

/// The most blocks that one job may be lent.
pub const MAX_BLOCKS: usize = 128;

/// An event for a worker to run as far as its segment reaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Job {
    /// Where to start.
    pub course: Course,
    /// What to do there.
    pub task: Task,
    /// Whether to record each stage's time.
    pub timed: bool,
    /// How long its run has until its timeout. It travels as whole milliseconds.
    pub left: Duration,
    /// When to start, if it was sent ahead.
    pub start: Option<Moment>,
    /// The bytes of attributes in the first block.
    pub attributes: usize,
    /// The bytes of body in the second.
    pub body: usize,
    /// Where in that block the body starts, if others read the block too.
    pub shared_from: Option<usize>,
    /// Whether the body only lists the parts of a join.
    pub joined: bool,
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

/// An event as it came to a stage, from which that stage can be retried or caught.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// How many stages it went through before.
    pub steps: u32,
    /// Its attributes.
    pub attributes: Part,
    /// Its body.
    pub input: Part,
}

/// How the last stage of a job ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// Its output goes by this rule.
    Passed(usize),
    /// It is an `each` stage, and this lists the elements of the body, which is its input.
    Split(Part),
    /// The attributes say why, and the body is its input.
    Failed {
        /// Whether it took longer than its timeout.
        late: bool,
        /// The bytes of attributes that it was given.
        given: usize,
    },
}

impl Default for Outcome {
    fn default() -> Self {
        Self::Passed(0)
    }
}

/// The end of a job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Done {
    /// The last stage that ran.
    pub stage: StageId,
    /// How many stages the event went through before that one.
    pub steps: u32,
    /// How that one ended.
    pub outcome: Outcome,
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

impl Part {
    fn to_word(self) -> u64 {
        pack(self.block, self.len)
    }

    fn from_word(word: u64) -> Self {
        let (block, len) = unpack(word);
        Self { block, len }
    }
}

impl Checkpoint {
    pub(crate) fn to_words(self) -> [u64; 3] {
        [self.steps.into(), self.attributes.to_word(), self.input.to_word()]
    }

    pub(crate) fn from_words([steps, attributes, input]: [u64; 3]) -> Self {
        let [attributes, input] = [attributes, input].map(Part::from_word);
        Self { steps: steps as u32, attributes, input }
    }
}

/// Zero for none.
fn optional(value: Option<usize>) -> usize {
    value.map_or(0, |value| value + 1)
}

impl Job {
    pub(crate) fn to_words(self) -> [u64; 8] {
        let [a, b, c, d] = self.blocks.map(|block| block.map_or(0, Block::to_word));
        let Course { stage, steps, until } = self.course;
        let flags =
            (self.task as usize) << 2 | usize::from(self.joined) << 1 | usize::from(self.timed);
        let (head, lens) = (pack(stage, steps as usize), pack(self.attributes, self.body));
        let left = self.left.as_millis().min(u32::MAX.into()) as u64;
        let flags = flags as u64 | (left << Moment::BITS | Moment::to_bits(self.start)) << 4;
        [head, lens, pack(optional(until), optional(self.shared_from)), flags, a, b, c, d]
    }

    pub(crate) fn from_words([head, lens, options, flags, blocks @ ..]: [u64; 8]) -> Self {
        let [(stage, steps), (attributes, body), (until, shared)] =
            [head, lens, options].map(unpack);
        Self {
            course: Course { stage, steps: steps as u32, until: until.checked_sub(1) },
            task: [Task::Run, Task::Element, Task::Route, Task::Render][flags as usize >> 2 & 3],
            timed: flags & 1 != 0,
            left: Duration::from_millis(flags >> (4 + Moment::BITS)),
            start: Moment::from_bits(flags >> 4),
            attributes,
            body,
            shared_from: shared.checked_sub(1),
            joined: flags & 2 != 0,
            blocks: blocks.map(Block::from_word),
        }
    }
}

const NEED: usize = 0;
const PASSED: usize = 1;
const SPLIT: usize = 2;
const FAILED: usize = 3;

impl Reply {
    pub(crate) fn to_words(self) -> [u64; 8] {
        let done = match self {
            Self::Need(size) => return [pack(NEED, size), 0, 0, 0, 0, 0, 0, 0],
            Self::Done(done) => done,
        };
        let (kind, detail) = match done.outcome {
            Outcome::Passed(rule) => (PASSED, rule as u64),
            Outcome::Split(elements) => (SPLIT, elements.to_word()),
            Outcome::Failed { late, given } => (FAILED, pack(late.into(), given)),
        };
        [
            pack(kind, done.stage),
            detail,
            done.steps.into(),
            done.attributes.to_word(),
            done.body.to_word(),
            pack(done.spares, done.largest),
            done.service.as_nanos() as u64,
            done.cpu.as_nanos() as u64,
        ]
    }

    pub(crate) fn from_words(words: [u64; 8]) -> Self {
        let [head, detail, steps, attributes, body, usage, service, cpu] = words;
        let [(kind, stage), (late, given), (spares, largest)] = [head, detail, usage].map(unpack);
        let outcome = match kind {
            NEED => return Self::Need(stage),
            PASSED => Outcome::Passed(detail as usize),
            SPLIT => Outcome::Split(Part::from_word(detail)),
            _ => Outcome::Failed { late: late != 0, given },
        };
        Self::Done(Done {
            stage,
            steps: steps as u32,
            outcome,
            attributes: Part::from_word(attributes),
            body: Part::from_word(body),
            spares,
            largest,
            service: Duration::from_nanos(service),
            cpu: Duration::from_nanos(cpu),
        })
    }
}
