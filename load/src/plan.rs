//! What to send, where, and how fast.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

/// More than one thread can send. Without a limit, only counting what is due could outlast a run.
const MAX_RATE: u32 = 1_000_000;
/// Keeps every sum of times within 64 bits of nanoseconds.
const MAX_TIME: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A request, rendered once so that sending it is one system call.
#[derive(Clone, Debug)]
pub struct Request(pub(crate) Vec<u8>);

impl Request {
    /// A `POST` of `body`. Fails if the host or the path would break the request's framing.
    pub fn post(host: &str, path: &str, body: &[u8]) -> io::Result<Self> {
        let printable = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic());
        require(printable(host), "a host must be ASCII with no spaces")?;
        require(path.starts_with('/'), "a path must start with /")?;
        require(printable(path), "a path must be ASCII with no spaces")?;
        let length = body.len();
        let head =
            format!("POST {path} HTTP/1.1\r\nhost: {host}\r\ncontent-length: {length}\r\n\r\n");
        Ok(Self([head.as_bytes(), body].concat()))
    }
}

/// One run. It takes `duration` and then at most `patience`.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The server.
    pub address: SocketAddr,
    /// Sent in turn.
    pub requests: Vec<Request>,
    /// Requests a second, in all.
    pub rate: u32,
    /// How long requests keep falling due.
    pub duration: Duration,
    /// Sends and reads only at multiples of this, which saves a flood most of its wake-ups.
    /// The waits for the tick count as latency. Zero does both on time.
    pub tick: Duration,
    /// The most requests in flight. One that finds no connection free waits, and the wait counts.
    pub connections: usize,
    /// How long to wait for each connection at the start, and for the last replies at the end.
    pub patience: Duration,
    /// The `SCHED_FIFO` priority to run at. With none, the caller's policy is kept.
    pub priority: Option<u8>,
}

impl Plan {
    pub(crate) fn check(&self) -> io::Result<()> {
        require(!self.requests.is_empty(), "there must be a request to send")?;
        require(self.connections > 0, "there must be a connection")?;
        require((1..=MAX_RATE).contains(&self.rate), "the rate must be from 1 to a million")?;
        require(!self.duration.is_zero(), "the duration must be over zero")?;
        require(self.tick < self.patience, "the patience must be longer than the tick")?;
        require(self.duration.max(self.patience) <= MAX_TIME, "a time must be at most a year")
    }
}

fn require(holds: bool, rule: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::new(io::ErrorKind::InvalidInput, rule)) }
}
