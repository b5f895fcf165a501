//! Numbering one flow's frames, at both its ends.
//!
//! A sender that changes lane sends all that it has kept again, in order. So on either lane a small frame comes only after
//! each earlier one has, and dropping repeats is all that it takes to keep them in order.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;

#[derive(Default)]
pub struct Sender {
    /// The channel that has been given all that is kept.
    pub lane: Option<usize>,
    /// The number of the first that is kept.
    first: u64,
    kept: VecDeque<(Vec<u8>, Vec<Bytes>)>,
}

impl Sender {
    /// Returns the frame's number.
    pub fn keep(&mut self, head: &[u8], parts: &[Bytes]) -> u64 {
        self.kept.push_back((head.into(), parts.into()));
        self.first + self.kept.len() as u64 - 1
    }

    pub fn kept(&self) -> impl Iterator<Item = (u64, &[u8], &[Bytes])> {
        (self.first..).zip(&self.kept).map(|(number, (head, parts))| (number, &**head, &**parts))
    }

    pub fn forget_before(&mut self, next: u64) {
        while self.first < next && self.kept.pop_front().is_some() {
            self.first += 1;
        }
    }
}

#[derive(Default)]
pub struct Receiver {
    /// All before this have come,
    pub next: u64,
    /// and these, which overtook a large one.
    early: BTreeSet<u64>,
    /// How many have come since the last receipt, and on which channel the last did.
    pub owed: (usize, usize),
}

impl Receiver {
    /// Whether a frame has come for the first time.
    pub fn is_new(&mut self, number: u64, channel: usize) -> bool {
        self.owed = (self.owed.0 + 1, channel);
        if number != self.next {
            return number > self.next && self.early.insert(number);
        }
        self.next += 1;
        while self.early.remove(&self.next) {
            self.next += 1;
        }
        true
    }
}
