//! One segment's queue, and what it has learnt of how fast it drains.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tactus_model::Order;

use crate::message::{Message, Ticket};

/// A pace is trusted once this many events have left a standing queue, and follows the last few
/// hundred.
const PACE_SAMPLES: std::ops::Range<u32> = 8..256;

#[derive(Debug)]
pub(crate) struct Topic {
    order: Order,
    /// Boxed, as a message is large, and moves several times on its way to a worker.
    messages: BTreeMap<Ticket, Box<Message>>,
    /// Only under [`Order::Deadline`].
    by_due: BTreeSet<(Instant, Ticket)>,
    /// While a queue stands: since when it is counted, and how many have left it.
    pace: Option<(Instant, u32)>,
    /// The time that a worker has a message: its moving mean and mean deviation.
    service: Option<(Duration, Duration)>,
}

impl Topic {
    pub fn new(order: Order) -> Self {
        Self {
            order,
            messages: BTreeMap::new(),
            by_due: BTreeSet::new(),
            pace: None,
            service: None,
        }
    }

    pub fn insert(&mut self, message: Box<Message>) {
        if self.order == Order::Deadline {
            self.by_due.insert((message.due, message.ticket));
        }
        self.messages.insert(message.ticket, message);
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<Box<Message>> {
        let message = self.messages.remove(&ticket)?;
        self.by_due.remove(&(message.due, ticket));
        self.pace = self.pace.filter(|_| !self.messages.is_empty());
        Some(message)
    }

    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn oldest(&self) -> Option<&Message> {
        self.messages.values().next().map(Box::as_ref)
    }

    pub fn get(&self, ticket: Ticket) -> Option<&Message> {
        self.messages.get(&ticket).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, ticket: Ticket) -> Option<&mut Message> {
        self.messages.get_mut(&ticket).map(Box::as_mut)
    }

    /// The messages that a caller waits for, oldest first.
    pub fn awaited(&self) -> impl Iterator<Item = &Message> {
        self.messages.values().map(Box::as_ref).filter(|message| !message.stored)
    }

    /// The message whose turn it is.
    pub fn next(&self) -> Option<Ticket> {
        match self.order {
            Order::Fifo => self.messages.keys().next().copied(),
            Order::Lifo => self.messages.keys().next_back().copied(),
            Order::Deadline => self.by_due.first().map(|&(_, ticket)| ticket),
        }
    }

    /// Notes that a worker is about to take a message.
    pub fn count_departure(&mut self, now: Instant) {
        self.pace = Some(match self.pace {
            None => (now, 0),
            Some((since, left)) if left == PACE_SAMPLES.end => {
                (since + (now - since) / 2, left / 2 + 1)
            }
            Some((since, left)) => (since, left + 1),
        });
    }

    /// How long a message that came now would wait, at the pace of the queue that stands.
    pub fn expected_wait(&self, now: Instant) -> Duration {
        let pace = self.pace.filter(|&(_, left)| left >= PACE_SAMPLES.start);
        pace.map_or(Duration::ZERO, |(since, left)| {
            (now - since) / left * self.messages.len() as u32
        })
    }

    pub fn record(&mut self, took: Duration) {
        let (mean, deviation) = self.service.unwrap_or((took, Duration::ZERO));
        self.service = Some(((mean * 7 + took) / 8, (deviation * 7 + mean.abs_diff(took)) / 8));
    }

    /// The time within which a worker is likely to be done with a message, once one has been.
    pub fn service(&self) -> Option<Duration> {
        self.service.map(|(mean, deviation)| mean + deviation.min(mean / 2) * 2)
    }
}
