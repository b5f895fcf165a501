//! What the link asks of an adapter that moves packets.

use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};

/// How the network, and this host's own queues, should treat a class's packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Qos {
    /// The mark in each IP header, from 0 to 63.
    pub dscp: u8,
    /// Picks the queue of the interface, as `SO_PRIORITY` does.
    pub priority: u32,
}

/// Datagrams for one peer or from one, end to end. An adapter with segmentation offload moves them as one.
///
/// A train that is sent has at most 64 datagrams, and would itself fit in a UDP datagram.
#[derive(Clone, Debug)]
pub struct Train<B = Vec<u8>> {
    /// Where they go, or where they came from.
    pub peer: SocketAddr,
    /// All the datagrams.
    pub bytes: B,
    /// The length of each but the last, which may be shorter.
    pub stride: usize,
}

impl<B: AsRef<[u8]>> Train<B> {
    /// The datagrams one by one.
    pub fn datagrams(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes.as_ref().chunks(self.stride.max(1))
    }
}

/// How far an adapter that sends datagrams one by one has come in the first train of a batch.
#[derive(Default)]
pub struct Bookmark(usize);

impl Bookmark {
    /// The datagrams that have yet to go, each as a train of its own.
    pub fn rest<'a>(&self, batch: &'a [Train]) -> impl Iterator<Item = Train<&'a [u8]>> + use<'a> {
        let singly = |train: &'a Train| {
            train.datagrams().map(|bytes| Train { peer: train.peer, bytes, stride: bytes.len() })
        };
        batch.iter().flat_map(singly).skip(self.0)
    }

    /// Notes that some more have gone, and says how many whole trains that makes.
    pub fn advance(&mut self, batch: &[Train], sent: usize) -> usize {
        self.0 += sent;
        let is_done = |train: &&Train| {
            self.0.checked_sub(train.datagrams().count()).inspect(|&rest| self.0 = rest).is_some()
        };
        batch.iter().take_while(is_done).count()
    }
}

/// Packets to and from other nodes, which may be lost, repeated or reordered. It belongs to one thread, and no call blocks.
///
/// An adapter keeps no borrowed byte past a call, so it can have packet memory of its own. It must carry datagrams of
/// 1,200 bytes, and drop rather than fragment those that the path cannot take. A failure that concerns one packet is a loss.
pub trait Datagram {
    /// The address that this end is bound to.
    fn address(&self) -> SocketAddr;

    /// Marks all that is sent from now on.
    fn set_qos(&mut self, qos: Qos) -> io::Result<()>;

    /// Sends trains from the front of a batch that is not empty, and says how many: one or more. The caller offers the rest again.
    ///
    /// It is pending while there is no room, or while a shaper's gate is shut.
    fn poll_send(&mut self, cx: &mut Context, batch: &[Train]) -> Poll<usize>;

    /// Lends `each` a bounded batch of what has come. It is pending if nothing has.
    fn poll_receive(&mut self, cx: &mut Context, each: &mut dyn FnMut(Train<&[u8]>)) -> Poll<()>;

    /// Lets out what it can of the packets that it still holds, and gives up the address.
    fn close(self: Box<Self>) {}
}
