//! Handing each workflow's runs to its subscriber. Only the runs that are out take memory.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use tactus_model::{Record, RunId, Status};
use tactus_mom::backend::{Handout, Receipt, rules};

use crate::client::{Line, Reply, Slip};
use crate::keeper::Note;
use crate::volume::Volume;

/// The most runs in one answer, and the bytes after which it takes no more.
const RUNS: usize = 256;
const BYTES: usize = 2 << 20;

/// The runs that are out.
#[derive(Default)]
pub(crate) struct Leases(HashMap<RunId, Lease>);

struct Lease {
    workflow: Arc<str>,
    position: u64,
    begun: Arc<AtomicBool>,
}

impl Leases {
    /// Whether it has begun, if it is out.
    pub fn has_begun(&self, run: RunId) -> Option<bool> {
        self.0.get(&run).map(|lease| lease.begun.load(Relaxed))
    }

    /// A record with the status that only its lease knows.
    pub fn show(&self, record: Record) -> Record {
        match self.has_begun(record.run) {
            Some(true) => Record { status: Status::Running, ..record },
            Some(false) => Record { status: Status::Queued, ..record },
            None => record,
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

#[derive(Default)]
struct Feed {
    /// Only the first is served. Each may be waiting for an answer.
    subscribers: VecDeque<(u64, Option<Reply<Vec<Handout>>>)>,
    /// Every unfinished run before this position is out.
    cursor: u64,
}

pub(crate) struct Feeds {
    pub leases: Leases,
    line: Line,
    feeds: HashMap<String, Feed>,
    /// Those that may have something to answer.
    stirred: HashSet<String>,
    /// The workflows that were removed.
    gone: HashSet<String>,
    /// Those of them that may have runs left to fail, each with whoever waits for that.
    pub orphans: HashMap<String, Vec<Reply<()>>>,
}

impl Feeds {
    pub fn new(line: Line) -> Self {
        let (leases, feeds, stirred, gone, orphans) = Default::default();
        Self { leases, line, feeds, stirred, gone, orphans }
    }

    pub fn ask(&mut self, workflow: String, subscriber: u64, reply: Reply<Vec<Handout>>) {
        self.gone.remove(&workflow);
        self.orphans.remove(&workflow);
        let subscribers = &mut self.feeds.entry(workflow.clone()).or_default().subscribers;
        match subscribers.iter_mut().find(|(id, _)| *id == subscriber) {
            Some((_, waiting)) => *waiting = Some(reply),
            None => subscribers.push_back((subscriber, Some(reply))),
        }
        self.stirred.insert(workflow);
    }

    pub fn leave(&mut self, workflow: &str, subscriber: u64) {
        let Some(feed) = self.feeds.get_mut(workflow) else { return };
        feed.subscribers.retain(|(id, _)| *id != subscriber);
        if feed.subscribers.is_empty() {
            self.feeds.remove(workflow);
        }
        self.stir(workflow);
    }

    pub fn abandon(&mut self, workflow: String, reply: Reply<()>) {
        self.gone.insert(workflow.clone());
        self.orphans.entry(workflow).or_default().push(reply);
    }

    /// For a workflow that may have runs which are not out.
    pub fn stir(&mut self, workflow: &str) {
        if self.gone.contains(workflow) {
            self.orphans.entry(workflow.into()).or_default();
        } else {
            self.stirred.insert(workflow.into());
        }
    }

    /// Whether some could not be served, and should be tried again.
    pub fn is_due(&self) -> bool {
        !self.stirred.is_empty()
    }

    /// Acts on a note that is now durable.
    pub fn written(&mut self, run: RunId, note: Note) {
        if let Note::Claim(reply) = note {
            return drop(reply.send(Ok(())));
        }
        if let (Some(lease), Note::GiveBack { .. }) = (self.leases.0.remove(&run), note) {
            if let Some(feed) = self.feeds.get_mut(&*lease.workflow) {
                feed.cursor = feed.cursor.min(lease.position);
            }
            self.stir(&lease.workflow);
        }
    }

    /// Answers the subscribers for which there are runs.
    pub fn serve(&mut self, volume: &mut Volume) {
        for workflow in std::mem::take(&mut self.stirred) {
            if self.serve_one(&workflow, volume).is_err() {
                self.stirred.insert(workflow);
            }
        }
    }

    fn serve_one(&mut self, workflow: &str, volume: &mut Volume) -> Result<()> {
        let Some(Feed { subscribers, cursor }) = self.feeds.get_mut(workflow) else {
            return Ok(());
        };
        let Some((_, waiting @ Some(_))) = subscribers.front_mut() else { return Ok(()) };
        let (reader, mut found, mut bytes) = (volume.read(&self.leases)?, Vec::new(), 0);
        for row in reader.waiting(workflow, *cursor)?.take(RUNS) {
            let row = row?;
            let event = reader.event(row.record.run)?;
            bytes += event.attributes.len() + event.body.len();
            found.push((row, event));
            if bytes >= BYTES {
                break;
            }
        }
        drop(reader);

        let (name, mut handouts) = (Arc::<str>::from(workflow), Vec::new());
        for (row, event) in found {
            let (run, begun) = (row.record.run, Arc::<AtomicBool>::default());
            *cursor = row.position + 1;
            self.leases.0.insert(
                run,
                Lease { workflow: name.clone(), position: row.position, begun: begun.clone() },
            );
            let receipt = Box::new(Slip { line: Some(self.line.clone()), run, begun });
            if row.record.status == Status::Running {
                receipt.finish(None, Err(rules::interrupted()));
                self.stirred.insert(workflow.into());
            } else {
                handouts.push(Handout {
                    run,
                    accepted: row.record.accepted_us,
                    terms: row.terms,
                    event,
                    receipt,
                });
            }
        }
        if let Some(reply) = waiting.take_if(|_| !handouts.is_empty()) {
            // If the subscriber has gone, the receipts give the runs back.
            drop(reply.send(Ok(handouts)));
        }
        Ok(())
    }
}
