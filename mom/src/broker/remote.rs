//! What the relay needs of the broker, to run messages on other nodes.

use std::time::Duration;

use tactus_model::StageId;

use super::{Broker, Milestone, shelves_of};
use crate::message::{Message, Ticket};
use crate::shelves::Shelf;

/// The messages that no pool may take until the relay has said where they run. They are pinned.
#[derive(Debug, Default)]
pub(super) struct Diversion {
    all: bool,
    /// By segment, whether those with a key are.
    keyed: Vec<bool>,
    tickets: Vec<Ticket>,
}

impl Diversion {
    /// Lists `message`, if it is one of them.
    pub fn takes(&mut self, message: &Message, segment: usize) -> bool {
        let is_keyed = message.key.is_some() && self.keyed.get(segment) == Some(&true);
        let takes = !message.placed && (self.all || is_keyed);
        self.tickets.extend(takes.then_some(message.ticket));
        takes
    }
}

impl Broker {
    /// From now on, diverts every message that is not yet placed.
    pub fn divert_all(&mut self) {
        self.diversion.all = true;
    }

    /// From now on, diverts those that have a key and are for one of these segments.
    pub fn divert_keyed(&mut self, segments: Vec<bool>) {
        self.diversion.keyed = segments;
    }

    /// The messages that were diverted, oldest first. Some may since have been withdrawn.
    pub fn take_diverted(&mut self) -> Vec<Ticket> {
        std::mem::take(&mut self.diversion.tickets)
    }

    /// Puts back those that are still to be placed.
    pub fn keep_diverted(&mut self, mut tickets: Vec<Ticket>) {
        tickets.append(&mut self.diversion.tickets);
        self.diversion.tickets = tickets;
    }

    /// A message that was diverted or pinned, if it is still there.
    pub fn pinned(&self, ticket: Ticket) -> Option<&Message> {
        self.shelves.topic(Shelf::Pinned).get(ticket)
    }

    /// The message that [`take`](Self::take) would look at.
    pub fn peek(&self, segment: usize) -> Option<&Message> {
        let mut topics = shelves_of(segment).map(|shelf| self.shelves.topic(shelf));
        topics.find_map(|topic| topic.get(topic.next()?))
    }

    /// Removes a message for `segment` whose caller is waiting, whatever the limits.
    pub fn take_called(&mut self, segment: usize) -> Option<Box<Message>> {
        let called = |shelf| Some((shelf, self.shelves.topic(shelf).awaited().next()?.ticket));
        let (shelf, ticket) = shelves_of(segment).find_map(called)?;
        self.shelves.remove(shelf, ticket)
    }

    /// Whether the queue has room for another node's event for `stage`.
    pub fn has_room(&self, stage: StageId, bytes: usize) -> bool {
        self.check_room(self.shelves.lane(stage), bytes).is_ok()
    }

    /// Notes that another node now has `message`.
    pub fn send_away(&mut self, message: &Message) {
        self.news.extend(message.stored.then_some((message.ticket.run, Milestone::Away)));
    }

    /// Takes back a message, and holds it until it is [released](Self::release).
    pub fn hold_back(&mut self, message: Box<Message>) {
        self.note_recall(&message);
        self.hold(message);
    }

    /// Notes that it has it no more. Report on it, or take it back.
    pub fn come_back(&mut self, message: &Message, worked: Duration) {
        self.news.extend(message.stored.then_some((message.ticket.run, Milestone::Back(worked))));
    }
}
