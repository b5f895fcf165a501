//! Runs a version's stages on other nodes, and other nodes' stages on this one.
//!
//! The engine of the node that accepted a run still owns it. To that engine the relay is one more
//! pool: it takes a message from the broker, sends it out as an *errand*, and makes a report of the
//! answer. On the node that runs it the errand is a *visit*, which goes straight on to the next
//! stage's node for as long as nothing needs the engine.

mod cargo;
mod deal;
mod direct;
mod errands;
mod group;
mod mail;
mod note;
mod pier;
mod port;
mod via;
mod visits;

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tactus_engine::Engine;
use tactus_model::{Member, Plan, Version};
use tactus_mom::{Admission, Broker, Message, Ticket};
use tactus_pool::{Pools, Turn};
use tactus_shm::Arena;

pub use crate::mail::{Mail, Source};
pub use crate::pier::Pier;
pub use crate::port::Port;
pub use crate::via::{Backend, Held, Readers};

use crate::cargo::Outgoing;
use crate::direct::Direct;
use crate::errands::Out;
use crate::note::{Address, Answer, Note};
use crate::via::Via;
use crate::visits::Visit;

/// Which version, on which node.
pub struct Identity {
    /// The same on every node, and never that of another version.
    pub id: u64,
    plan: Arc<Plan>,
    version: Arc<Version>,
    node: Member,
}

impl Identity {
    /// Of `version`, whose plan is `plan`.
    pub fn new(plan: Arc<Plan>, version: Arc<Version>, node: Member) -> Self {
        let mut hasher = DefaultHasher::new();
        (&plan.name, version.number, version.created).hash(&mut hasher);
        Self { id: hasher.finish(), plan, version, node }
    }

    fn hosts(&self, segment: usize) -> bool {
        self.node.hosts(&self.plan, &self.version, segment)
    }
}

/// How events get from one stage to the next.
enum Way {
    Direct(Direct),
    Via(Via),
}

/// One version's dealings with other nodes. It lives on that version's loop.
pub struct Relay {
    identity: Identity,
    /// By segment.
    hosted: Vec<bool>,
    admission: Admission,
    way: Way,
    frame: Outgoing,
    waker: Waker,

    errands: FxHashMap<Ticket, Out>,
    last_serial: u64,
    next_sweep: Option<Instant>,
    /// The messages that have somewhere to go once their runs have been claimed.
    claiming: Vec<Ticket>,
    /// Those that were lost and are held, oldest first, each with when it is to go again.
    resting: VecDeque<(Instant, Ticket)>,
    /// Those of stored runs that no node can take, for their runs to go back to the store.
    stranded: Vec<(Box<Message>, String)>,
    is_draining: bool,

    /// By their runs' numbers in the engine.
    visits: FxHashMap<u64, Visit>,
    last_visit: Option<Instant>,
    /// By segment, the number of workers that senders last heard of.
    told: Vec<u32>,
}

impl Relay {
    /// One that sends events over a channel.
    pub fn direct(identity: Identity, admission: Admission, port: Rc<Port>) -> Self {
        let way = Way::Direct(Direct::new(port, &identity));
        Self::new(identity, admission, way)
    }

    /// One that sends them through a backend.
    pub fn via(identity: Identity, admission: Admission, backend: Backend) -> Self {
        Self::new(identity, admission, Way::Via(Via::new(backend)))
    }

    fn new(identity: Identity, admission: Admission, way: Way) -> Self {
        let segments = identity.plan.segments.len();
        let (frame, errands, next_sweep, claiming, resting, stranded, visits, last_visit) =
            Default::default();
        Self {
            hosted: (0..segments).map(|segment| identity.hosts(segment)).collect(),
            identity,
            admission,
            way,
            frame,
            waker: Waker::noop().clone(),
            errands,
            last_serial: rand::random(),
            next_sweep,
            claiming,
            resting,
            stranded,
            is_draining: false,
            visits,
            last_visit,
            told: vec![0; segments],
        }
    }

    /// Says whom to wake when there is something to do that no mail brought.
    pub fn set_waker(&mut self, waker: &Waker) {
        self.waker = waker.clone();
    }

