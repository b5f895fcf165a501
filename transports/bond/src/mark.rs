//! What a bond adds to the end of each head. The start stays as it was, for a channel's `Landing` to read.

use std::net::SocketAddr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// One end's name for a session. It takes a new one whenever it has thrown frames away.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch {
    /// Random, and the same until the node restarts.
    pub life: u64,
    pub count: u64,
}

impl Epoch {
    /// Both ends of a session get the same from their two epochs.
    pub fn tag(self, other: Self) -> u32 {
        [self.life, self.count, other.life, other.count].into_iter().fold(0, u64::wrapping_add)
            as u32
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Mark {
    /// Said on each lane: who sends, its epoch, and the last that it heard of the receiver's.
    Hello { home: SocketAddr, mine: Epoch, yours: Option<Epoch> },
    /// It belongs to the session with this tag.
    In(u32, Note),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Note {
    /// A frame of a node that has no other channel, and so keeps none.
    Plain,
    Numbered {
        flow: u8,
        number: u64,
    },
    /// All the frames of a flow before `next` have come.
    Receipt {
        flow: u8,
        next: u64,
    },
}

impl Mark {
    /// Appends it, and then its length.
    pub fn append_to(&self, head: &mut Vec<u8>) {
        let before = head.len();
        postcard::to_extend(self, head).expect("a mark is plain data");
        head.push((head.len() - before) as u8);
    }

    /// Takes it off again, if there is one.
    pub fn take(head: &mut Bytes) -> Option<Self> {
        let (&len, rest) = head.split_last()?;
        let start = rest.len().checked_sub(len.into())?;
        let mark = postcard::from_bytes(&rest[start..]).ok();
        head.truncate(start);
        mark
    }
}
