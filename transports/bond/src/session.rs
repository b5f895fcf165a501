//! All that lasts while one peer is up: its lanes, and the flows on them. It has no clock.
//!
//! The ends greet each other on each lane with their epochs, and a lane is up once the peer has said ours back. An end that
//! was up and has lost every lane, or hears of another epoch, begins again with a new one. One that was not up has thrown
//! nothing away and keeps its own, so two ends never chase each other.

use std::net::SocketAddr;
use std::rc::Rc;

use bytes::Bytes;
use tactus_link::{Arrival, Payload, SMALL_FRAME};

use crate::Routes;
use crate::flow::{Receiver, Sender};
use crate::lanes::{Lanes, Place};
use crate::mark::{Epoch, Mark, Note};

/// After this many frames a receipt waits no longer.
const RECEIPT_EVERY: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Status {
    /// On its first dial. A flow that likes it best waits to see how that ends.
    Opening,
    Up,
    Failed,
    /// It has failed, and is being dialled again.
    Retrying,
}

struct Lane {
    place: Place,
    status: Status,
    /// What the last greeting on it said of the peer's epoch.
    told: Option<Option<Epoch>>,
}

pub struct Session {
    pub routes: Rc<Routes>,
    peer: SocketAddr,
    mine: Epoch,
    theirs: Option<Epoch>,
    /// While it is up.
    tag: Option<u32>,
    /// Whether the user has asked for the peer, and so is owed an answer.
    is_wanted: bool,
    /// By channel.
    lanes: Vec<Option<Lane>>,
    /// By flow.
    senders: Vec<Sender>,
    receivers: Vec<Receiver>,
}

impl Session {
    pub fn begin(peer: SocketAddr, routes: Rc<Routes>, all: &mut Lanes) -> Self {
        let (theirs, tag, is_wanted, senders, receivers) = Default::default();
        let (mine, lanes) = (all.next_epoch(), (0..all.count()).map(|_| None).collect());
        let mut session =
            Self { routes, peer, mine, theirs, tag, is_wanted, lanes, senders, receivers };
        session.reroute(session.routes.clone(), all);
        session
    }

    pub fn is_up(&self) -> bool {
        self.tag.is_some()
    }

    pub fn want(&mut self) {
        self.is_wanted = !self.is_up();
    }

    /// Opens the lanes that `routes` adds or moves. One that is up stays as it is.
    pub fn reroute(&mut self, routes: Rc<Routes>, all: &mut Lanes) {
        for (channel, &address) in routes.addresses.iter().enumerate() {
            let stays =
                |lane: &Lane| lane.status == Status::Up || Some(lane.place.address) == address;
            if !self.lanes[channel].as_ref().is_some_and(stays) {
                self.give_up(channel, all);
                address.into_iter().for_each(|address| self.open(Place { channel, address }, all));
            }
        }
        self.routes = routes;
    }

    fn open(&mut self, place: Place, all: &mut Lanes) {
        let status = if all.dial(place, self.peer) { Status::Opening } else { Status::Failed };
        self.lanes[place.channel] = Some(Lane { place, status, told: None });
    }

    pub fn give_up(&mut self, channel: usize, all: &mut Lanes) {
        self.lanes[channel].take().into_iter().for_each(|lane| all.release(lane.place, self.peer));
        self.unsend(channel);
    }

    /// Notes that what was sent on a channel may be lost.
    fn unsend(&mut self, channel: usize) {
        self.senders.iter_mut().for_each(|sender| _ = sender.lane.take_if(|on| *on == channel));
    }

    pub fn set_linked(&mut self, channel: usize, is_up: bool) {
        if let Some(lane) = self.lanes[channel].as_mut().filter(|_| !is_up) {
            (lane.status, lane.told) = (Status::Failed, None);
            self.unsend(channel);
        }
    }

    pub fn greeted(&mut self, place: Place, theirs: Epoch, yours: Option<Epoch>, all: &mut Lanes) {
        if self.lanes[place.channel].as_ref().is_none_or(|lane| lane.place != place)
            || all.owner(place).is_none()
        {
            self.give_up(place.channel, all);
            self.open(place, all);
        }
        // A slow lane can bring a greeting that a quick one has outdated.
        if self.theirs.is_some_and(|known| known.life == theirs.life && known.count > theirs.count)
        {
            return;
        }
        if self.is_up() && self.theirs != Some(theirs) {
            self.begin_again(all);
        }
        self.theirs = Some(theirs);
        if let Some(lane) = &mut self.lanes[place.channel] {
            lane.status = match lane.status {
                _ if yours == Some(self.mine) => Status::Up,
                Status::Failed if self.tag.is_none() => Status::Opening,
                status => status,
            };
        }
    }

    fn begin_again(&mut self, all: &mut Lanes) {
        all.news.push(Arrival::Down(self.peer));
        (self.mine, self.tag, self.senders, self.receivers) =
            (all.next_epoch(), None, vec![], vec![]);
        for lane in self.lanes.iter_mut().flatten() {
            let is_linked = all.is_linked(lane.place) && all.owner(lane.place) == Some(self.peer);
            (lane.status, lane.told) =
                (if is_linked { Status::Opening } else { Status::Failed }, None);
        }
    }

