//! What passes between the engine, the broker and the pools.

use std::rc::Rc;
use std::time::{Duration, Instant};

use tactus_model::{Course, Failure, StageId, Task, attributes};
use tactus_shm::Buffer;
use tactus_telemetry::Split;

use crate::keys::{Key, Place};
use crate::share::Permit;

/// A message's name on its own loop. That of an older run is the lesser.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    /// Its run.
    pub run: u64,
    /// Which branch or element of that run; 0 outside them all.
    pub strand: u64,
}

impl Ticket {
    /// That of a run's first message.
    pub fn first(run: u64) -> Self {
        Self { run, strand: 0 }
    }
}

/// A body and its attributes, both in the workflow's arena.
#[derive(Debug)]
pub struct Event {
    /// Encoded as [`tactus_model::attributes`] describes.
    pub attributes: Buffer,
    /// Any bytes.
    pub body: Buffer,
    /// For a join, the outputs of its branches. The body then only lists them.
    pub parts: Option<Box<[Buffer]>>,
    /// Whether each stage adds its time to the attributes.
    pub timed: bool,
    /// How long it has waited in queues so far.
    pub queued: Duration,
    /// Its place among the runs at work, if their number is limited. It travels with the event,
    /// so a run that times out keeps it until its worker is really gone.
    pub permit: Option<Rc<Permit>>,
}

impl Event {
    /// One that has not yet waited.
    pub fn new(attributes: Buffer, body: Buffer, timed: bool) -> Self {
        Self { attributes, body, parts: None, timed, queued: Duration::ZERO, permit: None }
    }

    /// Where the time went, for a timed event whose run has taken `total` so far.
    pub fn split(&self, total: Duration) -> Split {
        let stages = attributes::timings(&self.attributes).map(|(stage, time, _)| (stage, time));
        Split::new(total, self.queued, stages.collect())
    }
}

/// An event on its way to a stage.
#[derive(Debug)]
pub struct Message {
    /// Its run and strand.
    pub ticket: Ticket,
    /// Where it goes.
    pub course: Course,
    /// What for.
    pub task: Task,
    /// Whether it would begin its run.
    pub fresh: bool,
    /// Whether its run is stored. No caller waits for such a one, and it was accepted long ago, so
    /// it is never refused and takes no caller's place in the queue.
    pub stored: bool,
    /// Whether its run is stored and may be repeated, so that it goes again if its node is lost.
    pub repeatable: bool,
    /// Whether it has been decided that this node runs it.
    pub placed: bool,
    /// Its run's key, which chooses its node and its worker.
    pub key: Option<Key>,
    /// Whether its run must be claimed in the backend before a worker may begin it.
    pub unclaimed: bool,
    /// Its run's place in the line of its key. Like a permit, it outlasts a run that times out.
    pub place: Option<Rc<Place>>,
    /// When it was published.
    pub since: Instant,
    /// When its run should have ended.
    pub due: Instant,
    /// When its run is stopped.
    pub expires: Instant,
    /// The stage's input.
    pub event: Event,
}

/// What became of a [`Message`]. There is one for each that a pool took and did not give back.
#[derive(Debug)]
pub struct Report {
    /// Its run and strand.
    pub ticket: Ticket,
    /// How many stages the event went through before the last that ran.
    pub steps: u32,
    /// What the worker made of it.
    pub result: Result<Handled, Fault>,
}

/// A message that a worker has taken as far as it could.
#[derive(Debug)]
pub struct Handled {
    /// The last stage that ran.
    pub stage: StageId,
    /// What is to happen there.
    pub exit: Exit,
    /// That stage's output; for [`Exit::Elements`], its input.
    pub event: Event,
    /// How long the worker had it.
    pub took: Duration,
}

/// Why a worker gave an event back.
#[derive(Debug)]
pub enum Exit {
    /// It goes on by this rule of the stage.
    Rule(usize),
    /// The stage is to be called on each of these, as [`tactus_model::tables`] lists them.
    Elements(Buffer),
}

/// A stage that has failed.
#[derive(Debug)]
pub struct Fault {
    /// Which, and why.
    pub failure: Failure,
    /// The event as that stage was given it, if the stage is guarded.
    pub input: Option<Event>,
}

/// How to take a message back from a worker. One that it has not begun always comes back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// One that it has begun stays.
    Unbegun,
    /// The worker is killed unless it is done in a moment.
    Soon,
    /// The worker is killed.
    Now,
}
