//! The node as a plugin sees it, and the memory that it lends.

#![expect(unsafe_code, reason = "the node is called through C")]

use std::collections::VecDeque;
use std::net::SocketAddr;

use crate::raw;

/// What an end may call while it is polled.
pub struct Node(pub(crate) *mut raw::Node);

/// Calls one of the node's functions.
macro_rules! call {
    ($node:ident.$function:ident($($argument:expr),*)) => {
        // SAFETY: a `Node` exists only during the call that brought its pointer, and the arguments are borrowed for as long.
        unsafe { ((*$node.0).$function)($node.0, $($argument),*) }
    };
}

impl Node {
    /// Hands it a datagram.
    pub fn datagram(&mut self, from: SocketAddr, bytes: &[u8]) {
        call!(self.datagram(&raw::Datagram { peer: from.into(), bytes: bytes.into() }));
    }

    /// Tells it that a peer is up, or down.
    pub fn change(&mut self, peer: SocketAddr, is_up: bool) {
        call!(self.change(&peer.into(), is_up));
    }

    /// Hands it a small frame.
    pub fn frame(&mut self, from: SocketAddr, head: &[u8], payload: &[u8]) {
        call!(self.frame(&from.into(), head.into(), payload.into(), 0));
    }

    /// Asks where to put a large payload.
    pub fn berth(&mut self, head: &[u8], len: usize) -> Berth {
        Berth { raw: call!(self.berth(head.into(), len)), len }
    }

    /// Hands it a large frame, once the berth is full.
    pub fn land(&mut self, from: SocketAddr, head: &[u8], berth: Berth) {
        let payload = raw::Bytes { start: berth.raw.start, len: berth.len };
        call!(self.frame(&from.into(), head.into(), payload, berth.raw.ticket));
    }

    /// Gives back a berth that will never be full.
    pub fn vacate(&mut self, berth: Berth) {
        call!(self.release(berth.raw.ticket));
    }

    /// Gives back the parts of a frame.
    pub fn release(&mut self, parts: Parts) {
        call!(self.release(parts.ticket));
    }
}

/// The place of a large payload.
pub struct Berth {
    raw: raw::Berth,
    len: usize,
}

impl Berth {
    /// As many as were asked for.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the node keeps them, and reads none, until the ticket is given back, which takes this berth.
        unsafe { std::slice::from_raw_parts_mut(self.raw.start, self.len) }
    }

    /// The number and the memory of the region that it starts, if that is worth registering.
    pub fn region(&self) -> Option<(u64, *mut [u8])> {
        let memory = std::ptr::slice_from_raw_parts_mut(self.raw.start, self.raw.capacity);
        (self.raw.region != 0).then_some((self.raw.region, memory))
    }
}

/// What is left to send of a large payload.
pub struct Parts {
    pub(crate) rest: VecDeque<raw::Bytes>,
    pub(crate) ticket: u64,
}

impl Parts {
    /// How many bytes.
    pub fn remaining(&self) -> usize {
        self.rest.iter().map(|part| part.len).sum()
    }

    /// Moves as many as fit to `space`, and says how many.
    pub fn take(&mut self, space: &mut [u8]) -> usize {
        let mut filled = 0;
        while let Some(part) = self.rest.pop_front_if(|_| filled < space.len()) {
            // SAFETY: the node keeps them until the ticket is given back, which takes these parts.
            let part = unsafe { part.get() };
            let (now, later) = part.split_at(part.len().min(space.len() - filled));
            space[filled..][..now.len()].copy_from_slice(now);
            filled += now.len();
            if !later.is_empty() {
                self.rest.push_front(later.into());
            }
        }
        filled
    }
}
