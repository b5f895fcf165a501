//! One loop's channels, which all its workflows share, and what it knows of each peer.

use std::cell::RefCell;
use std::net::SocketAddr;

use rustc_hash::FxHashMap;
use tactus_bond::Bond;
use tactus_model::Wish;

use crate::cargo::Outgoing;

/// Whether frames get to a peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// Nothing has needed it yet. Links are made on demand, as most pairs of nodes never need one.
    Unknown,
    Dialling,
    Up,
    Down,
}

/// A bond, as relays use it.
pub struct Port {
    bond: Bond,
    peers: RefCell<FxHashMap<SocketAddr, Reach>>,
}

impl Port {
    /// With no peers.
    pub fn new(bond: Bond) -> Self {
        Self { bond, peers: RefCell::default() }
    }

    /// For the task that drives it.
    pub fn bond(&self) -> &Bond {
        &self.bond
    }

    /// Notes that a peer has come up or gone down, and says whether that is news.
    pub fn set_up(&self, peer: SocketAddr, is_up: bool) -> bool {
        let reach = if is_up { Reach::Up } else { Reach::Down };
        self.peers.borrow_mut().insert(peer, reach) != Some(reach)
    }

    /// Dials again the peers that are down, and forgets those that are no longer `members`.
    pub fn redial(&self, is_member: impl Fn(SocketAddr) -> bool) {
        let mut peers = self.peers.borrow_mut();
        peers.retain(|&peer, reach| *reach != Reach::Down || is_member(peer));
        let down = peers.iter().filter(|(_, reach)| **reach == Reach::Down);
        down.for_each(|(&peer, _)| self.bond.connect(peer));
    }

    pub(crate) fn reach(&self, peer: SocketAddr) -> Reach {
        self.peers.borrow().get(&peer).copied().unwrap_or(Reach::Unknown)
    }

    pub(crate) fn dial(&self, peer: SocketAddr) -> Reach {
        *self.peers.borrow_mut().entry(peer).or_insert_with(|| {
            self.bond.connect(peer);
            Reach::Dialling
        })
    }

    pub(crate) fn send(&self, peer: SocketAddr, wish: Wish, frame: &mut Outgoing) {
        self.bond.send(peer, wish.index(), &frame.head, &frame.parts);
        frame.parts.clear();
    }
}
