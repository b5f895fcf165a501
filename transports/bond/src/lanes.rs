//! What all the sessions of a bond share: its channels, and whose each link on them is.

use std::net::SocketAddr;

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use tactus_link::{Arrival, Channel};

use crate::mark::{Epoch, Mark};

/// An address, as one of our channels reaches it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub channel: usize,
    pub address: SocketAddr,
}

/// What has crossed one channel.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    /// The frames that were sent and received.
    pub frames: [u64; 2],
    /// Their bytes.
    pub bytes: [u64; 2],
}

impl Traffic {
    pub(crate) fn count(&mut self, is_received: bool, bytes: usize) {
        self.frames[usize::from(is_received)] += 1;
        self.bytes[usize::from(is_received)] += bytes as u64;
    }
}

pub struct Lanes {
    /// What the bond's user has yet to hear.
    pub news: Vec<Arrival>,
    /// Whether a session owes a receipt, or has a lane to dial again.
    pub has_chores: bool,
    /// By channel.
    pub traffic: Vec<Traffic>,
    channels: Vec<Box<dyn Channel>>,
    /// Those that their channel says are up. A link can outlast the session that dialled it.
    linked: FxHashSet<Place>,
    owners: FxHashMap<Place, SocketAddr>,
    last: Epoch,
    head: Vec<u8>,
}

impl Lanes {
    pub fn new(channels: Vec<Box<dyn Channel>>, last: Epoch) -> Self {
        let (news, has_chores, linked, owners, head) = Default::default();
        Self {
            traffic: vec![Traffic::default(); channels.len()],
            news,
            has_chores,
            channels,
            linked,
            owners,
            last,
            head,
        }
    }

    pub fn count(&self) -> usize {
        self.channels.len()
    }

    pub fn channel(&self, index: usize) -> &dyn Channel {
        &*self.channels[index]
    }

    pub fn next_epoch(&mut self) -> Epoch {
        self.last.count += 1;
        self.last
    }

    pub fn is_linked(&self, place: Place) -> bool {
        self.linked.contains(&place)
    }

    /// Returns the peer that it matters to.
    pub fn set_linked(&mut self, place: Place, is_up: bool) -> Option<SocketAddr> {
        _ = if is_up { self.linked.insert(place) } else { self.linked.remove(&place) };
        self.owner(place)
    }

    pub fn owner(&self, place: Place) -> Option<SocketAddr> {
        self.owners.get(&place).copied()
    }

    /// Makes a place `peer`'s, and dials it. False if it is another's, as an old list of members may say.
    pub fn dial(&mut self, place: Place, peer: SocketAddr) -> bool {
        let is_ours = *self.owners.entry(place).or_insert(peer) == peer;
        if is_ours {
            self.channels[place.channel].connect(place.address);
        }
        is_ours
    }

    pub fn release(&mut self, place: Place, peer: SocketAddr) {
        if self.owner(place) == Some(peer) {
            self.owners.remove(&place);
        }
    }

    pub fn disown(&mut self, peer: SocketAddr) {
        self.owners.retain(|_, owner| *owner != peer);
    }

    pub fn send(&mut self, to: Place, mark: &Mark, head: &[u8], parts: &[Bytes]) {
        self.head.clear();
        self.head.extend_from_slice(head);
        mark.append_to(&mut self.head);
        self.traffic[to.channel]
            .count(false, self.head.len() + parts.iter().map(Bytes::len).sum::<usize>());
        self.channels[to.channel].send(to.address, &self.head, parts);
    }
}
