//! The interface of channel plugins. [`raw`] is `include/tactus_adapter.h` in Rust, which documents it. The rest lets a
//! plugin be written as an [`End`] that moves [`Datagrams`] or [`Frames`].

mod export;
mod node;
pub mod raw;

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::str::FromStr;

pub use node::{Berth, Node, Parts};

/// Why a plugin cannot open an end.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// What the node asks a plugin to open.
pub struct Request {
    /// Where to listen.
    pub address: SocketAddr,
    /// From the node file.
    pub settings: Vec<(String, String)>,
    /// The same on every node of the cluster.
    pub secret: [u8; 32],
}

impl Request {
    /// Each value of a key.
    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.settings.iter().filter(move |(name, _)| name == key).map(|(_, value)| &**value)
    }

    /// The value of a key, if it has one.
    pub fn get<T: FromStr>(&self, key: &str) -> Result<Option<T>, Error> {
        let parse =
            |text: &str| text.parse().map_err(|_| format!("`{key}` cannot be {text:?}").into());
        self.all(key).next().map(parse).transpose()
    }

    /// That of a key that must have one.
    pub fn need<T: FromStr>(&self, key: &str) -> Result<T, Error> {
        self.get(key)?.ok_or_else(|| format!("`{key}` is missing").into())
    }
}

/// One class's end of a channel.
pub trait End: Sized {
    /// It may block.
    fn open(request: &Request) -> Result<Self, Error>;
    /// Where it listens.
    fn address(&self) -> SocketAddr;
    /// Up to four that become readable when it has work.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;
    /// Marks what is sent from now on.
    fn set_qos(&mut self, dscp: u8, priority: u32) -> std::io::Result<()>;
    /// Does some work, and says whether to call it again without a wait.
    fn poll(&mut self, readable: u32, node: &mut Node) -> bool;
}

/// An end that may lose, repeat and reorder.
pub trait Datagrams: End {
    /// Sends some from the front, and says how many.
    fn send<'a>(&mut self, datagrams: impl Iterator<Item = (SocketAddr, &'a [u8])>) -> usize;
}

/// An end that is reliable by itself.
pub trait Frames: End {
    /// Dials, unless the peer is up or being dialled.
    fn connect(&mut self, peer: SocketAddr);
    /// Queues a small frame.
    fn send_small<'a>(
        &mut self,
        peer: SocketAddr,
        head: &[u8],
        parts: impl Iterator<Item = &'a [u8]>,
    );
    /// Queues a large one.
    fn send_large(&mut self, peer: SocketAddr, head: &[u8], parts: Parts);
    /// Hears that no berth will be in this region again.
    fn forget(&mut self, region: u64);
}
