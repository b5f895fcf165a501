//! How nodes reach each other. An adapter that only moves packets is a [`Datagram`], and a node talks to a [`Channel`].
//! [`Link`] makes the one into the other with QUIC, so loss, order, flow control and encryption are done once for all adapters.

mod batch;
mod channel;
mod connection;
mod datagram;
mod frame;
mod key;
mod link;
mod payload;
mod peers;
mod pulse;
mod switchboard;
mod tls;
mod tuning;

pub use channel::{Arrival, Berth, Channel, Landing, MAX_HEAD, MAX_PAYLOAD, SMALL_FRAME};
pub use datagram::{Bookmark, Datagram, Qos, Train};
#[doc(hidden)]
pub use frame::{Decoder, Outbox};
pub use key::{ClusterKey, ShortKey};
pub use link::Link;
pub use payload::Payload;
