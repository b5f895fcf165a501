//! The frames to and from one peer, as records. Large ones are offered first, and then go one at a time, in order.

use std::collections::VecDeque;
use std::net::SocketAddr;

use tactus_abi::raw::SMALL_FRAME;
use tactus_abi::{Berth, Node, Parts};

use crate::record::{self, Kind};

/// Large frames that may have been offered and not yet be whole.
const OFFERS: usize = 4;
/// As the link's.
const MAX_PAYLOAD: u64 = 8 << 30;

struct Outgoing {
    head: Vec<u8>,
    parts: Parts,
    /// Once the peer has answered: where the next byte goes and the key, if it can be written there.
    grant: Option<Option<(u64, u32)>>,
}

struct Incoming {
    head: Vec<u8>,
    berth: Berth,
    /// How much has come in pieces, unless the peer writes it.
    filled: Option<usize>,
}

/// What a connection can do next for a large frame.
pub struct Transfer<'a> {
    pub parts: &'a mut Parts,
    pub to: &'a mut (u64, u32),
}

#[derive(Default)]
pub struct Conversation {
    /// Records, of which the first `sent` bytes have gone.
    records: Vec<u8>,
    sent: usize,
    outgoing: VecDeque<Outgoing>,
    offered: usize,
    incoming: VecDeque<Incoming>,
}

impl Conversation {
    pub fn say(&mut self, kind: Kind, first: &[u8], second: impl FnOnce(&mut Vec<u8>)) {
        record::write(&mut self.records, kind, first, second);
    }

    pub fn send_large(&mut self, head: &[u8], parts: Parts) {
        self.outgoing.push_back(Outgoing { head: head.into(), parts, grant: None });
    }

    /// Whether it has something to send that waits for no word from the peer.
    pub fn is_eager(&self) -> bool {
        self.has_records() || self.outgoing.front().is_some_and(|first| first.grant.is_some())
    }

    pub fn has_records(&self) -> bool {
        self.sent < self.records.len()
    }

    /// Moves a message's worth of records to `space`, and says how many bytes.
    pub fn take_records(&mut self, space: &mut [u8]) -> usize {
        let len = record::fitting(&self.records[self.sent..]);
        space[..len].copy_from_slice(&self.records[self.sent..][..len]);
        self.sent += len;
        if self.sent > self.records.len() / 2 {
            self.records.drain(..std::mem::take(&mut self.sent));
        }
        len
    }

    /// Takes the large frames as far as records can. It returns the payload to write, if that is what is next.
    pub fn advance(&mut self, node: &mut Node) -> Option<Transfer<'_>> {
        let is_done = |first: &mut Outgoing| first.grant.is_some() && first.parts.remaining() == 0;
        if let Some(done) = self.outgoing.pop_front_if(is_done) {
            self.offered -= 1;
            self.say(Kind::Done, &[], |_| {});
            node.release(done.parts);
        }
        while let Some(next) = self.outgoing.get(self.offered).filter(|_| self.offered < OFFERS) {
            let len = (next.parts.remaining() as u64).to_be_bytes();
            record::write(&mut self.records, Kind::Offer, &next.head, |out| out.extend(len));
            self.offered += 1;
        }
        let is_idle = !self.has_records();
        let Outgoing { parts, grant, .. } = self.outgoing.front_mut()?;
        match grant.as_mut()? {
            Some(to) => return Some(Transfer { parts, to }),
            // One piece at a time, so that small frames overtake the rest.
            None if is_idle => record::write(&mut self.records, Kind::Piece, &[], |out| {
                let start = out.len();
                out.resize(start + parts.remaining().min(SMALL_FRAME), 0);
                parts.take(&mut out[start..]);
            }),
            None => {}
        }
        None
    }

    /// Acts on a record, unless it breaks the protocol. `expose` gives the key by which the peer may write to a berth.
    pub fn hear(
        &mut self,
        (kind, first, second): (Kind, &[u8], &[u8]),
        from: SocketAddr,
        node: &mut Node,
        expose: impl FnOnce(&Berth) -> Option<u32>,
    ) -> Option<()> {
        match kind {
            Kind::Proof => return None,
            Kind::Frame => node.frame(from, first, second),
            Kind::Offer => {
                let len = u64::from_be_bytes(second.try_into().ok()?);
                (len <= MAX_PAYLOAD && self.incoming.len() < OFFERS).then_some(())?;
                let mut berth = node.berth(first, len.try_into().ok()?);
                let (key, address) = (expose(&berth), berth.bytes().as_ptr().addr() as u64);
                self.say(Kind::Grant, &address.to_be_bytes(), |out| {
                    out.extend(key.iter().flat_map(|key| key.to_be_bytes()));
                });
                self.incoming.push_back(Incoming {
                    head: first.into(),
                    berth,
                    filled: key.is_none().then_some(0),
                });
            }
            Kind::Grant => {
                let (address, key) =
                    (u64::from_be_bytes(first.try_into().ok()?), second.try_into().ok());
                let waiting =
                    self.outgoing.iter_mut().take(self.offered).find(|one| one.grant.is_none())?;
                waiting.grant = Some(key.map(|key| (address, u32::from_be_bytes(key))));
            }
            Kind::Piece => {
                let Incoming { berth, filled: Some(filled), .. } = self.incoming.front_mut()?
                else {
                    return None;
                };
                berth.bytes().get_mut(*filled..*filled + second.len())?.copy_from_slice(second);
                *filled += second.len();
            }
            Kind::Done => {
                let is_whole = |one: &mut Incoming| {
                    one.filled.is_none_or(|len| len == one.berth.bytes().len())
                };
                let Incoming { head, berth, .. } = self.incoming.pop_front_if(is_whole)?;
                node.land(from, &head, berth);
            }
        }
        Some(())
    }

    /// Gives the node back all that it lent. The connection must be gone.
    pub fn abandon(self, node: &mut Node) {
        self.outgoing.into_iter().for_each(|one| node.release(one.parts));
        self.incoming.into_iter().for_each(|one| node.vacate(one.berth));
    }
}
