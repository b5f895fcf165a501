//! The usual way between nodes: straight over a channel, to a member of the segment's group.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tactus_model::{Member, Requirement, Role, StageId, Wish};
use tactus_mom::Key;
use tactus_pool::Turn;

use crate::Identity;
use crate::cargo::Outgoing;
use crate::group::{Candidate, Choice, Group};
use crate::note::{Address, Errand, Load, Note, Refusal};
use crate::port::{Port, Reach};

/// How long a note that no event waits for is kept for a packet that goes anyway, and how many are.
const MEMOS: (Duration, usize) = (Duration::from_millis(1), 64);
/// How long the loop stays awake for the answer to a quick job, or for the next of a brisk series.
const LINGER: Duration = Duration::from_micros(300);

pub(crate) struct Direct {
    port: Rc<Port>,
    version: u64,
    wish: Wish,
    /// Whether a member is of no use while its channel falls short of that.
    is_exacting: bool,
    /// By segment.
    groups: Vec<Group>,
    /// Whether this node chooses invokers.
    pub is_broker: bool,
    /// The jobs that have not yet left the node that they were sent to.
    loans: FxHashMap<Errand, Loan>,
    /// Oldest first, each with when it was written.
    memos: Vec<(SocketAddr, Instant, Note)>,
    /// When a quick job was last sent out, and when anything was.
    lent: Option<Instant>,
    sent: Option<Instant>,
    /// Whether the last job came soon after that, and alone.
    is_brisk: bool,
    frame: Outgoing,
}

struct Loan {
    to: SocketAddr,
    segment: usize,
    sent: Instant,
    /// If the job was passed on.
    origin: Option<SocketAddr>,
}

impl Direct {
    pub fn new(port: Rc<Port>, identity: &Identity) -> Self {
        let groups = identity.plan.segments.iter().map(|_| Group::default()).collect();
        let (is_broker, loans, memos, lent, sent, is_brisk, frame) = Default::default();
        Self {
            port,
            version: identity.id,
            wish: identity.plan.channel,
            is_exacting: identity.plan.require.contains(&Requirement::Channel),
            groups,
            is_broker,
            loans,
            memos,
            lent,
            sent,
            is_brisk,
            frame,
        }
    }

    pub fn home(&self) -> Address {
        Address::Peer(self.port.bond().address())
    }

    /// Works out each segment's group. What is known of a node that stays in one is kept.
    pub fn set_members(&mut self, identity: &Identity, members: &[Member], draining: bool) {
        let Identity { plan, version, node: me, .. } = identity;
        let has = |member: &Member, role| member.roles.contains(&role);

        let address = |member: &Member| member.address(&plan.class.value);
        let others = members.iter().filter(|member| member.name != me.name);
        let others: Vec<_> = others.filter_map(|other| Some((other, address(other)?))).collect();
        self.is_broker = has(me, Role::Mom);
        for (segment, group) in self.groups.iter_mut().enumerate() {
            let hosts = |member: &Member| member.hosts(plan, version, segment);
            let is_candidate = |other: &Member| match self.is_broker {
                true => hosts(other),
                false => has(other, Role::Mom) && (draining || !hosts(me)),
            };
            let mut candidate = |&(other, address): &(&Member, _)| {
                let known = group.find(address).filter(|known| known.name == other.name).cloned();
                let mut candidate = known.unwrap_or(Candidate::new(other.name.clone(), address));
                (candidate.draining, candidate.reach) = (other.draining, self.port.reach(address));
                candidate
            };
            let listed = others.iter().filter(|(other, _)| is_candidate(other));
            *group = Group {
                others: listed.map(&mut candidate).collect(),
                own: hosts(me).then(|| (me.name.clone(), draining)),
                senders: members.iter().filter(|member| has(member, Role::Mom)).count().max(1),
            };
            // Where events will have to cross, the link is made before the first, from either end.
            let is_needed =
                |other: &Member| hosts(other) != hosts(me) || !has(other, Role::Invoker);
            for (_, address) in others.iter().filter(|(other, _)| is_needed(other)) {
                self.port.dial(*address);
            }
        }
    }

    /// Whether another node could take a segment's events.
    pub fn has_others(&self, segment: usize) -> bool {
        !self.groups[segment].others.is_empty()
    }

    pub fn is_candidate(&self, segment: usize, address: &Address) -> bool {
        let mut others = self.groups[segment].others.iter();
        others.any(|other| Address::Peer(other.address) == *address && !other.draining)
    }

    pub fn name(&self, address: SocketAddr) -> String {
        let mut all = self.groups.iter().flat_map(|group| &group.others);
        all.find(|one| one.address == address).map_or(address.to_string(), |one| one.name.clone())
    }

    pub fn load(&self, segment: usize) -> Load {
        self.groups[segment].load()
    }

