//! Every place where a message can wait, and the count of what waits.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tactus_model::{Order, Plan, StageId};

use crate::message::{Message, Ticket};
use crate::topic::Topic;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shelf {
    /// Runs that have not begun. They are apart from the first segment's other messages, which
    /// must never wait behind one that a limit holds back.
    Entrance,
    Segment(usize),
    /// For their key's turn, their next attempt, or the rate.
    Held,
    /// For the one worker that serves their key.
    Pinned,
}

/// What callers wait for in one class.
#[derive(Debug, Clone, Default)]
pub(crate) struct Backlog {
    pub runs: usize,
    pub bytes: usize,
    /// The messages of each run that has branches or elements here. It counts as one.
    strands: FxHashMap<u64, usize>,
}

#[derive(Debug)]
pub(crate) struct Shelves {
    plan: Arc<Plan>,
    /// The three that belong to no segment, and then the segments'.
    topics: Vec<Topic>,
    /// By segment, the first segment of its class, under which all of that class are counted.
    pub lanes: Vec<usize>,
    /// By lane. Each class has its own, so that a slow best-effort stage at the end of a strict
    /// workflow cannot fill the queue of the strict stages.
    pub backlogs: Vec<Backlog>,
    /// The messages of stored runs that only want a worker.
    pub stored: usize,
}

impl Shelves {
    pub fn new(plan: Arc<Plan>) -> Self {
        let segments = &plan.segments;
        let first_of = |class: &str| segments.iter().position(|s| s.class == class).unwrap_or(0);
        let orders = [Order::Fifo; 2].into_iter().chain(std::iter::repeat(plan.queue.order));
        Self {
            topics: orders.take(3 + segments.len()).map(Topic::new).collect(),
            lanes: segments.iter().map(|segment| first_of(&segment.class)).collect(),
            backlogs: vec![Backlog::default(); segments.len()],
            stored: 0,
            plan,
        }
    }

    pub fn lane(&self, stage: StageId) -> usize {
        self.lanes[self.plan.stages[stage].segment]
    }

    pub fn topic(&self, shelf: Shelf) -> &Topic {
        &self.topics[index(shelf)]
    }

    /// Not for adding or removing a message, which would go uncounted.
    pub fn topic_mut(&mut self, shelf: Shelf) -> &mut Topic {
        &mut self.topics[index(shelf)]
    }

    /// The oldest message for a lane's stages that a caller waits for.
    pub fn oldest_in(&self, lane: usize) -> Option<&Message> {
        let is_in_lane = |message: &&Message| self.lane(message.course.stage) == lane;
        let oldest = self.topics.iter().filter_map(|topic| topic.awaited().find(is_in_lane));
        oldest.min_by_key(|message| message.ticket)
    }

    pub fn insert(&mut self, shelf: Shelf, message: Box<Message>) {
        if message.stored {
            self.stored += usize::from(wants_worker(shelf));
        } else {
            let (lane, Ticket { run, strand }) = (self.lane(message.course.stage), message.ticket);
            let backlog = &mut self.backlogs[lane];
            backlog.bytes += message.event.body.len();
            let is_first = strand == 0
                || *backlog.strands.entry(run).and_modify(|n| *n += 1).or_insert(1) == 1;
            backlog.runs += usize::from(is_first);
        }
        self.topic_mut(shelf).insert(message);
    }

    pub fn remove(&mut self, shelf: Shelf, ticket: Ticket) -> Option<Box<Message>> {
        let message = self.topic_mut(shelf).remove(ticket)?;
        if message.stored {
            self.stored -= usize::from(wants_worker(shelf));
            return Some(message);
        }
        let lane = self.lane(message.course.stage);
        let backlog = &mut self.backlogs[lane];
        backlog.bytes -= message.event.body.len();
        match (ticket.strand > 0).then(|| backlog.strands.entry(ticket.run)) {
            Some(Entry::Occupied(mut count)) if *count.get() > 1 => *count.get_mut() -= 1,
            last => {
                if let Some(Entry::Occupied(count)) = last {
                    count.remove();
                }
                backlog.runs -= 1;
            }
        }
        Some(message)
    }
}

fn index(shelf: Shelf) -> usize {
    match shelf {
        Shelf::Held => 0,
        Shelf::Pinned => 1,
        Shelf::Entrance => 2,
        Shelf::Segment(segment) => 3 + segment,
    }
}

/// One that waits for its key's worker is no reason to keep other keys waiting.
fn wants_worker(shelf: Shelf) -> bool {
    !matches!(shelf, Shelf::Held | Shelf::Pinned)
}
