//! Topics and their priority queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use tactus_model::{Plan, StageId};

use crate::message::{Message, Ticket};

/// The messages that wait for a worker.
#[derive(Debug)]
pub struct Broker {
    plan: Arc<Plan>,
    /// By segment.
    topics: Vec<BTreeMap<Ticket, Message>>,
}

impl Broker {
    /// With an empty topic for each segment of `plan`.
    pub fn new(plan: Arc<Plan>) -> Self {
        Self { topics: plan.segments.iter().map(|_| BTreeMap::new()).collect(), plan }
    }

    /// Queues a message for its stage's segment. One that a worker gave back regains its place.
    pub fn publish(&mut self, message: Message) {
        self.topics[self.plan.stages[message.stage].segment].insert(message.ticket, message);
    }

    /// The most urgent message for `segment`.
    pub fn peek(&self, segment: usize) -> Option<&Message> {
        self.topics[segment].first_key_value().map(|(_, message)| message)
    }

    /// Removes the most urgent message for `segment`.
    pub fn take(&mut self, segment: usize) -> Option<Message> {
        self.topics[segment].pop_first().map(|(_, message)| message)
    }

    /// Removes a run's message for `stage`, if it is still waiting.
    pub fn withdraw(&mut self, ticket: Ticket, stage: StageId) -> Option<Message> {
        self.topics[self.plan.stages[stage].segment].remove(&ticket)
    }
}