    pub fn choose(
        &mut self,
        segment: usize,
        key: Option<Key>,
        waited: Duration,
        now: Instant,
    ) -> Choice<SocketAddr> {
        let group = &mut self.groups[segment];
        for other in group.others.iter_mut().filter(|other| other.reach == Reach::Unknown) {
            other.reach = self.port.dial(other.address);
        }
        for other in group.others.iter_mut().filter(|_| self.is_exacting) {
            let lane = self.port.bond().lane(other.address, self.wish.index());
            other.falls_short = lane.is_some_and(|(_, suits)| !suits);
        }
        key.map_or_else(|| group.best(waited, now), |key| group.owner(key, now))
    }

    /// Notes that a job is about to go to a member. If it has another `origin`, that is told.
    pub fn lend(
        &mut self,
        errand: Errand,
        (to, origin): (SocketAddr, Option<SocketAddr>),
        (segment, stage): (usize, StageId),
        now: Instant,
    ) {
        if let Some(member) = self.groups[segment].find(to) {
            member.outstanding += 1;
            self.lent = member.is_quick().then_some(now).or(self.lent);
        }
        self.loans.insert(errand, Loan { to, segment, sent: now, origin });
        self.memos.extend(origin.map(|origin| (origin, now, Note::Moved { errand, to, stage })));
    }

    /// Hears that a job has left the member that it was lent to.
    pub fn left(
        &mut self,
        errand: Errand,
        load: Result<Load, Refusal>,
        delay: Duration,
        now: Instant,
    ) {
        let Some(Loan { to, segment, sent, .. }) = self.loans.remove(&errand) else { return };
        if let Some(member) = self.groups[segment].find(to) {
            member.outstanding = member.outstanding.saturating_sub(1);
            member.hear(load, Some((now - sent).saturating_sub(delay)), now);
        }
    }

    pub fn resized(&mut self, from: SocketAddr, segment: usize, load: Load, now: Instant) {
        let member = self.groups.get_mut(segment).and_then(|group| group.find(from));
        member.into_iter().for_each(|member| member.hear(Ok(load), None, now));
    }

    /// Whether `peer` is known to be down. If it is not yet known, it will be.
    pub fn watch(&self, peer: SocketAddr) -> bool {
        self.port.dial(peer) == Reach::Down
    }

    pub fn set_up(&mut self, peer: SocketAddr, is_up: bool, now: Instant) {
        for member in self.groups.iter_mut().filter_map(|group| group.find(peer)) {
            if !is_up {
                let (name, draining) = (member.name.clone(), member.draining);
                *member = Candidate::new(name, peer);
                member.draining = draining;
            }
            member.reach = self.port.reach(peer);
        }
        let lost = self.loans.extract_if(|_, loan| !is_up && loan.to == peer);
        let tell = |(errand, loan): (_, Loan)| Some((loan.origin?, now, Note::Lost(errand)));
        self.memos.extend(lost.filter_map(tell));
    }

    /// Notes that a job has come, and whether it `is_alone` here.
    pub fn time_job(&mut self, is_alone: bool, now: Instant) {
        self.is_brisk = is_alone && is_recent(self.sent, now);
    }

    /// With many `errands` out, a wake-up serves a batch, and others can use the core meanwhile.
    pub fn expects_frame(&self, errands: usize, now: Instant) -> bool {
        errands == 1 && is_recent(self.lent, now) || self.is_brisk && is_recent(self.sent, now)
    }

    pub fn has_sent(&self, now: Instant) -> bool {
        self.sent == Some(now)
    }

    /// Sends a note with the next frame to that peer, or else in a moment.
    pub fn memo(&mut self, to: SocketAddr, note: Note, now: Instant) {
        self.memos.push((to, now, note));
    }

    pub fn send(&mut self, to: SocketAddr, frame: &mut Outgoing, now: Instant) {
        // First, so that a node hears why its job was declined before it deals that again.
        self.send_memos(Some(to), now);
        self.sent = Some(now);
        self.port.send(to, self.wish, frame);
    }

    pub fn end_turn(&mut self, turn: &mut Turn) {
        let Some(&(_, written, _)) = self.memos.first() else { return };
        if self.memos.len() >= MEMOS.1 || turn.has_come(written + MEMOS.0) {
            self.send_memos(None, turn.now);
        }
    }

    /// Those for one peer, or all.
    pub fn send_memos(&mut self, only: Option<SocketAddr>, now: Instant) {
        for (to, written, mut note) in
            self.memos.extract_if(.., |(to, ..)| only.is_none_or(|only| only == *to))
        {
            if let Note::Left { delay, .. } = &mut note {
                *delay = now - written;
            }
            self.port.send(to, self.wish, self.frame.begin(self.version, &note));
        }
    }
}

fn is_recent(time: Option<Instant>, now: Instant) -> bool {
    time.is_some_and(|time| now < time + LINGER)
}
