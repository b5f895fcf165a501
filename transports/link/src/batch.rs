//! Packets on their way to the adapter.

use std::task::{Context, Poll, ready};

use quinn_proto::Transmit;

use crate::{Datagram, Train};

/// A batch is full at this many trains,
const TRAINS: usize = 32;
/// or at this many bytes, so that the peer can start on them while the next are being encrypted.
const BYTES: usize = 48 << 10;

/// Trains that wait to be sent, and the buffers of those that were.
#[derive(Default)]
pub struct Batch {
    trains: Vec<Train>,
    bytes: usize,
    spare: Vec<Vec<u8>>,
}

impl Batch {
    pub fn is_full(&self) -> bool {
        self.trains.len() >= TRAINS || self.bytes >= BYTES
    }

    /// Adds the train that `write` makes in an empty buffer, and says whether it made one.
    pub fn add(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Option<Transmit>) -> bool {
        let mut bytes = self.spare.pop().unwrap_or_default();
        bytes.clear();
        let Some(transmit) = write(&mut bytes) else {
            self.spare.push(bytes);
            return false;
        };
        bytes.truncate(transmit.size);
        self.bytes += transmit.size;
        let stride = transmit.segment_size.unwrap_or(transmit.size);
        self.trains.push(Train { peer: transmit.destination, bytes, stride });
        true
    }

    /// Sends them all, and says how many bytes they were.
    pub fn poll_send(&mut self, cx: &mut Context, datagram: &mut dyn Datagram) -> Poll<usize> {
        while !self.trains.is_empty() {
            let sent = ready!(datagram.poll_send(cx, &self.trains));
            self.spare.extend(self.trains.drain(..sent).map(|train| train.bytes));
        }
        self.spare.truncate(TRAINS);
        Poll::Ready(std::mem::take(&mut self.bytes))
    }
}