    /// Acts on whatever has changed, and says whether anything is left of the session.
    pub fn settle(&mut self, all: &mut Lanes) -> bool {
        if self.is_up() && !self.has(Status::Up) {
            self.begin_again(all);
        }
        for lane in self.lanes.iter_mut().flatten().filter(|lane| lane.status != Status::Failed) {
            if all.is_linked(lane.place) && lane.told.replace(self.theirs) != Some(self.theirs) {
                let home = all.channel(0).address();
                let hello = Mark::Hello { home, mine: self.mine, yours: self.theirs };
                all.send(lane.place, &hello, &[], &[]);
            }
        }
        if self.has(Status::Up) {
            if !self.is_up() {
                (self.tag, self.is_wanted) = (self.theirs.map(|it| it.tag(self.mine)), false);
                all.news.push(Arrival::Up(self.peer));
            }
            (0..self.senders.len()).for_each(|flow| self.steer(flow as u8, all));
            all.has_chores |= self.has(Status::Failed);
        } else if !self.has(Status::Opening) {
            all.news.extend(self.is_wanted.then_some(Arrival::Down(self.peer)));
            return false;
        }
        true
    }

    fn has(&self, status: Status) -> bool {
        self.lanes.iter().flatten().any(|lane| lane.status == status)
    }

    pub fn failures(&self) -> impl Iterator<Item = usize> {
        let failed = |lane: &&Lane| matches!(lane.status, Status::Failed | Status::Retrying);
        self.lanes.iter().flatten().filter(failed).map(|lane| lane.place.channel)
    }

    /// A lane that only the peer knew of comes last.
    pub fn best(&self, flow: u8) -> Option<(usize, bool)> {
        let ranked = self.routes.rankings.get(usize::from(flow)).into_iter().flatten().copied();
        let is_usable = |lane: &Lane| matches!(lane.status, Status::Up | Status::Opening);
        (ranked.chain((0..self.lanes.len()).map(|channel| (channel, false))))
            .find(|&(channel, _)| self.lanes[channel].as_ref().is_some_and(is_usable))
    }

    /// Where to send on a channel, and with which tag, if that is up.
    fn outlet(&self, channel: usize) -> Option<(Place, u32)> {
        let lane = self.lanes[channel].as_ref().filter(|lane| lane.status == Status::Up)?;
        Some((lane.place, self.tag?))
    }

    /// Moves a flow to its best lane.
    fn steer(&mut self, flow: u8, all: &mut Lanes) {
        let Some((to, tag)) = self.best(flow).and_then(|best| self.outlet(best.0)) else { return };
        let sender = &mut self.senders[usize::from(flow)];
        if sender.lane.replace(to.channel) != Some(to.channel) {
            for (number, head, parts) in sender.kept() {
                all.send(to, &Mark::In(tag, Note::Numbered { flow, number }), head, parts);
            }
        }
    }

    pub fn send(&mut self, flow: u8, head: &[u8], parts: &[Bytes], all: &mut Lanes) {
        if let Some((to, tag)) = self.outlet(0).filter(|_| all.count() == 1) {
            return all.send(to, &Mark::In(tag, Note::Plain), head, parts);
        }
        let sender = at(&mut self.senders, flow);
        let (number, lane) = (sender.keep(head, parts), sender.lane);
        match lane.and_then(|channel| self.outlet(channel)) {
            Some((to, tag)) => {
                all.send(to, &Mark::In(tag, Note::Numbered { flow, number }), head, parts);
            }
            None => self.steer(flow, all),
        }
    }

    /// Whether a frame is of this session. If so it stands for the greeting, which a large one can overtake.
    pub fn admit(&mut self, channel: usize, tag: u32, all: &mut Lanes) -> bool {
        let is_ours = self.theirs.is_some_and(|theirs| theirs.tag(self.mine) == tag);
        if let Some(lane) =
            self.lanes[channel].as_mut().filter(|it| is_ours && it.status != Status::Up)
        {
            lane.status = Status::Up;
            self.settle(all);
        }
        is_ours
    }

    pub fn receive(
        &mut self,
        channel: usize,
        note: Note,
        frame: (Bytes, Payload),
        all: &mut Lanes,
    ) {
        let (head, payload) = frame;
        match note {
            Note::Plain => {}
            Note::Receipt { flow, next } => return at(&mut self.senders, flow).forget_before(next),
            Note::Numbered { flow, number } => {
                let receiver = at(&mut self.receivers, flow);
                let is_new = receiver.is_new(number, channel);
                if receiver.owed.0 >= RECEIPT_EVERY || payload.len() > SMALL_FRAME {
                    self.send_receipts(all);
                } else {
                    all.has_chores = true;
                }
                if !is_new {
                    return;
                }
            }
        }
        all.news.push(Arrival::Frame { from: self.peer, head, payload });
    }

    /// One that is lost with its lane is asked for again by the frames that are then repeated.
    fn send_receipts(&mut self, all: &mut Lanes) {
        for flow in 0..self.receivers.len() {
            let Receiver { next, owed, .. } = &mut self.receivers[flow];
            let (next, (count, channel)) = (*next, std::mem::take(owed));
            if let Some((to, tag)) = self.outlet(channel).filter(|_| count > 0) {
                all.send(to, &Mark::In(tag, Note::Receipt { flow: flow as u8, next }), &[], &[]);
            }
        }
    }

    pub fn do_chores(&mut self, all: &mut Lanes) {
        if !self.is_up() {
            return;
        }
        self.send_receipts(all);
        for lane in self.lanes.iter_mut().flatten().filter(|lane| lane.status == Status::Failed) {
            if all.dial(lane.place, self.peer) {
                lane.status = Status::Retrying;
            }
        }
        self.settle(all);
    }
}

fn at<T: Default>(by_flow: &mut Vec<T>, flow: u8) -> &mut T {
    by_flow.resize_with(by_flow.len().max(usize::from(flow) + 1), T::default);
    &mut by_flow[usize::from(flow)]
}