    /// Call it before any event comes, and whenever the cluster's members change.
    pub fn set_members(&mut self, members: &[Member], readers: &Readers, broker: &mut Broker) {
        let Identity { plan, version, node, .. } = &self.identity;
        let draining = members.iter().any(|one| one.name == node.name && one.draining);
        self.is_draining = draining;
        match &mut self.way {
            Way::Direct(direct) => {
                direct.set_members(&self.identity, members, draining);
                let is_shared = |segment| self.hosted[segment] && direct.has_others(segment);
                broker.divert_keyed((0..self.hosted.len()).map(is_shared).collect());
            }
            Way::Via(via) => {
                let has_relief =
                    |n| members.iter().any(|one| !one.draining && one.hosts(plan, version, n));
                via.subscribe(readers, |n| self.hosted[n] && !(draining && has_relief(n)));
                broker.divert_all();
            }
        }
    }

    /// Acts on mail, and gives back what may be meant for another install of the same version.
    pub fn receive<C>(
        &mut self,
        mail: Mail,
        (engine, pools): (&mut Engine<C>, &Pools),
        turn: &mut Turn,
    ) -> Option<Mail> {
        let Mail { version, note, cargo, source } = mail;
        if let (&Note::Answer(Answer { errand, load: Some(load), .. }), Way::Direct(direct)) =
            (&note, &mut self.way)
        {
            direct.left(errand, Ok(load), Duration::ZERO, turn.now);
        }
        match note {
            Note::Job(job) => self.welcome(job, cargo, source, (engine, pools), turn),
            Note::Answer(answer) if self.awaits(answer.errand) => {
                self.settle(answer, cargo, turn);
                source.finish();
            }
            note => {
                source.peer().into_iter().for_each(|from| self.hear(&note, from, engine, turn));
                return Some(Mail { version, note, cargo, source });
            }
        }
        None
    }

    /// Acts on a note that has no event with it, if it is about a job of this install.
    fn hear<C>(&mut self, note: &Note, from: SocketAddr, engine: &mut Engine<C>, turn: &mut Turn) {
        let Way::Direct(direct) = &mut self.way else { return };
        match *note {
            Note::Left { errand, ref load, delay } => {
                direct.left(errand, load.clone(), delay, turn.now);
            }
            Note::Resized { segment, load } => direct.resized(from, segment, load, turn.now),
            Note::Moved { errand, to, stage } => self.follow(errand, to, stage, turn),
            Note::Lost(errand) => self.lose_passed_on(errand, turn),
            Note::Cancel(errand) => self.turn_out(errand, engine, turn),
            Note::Job(_) | Note::Answer(_) => {}
        }
    }

    /// Hears that a peer has come up, or gone down with all that it had.
    pub fn set_up(&mut self, peer: SocketAddr, is_up: bool, turn: &mut Turn) {
        let Way::Direct(direct) = &mut self.way else { return };
        direct.set_up(peer, is_up, turn.now);
        if !is_up {
            self.lose_all_at(peer, turn);
        }
    }

    /// Sends what has waited long enough, and asks for the next turn.
    pub fn end_turn(&mut self, pools: &Pools, turn: &mut Turn) {
        self.announce(pools, turn);
        if let Way::Direct(direct) = &mut self.way {
            direct.end_turn(turn);
        }
    }

    /// Whether a frame is likely sooner than the loop could sleep and wake again.
    pub fn expects_frame(&self, now: Instant) -> bool {
        matches!(&self.way, Way::Direct(direct) if direct.expects_frame(self.errands.len(), now))
    }

    /// Whether it has so many events that frames come in batches.
    pub fn is_crowded(&self) -> bool {
        self.errands.len() + self.visits.len() > 1
    }

    /// Whether the turn at `now` has left a frame for the channel's task to send.
    pub fn has_sent(&self, now: Instant) -> bool {
        matches!(&self.way, Way::Direct(direct) if direct.has_sent(now))
    }

    /// Where its events are.
    pub fn arena(&self) -> &Arena {
        self.admission.arena()
    }

    /// When another node last sent it a stage.
    pub fn last_visit(&self) -> Option<Instant> {
        self.last_visit
    }

    /// Whether another node might send it one.
    pub fn is_open_to_visits(&self) -> bool {
        self.hosted.contains(&true) || matches!(&self.way, Way::Direct(direct) if direct.is_broker)
    }

    fn home(&self) -> Address {
        match &self.way {
            Way::Direct(direct) => direct.home(),
            Way::Via(via) => via.home(),
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if let Way::Direct(direct) = &mut self.way {
            direct.send_memos(None, Instant::now());
        }
    }
}
