//! What to send, where, and how fast.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;

/// More than one thread can send. Without a limit, only counting what is due could outlast a run.
pub const MAX_RATE: u32 = 1_000_000;
/// Keeps every sum of times within 64 bits of nanoseconds.
pub const MAX_TIME: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// The headers that say where a request goes and where it ends.
const FRAMING: [&str; 3] = ["host", "content-length", "transfer-encoding"];

/// A request, rendered once so that sending it is one system call.
#[derive(Clone)]
pub struct Request(pub(crate) Arc<[u8]>);

impl Request {
    /// A `POST` of `body`. Fails if the host, the path or a header would break the request's framing.
    /// An error never quotes a header, which may be a credential.
    pub fn post(host: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> io::Result<Self> {
        let printable = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic());
        require(printable(host), "a host must be ASCII with no spaces")?;
        require(path.starts_with('/'), "a path must start with /")?;
        require(printable(path), "a path must be ASCII with no spaces")?;
        let length = body.len();
        let mut head =
            format!("POST {path} HTTP/1.1\r\nhost: {host}\r\ncontent-length: {length}\r\n");
        for (name, value) in headers {
            let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
            require(
                !name.is_empty() && name.chars().all(is_token),
                "a header's name must be one word",
            )?;
            let is_framing = FRAMING.iter().any(|it| it.eq_ignore_ascii_case(name));
            require(!is_framing, "Host, Content-Length and Transfer-Encoding cannot be set")?;
            let is_text = !value.contains(|c: char| c.is_control() && c != '\t');
            require(is_text, "a header's value must be one line of text")?;
            head.extend([name, ": ", value, "\r\n"]);
        }
        Ok(Self([head.as_bytes(), b"\r\n", body].concat().into()))
    }
}

/// When requests fall due. Rates are in requests a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// Evenly, at this rate.
    Constant(u32),
    /// At a rate that changes evenly over the duration.
    Ramp {
        /// The rate at the start.
        from: u32,
        /// The rate at the end.
        to: u32,
    },
    /// Many at one instant, again and again.
    Burst {
        /// How many.
        size: u32,
        /// How often.
        every: Duration,
    },
    /// Whenever a connection is free. A slow server then slows the load, which hides its stalls.
    Closed,
}

impl Pace {
    /// Fails if it asks for nothing, or for more than [`MAX_RATE`].
    pub fn check(self) -> io::Result<()> {
        let highest = match self {
            Self::Constant(rate) => rate,
            Self::Ramp { from, to } => from.max(to),
            Self::Burst { size, every } => {
                let fits = (1..=MAX_RATE).contains(&size);
                require(fits, "a burst must have from 1 to a million requests")?;
                require(every <= MAX_TIME, "a time must be at most a year")?;
                (f64::from(size) / every.as_secs_f64()).ceil() as u32
            }
            Self::Closed => return Ok(()),
        };
        require((1..=MAX_RATE).contains(&highest), "the rate must be from 1 to a million a second")
    }
}

/// How to speak TLS to a server.
#[derive(Clone)]
pub struct Tls {
    /// Whom to trust.
    pub config: Arc<ClientConfig>,
    /// The name that its certificate must have.
    pub name: ServerName<'static>,
}

/// One run. It takes `duration` and then at most `patience`.
#[derive(Clone)]
pub struct Plan {
    /// The server.
    pub address: SocketAddr,
    /// With none, requests go in the clear.
    pub tls: Option<Tls>,
    /// Sent in turn.
    pub requests: Vec<Request>,
    /// When they fall due.
    pub pace: Pace,
    /// How long requests keep falling due.
    pub duration: Duration,
    /// Sends and reads only at multiples of this, which saves a flood most of its wake-ups.
    /// The waits for the tick count as latency. Zero does both on time.
    pub tick: Duration,
    /// The most requests in flight. One that finds no connection free waits, and the wait counts.
    pub connections: usize,
    /// How long to wait for each connection at the start, and for the last replies at the end.
    pub patience: Duration,
    /// A success that takes longer is counted as late.
    pub deadline: Option<Duration>,
    /// The `SCHED_FIFO` priority to run at. With none, the caller's policy is kept.
    pub priority: Option<u8>,
}

impl Plan {
    pub(crate) fn check(&self) -> io::Result<()> {
        require(!self.requests.is_empty(), "there must be a request to send")?;
        require(self.connections > 0, "there must be a connection")?;
        self.pace.check()?;
        require(!self.duration.is_zero(), "the duration must be over zero")?;
        require(self.tick < self.patience, "the patience must be longer than the tick")?;
        require(self.duration.max(self.patience) <= MAX_TIME, "a time must be at most a year")
    }
}

fn require(holds: bool, rule: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::new(io::ErrorKind::InvalidInput, rule)) }
}
