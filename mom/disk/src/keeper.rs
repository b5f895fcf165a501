//! The thread that owns the database.

use std::time::{Duration, Instant};

use anyhow::Result;
use tactus_model::{Problem, RunId, Timestamp};
use tactus_mom::backend::{Handout, Outcome};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::client::{Line, Reply};
use crate::feeds::Feeds;
use crate::tables::{Aftermath, Reader, Writer};
use crate::volume::{Volume, explain};

/// The most requests in one commit.
const BATCH: usize = 4096;
/// The least time between two attempts at what could not be written, and between two sweeps.
const PAUSE: Duration = Duration::from_secs(1);
/// The wall clock may jump, so a far expiry is looked at again this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

type Read = Box<dyn FnOnce(Result<&Reader, Problem>) + Send>;

pub(crate) enum Request {
    Change(Box<dyn Change>),
    Note(RunId, Note),
    Read(Read),
    Next { workflow: String, subscriber: u64, reply: Reply<Vec<Handout>> },
    Unsubscribe { workflow: String, subscriber: u64 },
    Abandon { workflow: String, reply: Reply<()> },
    Close(oneshot::Sender<()>),
}

/// A write that someone waits for, and that may be refused.
pub(crate) trait Change: Send {
    /// The bytes that it adds, if it is a new run.
    fn size(&self) -> Option<usize>;
    fn apply(&mut self, tables: &mut Writer, has_room: Result<(), Problem>) -> Result<()>;
    fn conclude(self: Box<Self>, committed: Result<(), Problem>);
}

/// A write about a run that was handed out. It is tried until it succeeds.
pub(crate) enum Note {
    Claim(Reply<()>),
    Finish { version: Option<u64>, result: Outcome },
    GiveBack { begun: bool },
}

pub(crate) struct Keeper {
    volume: Volume,
    feeds: Feeds,
    /// In order. While some cannot be written no run is handed out, which bounds them.
    notes: Vec<(RunId, Note)>,
    next_attempt: Instant,
    /// When a result may next have expired.
    next_sweep: Option<Timestamp>,
}

impl Keeper {
    pub fn new(volume: Volume, line: Line) -> Self {
        let (next_attempt, next_sweep) = (Instant::now(), Some(Timestamp(0)));
        Self { volume, feeds: Feeds::new(line), notes: Vec::new(), next_attempt, next_sweep }
    }

    pub async fn run(mut self, mut received: mpsc::UnboundedReceiver<Request>) {
        let mut requests = Vec::new();
        loop {
            let sweep = self.next_sweep.map(|time| time.since(Timestamp::now()));
            let attempt = (!self.notes.is_empty() || self.feeds.is_due()).then_some(PAUSE);
            let chore = (!self.feeds.orphans.is_empty()).then_some(Duration::ZERO);
            let sleep =
                sweep.into_iter().chain(attempt).chain(chore).fold(LONGEST_SLEEP, Duration::min);
            let _ = timeout(sleep, received.recv_many(&mut requests, BATCH)).await;

            let (mut changes, mut reads, mut closing) = (Vec::new(), Vec::new(), None);
            for request in requests.drain(..) {
                match request {
                    Request::Change(change) => changes.push(change),
                    Request::Note(run, note) => self.notes.push((run, note)),
                    Request::Read(read) => reads.push(read),
                    Request::Next { workflow, subscriber, reply } => {
                        self.feeds.ask(workflow, subscriber, reply);
                    }
                    Request::Unsubscribe { workflow, subscriber } => {
                        self.feeds.leave(&workflow, subscriber);
                    }
                    Request::Abandon { workflow, reply } => self.feeds.abandon(workflow, reply),
                    Request::Close(closed) => {
                        (closing, self.next_attempt) = (Some(closed), Instant::now());
                    }
                }
            }
            self.write(changes);
            if closing.is_some() {
                return drop(self);
            }
            self.read(reads);
        }
    }

    fn write(&mut self, mut changes: Vec<Box<dyn Change>>) {
        let sweeps = self.next_sweep.is_some_and(|time| time <= Timestamp::now());
        let is_due = !self.notes.is_empty() && Instant::now() >= self.next_attempt;
        let (orphans, mut unfinished) = (std::mem::take(&mut self.feeds.orphans), Vec::new());
        if changes.is_empty() && !is_due && !sweeps && orphans.is_empty() {
            return;
        }
        let mut room = self.volume.room();
        let outputs = self.notes.iter().filter_map(|(_, note)| match note {
            Note::Finish { result: Ok(Some(output)), .. } => Some(output.body.len()),
            _ => None,
        });
        let fits = is_due && room.take_from_reserve(outputs.sum());
        let notes = if fits { &self.notes[..] } else { &[] };
        let committed = self.volume.write(&self.feeds.leases, |tables| {
            for (run, note) in notes {
                match note {
                    Note::Claim(_) => tables.mark(*run, true)?,
                    Note::Finish { version, result } => tables.finish(*run, *version, result)?,
                    Note::GiveBack { begun: false } => tables.mark(*run, false)?,
                    Note::GiveBack { begun: true } => {}
                }
            }
            for change in &mut changes {
                let has_room = change.size().map_or(Ok(()), |size| room.take(size));
                change.apply(tables, has_room)?;
            }
            // A part in each commit, so that a long queue does not hold up other workflows.
            for workflow in orphans.keys() {
                unfinished.extend(tables.fail_some(workflow)?.then_some(workflow));
            }
            sweeps.then(|| tables.sweep()).transpose()
        });

        if is_due && !(fits && committed.is_ok()) {
            self.next_attempt = Instant::now() + PAUSE;
        }
        let soon = Timestamp::now().plus(PAUSE);
        let committed = match committed {
            Ok((swept, Aftermath { queued, first_expiry, .. })) => {
                // After a sweep that ran out of its share of a commit, the next is due at once.
                let later =
                    |time: Timestamp| if time <= Timestamp::now() { time } else { time.max(soon) };
                let known = swept.map_or(self.next_sweep, |next| next.map(later));
                self.next_sweep =
                    known.into_iter().chain(first_expiry.map(|time| time.max(soon))).min();
                queued.iter().chain(unfinished).for_each(|workflow| self.feeds.stir(workflow));
                if fits {
                    self.notes.drain(..).for_each(|(run, note)| self.feeds.written(run, note));
                }
                Ok(())
            }
            Err(error) => {
                self.next_sweep = self.next_sweep.map(|time| time.max(soon));
                Err(explain(error))
            }
        };
        changes.into_iter().for_each(|change| change.conclude(committed.clone()));
        for (workflow, replies) in orphans {
            match self.feeds.orphans.get_mut(&workflow) {
                Some(waiting) => waiting.extend(replies),
                None => replies.into_iter().for_each(|reply| drop(reply.send(committed.clone()))),
            }
        }
        self.volume.tidy(&room);
    }

    fn read(&mut self, reads: Vec<Read>) {
        if self.notes.is_empty() {
            self.feeds.serve(&mut self.volume);
        }
        if !reads.is_empty() {
            let reader = self.volume.read(&self.feeds.leases).map_err(explain);
            reads.into_iter().for_each(|read| read(reader.as_ref().map_err(Clone::clone)));
        }
    }
}
