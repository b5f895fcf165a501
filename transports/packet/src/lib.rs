//! Makes a [`Wire`], which moves Ethernet frames, into a plugin's end that speaks ordinary UDP.

mod end;
mod frame;
mod stack;

use std::net::SocketAddrV4;
use std::os::fd::BorrowedFd;
use std::time::Duration;

pub use end::Udp;
pub use frame::{Frame, Mac, Packet};
use tactus_abi::{Error, Request};

/// The most frames that a wire is given, or gives, at once.
pub const BURST: usize = 32;
/// A wire that has had no room for this long is down, and what it is given is lost.
pub const STUCK: Duration = Duration::from_millis(10);

/// One class's share of an Ethernet port.
pub trait Wire: Sized {
    /// Whether the address is the kernel's too. That then does ARP and routing, and gets what the wire does not.
    const SHARES_ADDRESS: bool;

    /// It is to receive what comes for `address`.
    fn open(request: &Request, address: SocketAddrV4) -> Result<Self, Error>;
    /// The port's own.
    fn mac(&self) -> Mac;
    /// It becomes readable when frames have come.
    fn descriptor(&self) -> BorrowedFd<'_>;
    /// Sends some from the front, and says how many.
    fn send(&mut self, frames: &[Frame]) -> usize;
    /// Lends `each` some of what has come, and says whether to call it again without a wait.
    fn receive(&mut self, each: impl FnMut(&[u8])) -> bool;
}
