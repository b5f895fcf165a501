//! What a node asks of any way to reach its peers.

use std::net::SocketAddr;
use std::sync::Weak;
use std::task::{Context, Poll};

use bytes::Bytes;

use crate::Payload;

/// The longest head of a frame.
pub const MAX_HEAD: usize = 8 << 10;

/// The longest payload of a frame.
pub const MAX_PAYLOAD: u64 = 8 << 30;

/// Frames whose head and payload fit in this many bytes are *small*, and keep their order.
pub const SMALL_FRAME: usize = 16 << 10;

/// Reliable frames to and from other nodes. It belongs to one thread, and no call but `close` blocks.
///
/// While a peer is up, no frame is lost or repeated. Whenever frames may have been lost, each side that had the peer gets
/// [`Arrival::Down`] before any later [`Arrival::Up`]. Small frames to one peer come in the order in which they were sent.
/// A large one travels beside them, so any other frame may overtake it.
pub trait Channel {
    /// The address that this end is bound to, by which its peers name it.
    fn address(&self) -> SocketAddr;

    /// Dials `peer`, unless it is up or being dialled. That ends in [`Arrival::Up`] or [`Arrival::Down`].
    fn connect(&self, peer: SocketAddr);

    /// Queues a frame, dialling if need be. The head is copied. Large parts are not, and may be held until the peer has them or is down.
    ///
    /// # Panics
    ///
    /// If the head is over [`MAX_HEAD`], or the parts are over [`MAX_PAYLOAD`] together.
    fn send(&self, peer: SocketAddr, head: &[u8], parts: &[Bytes]);

    /// Sends what is queued as one batch, runs timers, and appends what has come. It is ready if it appended any.
    ///
    /// The work of one call is bounded. [`send`](Self::send) and [`connect`](Self::connect) wake the task that last called this.
    fn poll(&self, cx: &mut Context, arrivals: &mut Vec<Arrival>) -> Poll<()>;

    /// Sends as much of what is queued as can go at once, and tells the peers that this end is gone.
    fn close(&self);
}

/// News from a peer.
#[derive(Debug)]
pub enum Arrival {
    /// The peer has proved that it holds the key, and frames flow.
    Up(SocketAddr),
    /// The peer is gone, or never answered. Frames that were sent to it may be lost.
    Down(SocketAddr),
    /// A whole frame.
    Frame {
        /// The sender.
        from: SocketAddr,
        /// The head, as it was sent.
        head: Bytes,
        /// The parts, end to end.
        payload: Payload,
    },
}

/// Finds a place for a large payload before it comes, for a channel whose peer can write straight to it.
pub trait Landing {
    /// Room for the `len` bytes of the frame with this head, if there is any.
    fn berth(&self, head: &[u8], len: usize) -> Option<Berth>;
}

/// Memory that nothing reads until the channel hands it on as a payload.
pub struct Berth {
    /// As long as the payload, from the start of its region.
    pub bytes: Bytes,
    /// The number of that region, which is never 0 and never another's. It is used again and again.
    pub region: u64,
    /// The region's size.
    pub capacity: usize,
    /// It dangles once the region will not be offered again.
    pub lease: Weak<()>,
}
