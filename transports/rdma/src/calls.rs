//! Making and ending connections, and which of them carries a peer's frames.
//!
//! If two ends dial each other at once, the dial of the lower address stands. A peer that dials while it is up has restarted,
//! and its new connection takes over once it has shown its proof.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tactus_abi::{Error, Node, Request};

use crate::admission::Secret;
use crate::conversation::Conversation;
use crate::line::{DEPTH, Line, SEAT};
use crate::record::Kind;
use crate::verbs::{Completion, Connection, Event, Greeting, Id, Memory, Port};

/// Connections at once, unless `peers` says otherwise.
const PEERS: usize = 32;
/// How long an end that closes waits for its last messages to get there.
const LAST_WORDS: Duration = Duration::from_millis(150);

#[derive(PartialEq)]
pub enum Stage {
    /// With our knock.
    Dialling(Greeting),
    /// With theirs, and our answer.
    Answered(Greeting, Greeting),
    Up,
}

pub struct Call {
    pub line: Line,
    pub peer: SocketAddr,
    pub stage: Stage,
    /// Beats since it was last heard.
    pub silent: u32,
}

pub struct Calls {
    pub all: Vec<Call>,
    /// For each peer that is up, or that the node has asked for.
    pub conversations: FxHashMap<SocketAddr, Conversation>,
    pub port: Rc<Port>,
    pub address: SocketAddr,
    pub secret: Secret,
    pub tos: u8,
    memory: Rc<Memory>,
    seats: usize,
    last_serial: u64,
}

impl Calls {
    pub fn open(request: &Request) -> Result<Self, Error> {
        // One more, for a peer that restarts while all are taken.
        let seats = request.get("peers")?.unwrap_or(PEERS) + 1;
        // Twice, as a line that has ended may leave completions behind.
        let port = Port::open(request.address, 2 * seats * DEPTH).map_err(|error| {
            format!("no RDMA device takes this address: {error}; `rdma link` lists them")
        })?;
        let memory = Memory::new(&port, seats * SEAT).map_err(|error| {
            let mebibytes = (seats * SEAT).div_ceil(1 << 20);
            format!("cannot pin {mebibytes} MiB: {error}; raise `ulimit -l`, or lower `peers`")
        })?;
        let (address, secret) =
            (SocketAddr::new(request.address.ip(), port.number), Secret::new(&request.secret));
        let (all, conversations, tos, last_serial) = Default::default();
        Ok(Self { all, conversations, port, address, secret, tos, memory, seats, last_serial })
    }

    /// Returns the call's place, unless no seat is free.
    fn add(&mut self, connection: Connection, peer: SocketAddr, stage: Stage) -> Option<usize> {
        let seat =
            (0..self.seats).find(|&seat| self.all.iter().all(|call| call.line.seat != seat))?;
        self.last_serial += 1;
        let line = Line::new(connection, self.last_serial, seat, self.memory.clone());
        self.all.push(Call { line, peer, stage, silent: 0 });
        Some(self.all.len() - 1)
    }

    fn find(&self, id: Id) -> Option<usize> {
        self.all.iter().position(|call| call.line.connection.id == id)
    }

    /// Dials a peer that the node has asked for, unless it has a call.
    pub fn dial(&mut self, peer: SocketAddr, node: &mut Node) {
        if self.conversations.contains_key(&peer) && self.all.iter().all(|call| call.peer != peer) {
            let knock = Stage::Dialling(self.secret.greeting(self.address.port(), None));
            let dialled =
                self.port.dial(self.address, peer, self.tos).filter(|_| peer != self.address);
            if dialled.and_then(|connection| self.add(connection, peer, knock)).is_none() {
                self.lose(peer, node);
            }
        }
    }

    pub fn take(&mut self, event: Event, node: &mut Node) {
        let (index, is_well) = match event {
            Event::Requested(connection, from, knock) => {
                let Some(index) = self.answer(connection, from, knock, node) else { return };
                (index, self.greet(index))
            }
            Event::Routed(id) if let Some(index) = self.find(id) => (index, self.greet(index)),
            Event::Established(id, answer) if let Some(index) = self.find(id) => {
                let Stage::Dialling(knock) = self.all[index].stage else { return };
                if self.prove(index, &knock, &answer) {
                    return self.bring_up(index, node);
                }
                (index, false)
            }
            Event::Ended(id) if let Some(index) = self.find(id) => (index, false),
            _ => return,
        };
        if !is_well {
            self.hang_up(index, node);
        }
    }

    fn answer(
        &mut self,
        connection: Connection,
        from: SocketAddr,
        knock: Greeting,
        node: &mut Node,
    ) -> Option<usize> {
        let peer = SocketAddr::new(from.ip(), self.secret.check(&knock, None)?);
        let ours = self
            .all
            .iter()
            .position(|call| call.peer == peer && matches!(call.stage, Stage::Dialling(_)));
        if ours.is_some() && self.address < peer {
            return None;
        }
        ours.map(|index| self.all.swap_remove(index));
        let answer = self.secret.greeting(self.address.port(), Some(&knock));
        let added = self.add(connection, peer, Stage::Answered(knock, answer));
        if added.is_none() && self.all.iter().all(|call| call.peer != peer) {
            self.lose(peer, node);
        }
        added
    }

    fn greet(&mut self, index: usize) -> bool {
        let Call { line, stage, .. } = &mut self.all[index];
        let (greeting, is_answer) = match stage {
            Stage::Dialling(knock) => (knock, false),
            Stage::Answered(_, answer) => (answer, true),
            Stage::Up => return false,
        };
        line.equip().and_then(|()| line.connection.greet(greeting, is_answer)).is_ok()
    }

    fn prove(&mut self, index: usize, knock: &Greeting, answer: &Greeting) -> bool {
        let mut first = Conversation::default();
        first.say(Kind::Proof, &self.secret.proof(knock, answer), |_| {});
        self.secret.check(answer, Some(knock)).is_some()
            && self.all[index].line.send(&mut first).is_ok()
    }

    /// Makes a call the peer's only one. The places of all calls may change.
    pub fn bring_up(&mut self, index: usize, node: &mut Node) {
        let mut call = self.all.swap_remove(index);
        let others = self.all.extract_if(.., |other| other.peer == call.peer);
        if others.filter(|other| other.stage == Stage::Up).count() > 0 {
            self.lose(call.peer, node);
        }
        (call.stage, call.silent) = (Stage::Up, 0);
        self.conversations.entry(call.peer).or_default();
        node.change(call.peer, true);
        self.all.push(call);
    }

    /// The last call takes its place.
    pub fn hang_up(&mut self, index: usize, node: &mut Node) {
        let Call { line, peer, stage, .. } = self.all.swap_remove(index);
        drop(line);
        if stage == Stage::Up || self.all.iter().all(|call| call.peer != peer) {
            self.lose(peer, node);
        }
    }

    fn lose(&mut self, peer: SocketAddr, node: &mut Node) {
        if let Some(conversation) = self.conversations.remove(&peer) {
            conversation.abandon(node);
            node.change(peer, false);
        }
    }
}

impl Drop for Calls {
    /// Ending a connection throws away what the device has yet to send.
    fn drop(&mut self) {
        let began = Instant::now();
        while self.all.iter().any(|call| !call.line.is_delivered()) && began.elapsed() < LAST_WORDS
        {
            for done in self.port.poll(&mut [Completion::default(); DEPTH]) {
                let serial = Line::serial_of(done.tag);
                let call = self.all.iter_mut().find(|call| call.line.serial == serial);
                call.and_then(|call| call.line.complete(done.tag, 0, |_| None));
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}
