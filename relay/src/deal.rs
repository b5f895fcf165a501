//! Which of the broker's messages go to other nodes.

use std::time::{Duration, Instant};

use tactus_engine::Engine;
use tactus_model::Cause;
use tactus_mom::{Broker, Message, Ticket};
use tactus_pool::{Pools, Turn, refuse};

use crate::group::Choice;
use crate::note::Address;
use crate::{Relay, Way};

/// How long an event waits for this node's busy workers before it looks for another's.
const PATIENCE: Duration = Duration::from_millis(1);
/// How many runs may be claimed ahead of their sending.
const CLAIMS: usize = 16;
/// How often stored runs look again for a node, while none can take them.
const RETRY: Duration = Duration::from_millis(200);

impl Relay {
    /// Before the pools deal: places the messages that they may not simply take.
    pub fn place(&mut self, retired: bool, pools: &Pools, turn: &mut Turn) {
        self.sweep(turn);
        let claimed = self.claiming.extract_if(.., |ticket| !turn.broker.is_unclaimed(*ticket));
        for ticket in claimed.collect::<Vec<_>>() {
            turn.broker.unpin(ticket).into_iter().for_each(|message| turn.broker.publish(message));
        }
        let mut unplaced = turn.broker.take_diverted();
        unplaced.retain(|&ticket| !self.place_one(ticket, retired, turn));
        turn.broker.keep_diverted(unplaced);
        if self.is_draining {
            self.deal(retired, pools, turn);
        }
    }

    /// After they have: sends out what this node cannot run, or is too busy to.
    pub fn deal(&mut self, retired: bool, pools: &Pools, turn: &mut Turn) {
        let Way::Direct(_) = self.way else { return };
        for segment in 0..self.hosted.len() {
            let stays = self.hosted[segment] && !self.is_draining;
            while let Some(next) = turn.broker.peek(segment)
                && !(self.hosted[segment] && next.placed)
                && (!stays || pools.is_saturated(segment))
                && (!next.unclaimed || self.claiming.len() < CLAIMS)
            {
                let (since, choice) = (next.since, self.choose(next, turn.now));
                if stays && choice != Choice::Here && !turn.has_come(since + PATIENCE) {
                    break;
                }
                match choice {
                    Choice::There(to) => {
                        let Some(message) = turn.broker.take(segment, turn.now) else { break };
                        self.dispatch(message, to, turn);
                        continue;
                    }
                    Choice::Here | Choice::Wait(None) => {}
                    Choice::Wait(Some(until)) => turn.wake_at(until),
                    Choice::Nowhere(why) => self.give_up_all(segment, &why, retired, turn),
                }
                break;
            }
        }
    }

    /// False if it has to wait.
    fn place_one(&mut self, ticket: Ticket, retired: bool, turn: &mut Turn) -> bool {
        let Some(message) = turn.broker.pinned(ticket) else { return true };
        let may_stay = message.stored && !retired && !self.is_draining;
        let must_wait = message.unclaimed && self.claiming.len() >= CLAIMS;
        match self.choose(message, turn.now) {
            Choice::There(_) if must_wait || !turn.broker.may_begin(ticket) => {
                return false;
            }
            Choice::There(to) => {
                turn.broker
                    .unpin(ticket)
                    .into_iter()
                    .for_each(|one| self.dispatch(one, to.clone(), turn));
            }
            Choice::Wait(until) => {
                until.into_iter().for_each(|until| turn.wake_at(until));
                return false;
            }
            Choice::Nowhere(_) if may_stay => {
                turn.wake_at(turn.now + RETRY);
                return false;
            }
            Choice::Nowhere(why) => {
                if let Some(message) = turn.broker.unpin(ticket) {
                    self.give_up(message, &why, turn);
                }
            }
            Choice::Here => {
                if let Some(mut message) = turn.broker.unpin(ticket) {
                    message.placed = true;
                    turn.broker.publish(message);
                }
            }
        }
        true
    }

    fn choose(&mut self, message: &Message, now: Instant) -> Choice<Address> {
        let segment = self.identity.plan.stages[message.course.stage].segment;
        match &mut self.way {
            Way::Via(via) => via.choose(segment, message.fresh, self.errands.len(), now),
            Way::Direct(direct) => {
                direct.choose(segment, message.key, now - message.since, now).map(Address::Peer)
            }
        }
    }

    fn dispatch(&mut self, message: Box<Message>, to: Address, turn: &mut Turn) {
        if message.unclaimed {
            self.claiming.push(message.ticket);
            return turn.broker.reserve(message);
        }
        self.send_out(message, to, turn);
    }

    /// Callers are told at once. Stored runs wait for a node, unless they would keep this one or
    /// their version from going.
    fn give_up_all(&mut self, segment: usize, why: &str, retired: bool, turn: &mut Turn) {
        let take =
            if retired || self.is_draining { Broker::take_awaited } else { Broker::take_called };
        while let Some(message) = take(turn.broker, segment) {
            self.give_up(message, why, turn);
        }
        if turn.broker.backlog(segment) > 0 {
            turn.wake_at(turn.now + RETRY);
        }
    }

    fn give_up(&mut self, message: Box<Message>, why: &str, turn: &mut Turn) {
        if message.repeatable {
            self.stranded.push((message, why.into()));
        } else {
            turn.reports.push(refuse(*message, None, Cause::Unavailable, why));
        }
    }

    /// Ends the stored runs that were given up on, with no result: to drop a caller gives its run
    /// back to the store. Only its own node can do that for a run.
    pub fn give_back<C>(&mut self, engine: &mut Engine<C>, turn: &mut Turn) {
        for (message, why) in self.stranded.drain(..) {
            if engine.give_back(message.ticket.run, turn.broker).is_none() {
                turn.reports.push(refuse(*message, None, Cause::Unavailable, &why));
            }
            turn.wake_at(turn.now);
        }
    }
}
