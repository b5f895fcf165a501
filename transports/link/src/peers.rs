//! Which connection carries a peer's frames, and when the peer is up or down.
//!
//! Two nodes that dial each other at once have two connections, and so does a node whose peer has restarted. To tell these
//! apart, a node gives a new *session* number to a peer that it had no connection with, and greets it with that on each one.
//! The end with the higher number chooses a connection, and says so with an empty frame. Frames go on that one alone, so
//! each `Up` and its `Down` are the life of one connection, and no frame is ever sent on a second.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use quinn_proto::ConnectionHandle;
use rustc_hash::FxHashMap;

use crate::connection::{News, Stage};
use crate::frame::Outbox;
use crate::switchboard::Switchboard;
use crate::{Arrival, ClusterKey};

/// Dials that one call begins, as each makes a key pair.
const DIALS: usize = 4;

struct Peer {
    session: u64,
    /// The connection, and the peer's session.
    chosen: Option<(ConnectionHandle, u64)>,
    /// Frames for when one is chosen. It is there if the user has asked for this peer, and so is owed an answer.
    waiting: Option<Outbox>,
}

pub struct Peers {
    pub board: Switchboard,
    peers: FxHashMap<SocketAddr, Peer>,
    to_dial: VecDeque<SocketAddr>,
    last_session: u64,
}

impl Peers {
    pub fn new(address: SocketAddr, key: &ClusterKey, now: Instant) -> io::Result<Self> {
        let mut random = [0; 8];
        aws_lc_rs::rand::fill(&mut random).map_err(io::Error::other)?;
        Ok(Self {
            board: Switchboard::new(address, key, now)?,
            peers: FxHashMap::default(),
            to_dial: VecDeque::new(),
            last_session: u64::from_le_bytes(random),
        })
    }

    fn peer(&mut self, address: SocketAddr) -> &mut Peer {
        self.peers.entry(address).or_insert_with(|| {
            self.last_session = self.last_session.wrapping_add(1);
            Peer { session: self.last_session, chosen: None, waiting: None }
        })
    }

    /// Where frames for a peer go. One that has no connection will be dialled.
    pub fn outbox(&mut self, address: SocketAddr) -> &mut Outbox {
        match self.peers.get(&address).map(|peer| peer.chosen) {
            Some(Some((handle, _))) => {
                return &mut self.board.touch(handle).expect("a chosen connection exists").outbox;
            }
            Some(None) => {}
            None => self.to_dial.push_back(address),
        }
        self.peer(address).waiting.get_or_insert_default()
    }

    pub fn has_dials(&self) -> bool {
        !self.to_dial.is_empty()
    }

    /// Begins some of the dials that were asked for.
    pub fn dial(&mut self, now: Instant, arrivals: &mut Vec<Arrival>) {
        for _ in 0..DIALS {
            let Some(address) = self.to_dial.pop_front() else { return };
            let needed = self.peers.contains_key(&address) && self.board.with(address).is_empty();
            if needed && !self.board.dial(now, address) {
                self.forget_if_unconnected(address, arrivals);
            }
        }
    }

    /// Acts on all that has happened to the connections.
    pub fn settle(&mut self, now: Instant, arrivals: &mut Vec<Arrival>) {
        while let Some((handle, from, stage, news)) = self.board.news() {
            match (news, stage) {
                (News::Frame(head, payload), Stage::Chosen(_)) => {
                    arrivals.push(Arrival::Frame { from, head, payload });
                }
                (News::Authentic, _) => {
                    let session = self.peer(from).session;
                    self.advance(handle, Stage::Opening, Some(&session.to_be_bytes()));
                }
                (News::Frame(head, _), Stage::Opening) if let Ok(theirs) = head[..].try_into() => {
                    let (theirs, peer) = (u64::from_be_bytes(theirs), self.peer(from));
                    if peer.chosen.is_some_and(|(_, session)| session == theirs) {
                        self.board.hang_up(now, handle);
                    } else if peer.session > theirs {
                        self.advance(handle, Stage::Chosen(theirs), Some(&[]));
                        self.choose(now, from, handle, theirs, arrivals);
                    } else {
                        self.advance(handle, Stage::Offered(theirs), None);
                    }
                }
                (News::Frame(..), Stage::Offered(theirs)) => {
                    self.advance(handle, Stage::Chosen(theirs), None);
                    self.choose(now, from, handle, theirs, arrivals);
                }
                (_, Stage::Stranger) => self.board.hang_up(now, handle),
                (News::Lost | News::Frame(..), _) => {
                    self.board.hang_up(now, handle);
                    if self.peer(from).chosen.take_if(|(chosen, _)| *chosen == handle).is_some() {
                        arrivals.push(Arrival::Down(from));
                    }
                    self.forget_if_unconnected(from, arrivals);
                }
            }
        }
    }

    /// Moves a connection to a stage, with a word to the other end.
    fn advance(&mut self, handle: ConnectionHandle, stage: Stage, word: Option<&[u8]>) {
        let Some(connection) = self.board.touch(handle) else { return };
        connection.stage = stage;
        if let Some(word) = word {
            connection.outbox.push(word, &[]);
        }
    }

    fn choose(
        &mut self,
        now: Instant,
        address: SocketAddr,
        handle: ConnectionHandle,
        theirs: u64,
        arrivals: &mut Vec<Arrival>,
    ) {
        let peer = self.peer(address);
        if peer.chosen.replace((handle, theirs)).is_some() {
            arrivals.push(Arrival::Down(address));
        }
        arrivals.push(Arrival::Up(address));
        if let Some(waiting) = peer.waiting.take() {
            self.outbox(address).append(waiting);
        }
        for other in self.board.with(address).into_iter().filter(|&other| other != handle) {
            self.board.hang_up(now, other);
        }
    }

    fn forget_if_unconnected(&mut self, address: SocketAddr, arrivals: &mut Vec<Arrival>) {
        if self.board.with(address).is_empty()
            && self.peers.remove(&address).is_some_and(|peer| peer.waiting.is_some())
        {
            arrivals.push(Arrival::Down(address));
        }
    }
}
