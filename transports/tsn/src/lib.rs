//! Sending each class in its own window of a cycle (802.1Qbv). A [`Launcher`] has the kernel do that, and a [`Shaper`]
//! does it above any datagram adapter. The rest works out the windows, and sets the host up for them.

mod clock;
pub mod coalescing;
mod launcher;
mod pacer;
pub mod plan;
pub mod ptp;
pub mod qdiscs;
mod shaper;
mod tool;

pub use clock::tai_offset;
pub use launcher::Launcher;
pub use pacer::Bookings;
pub use shaper::Shaper;
