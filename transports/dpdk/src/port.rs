//! The port as the classes share it, and the poller that watches it while they sleep.
//!
//! Whichever thread polls sorts what has come into the classes' inboxes. The lock lends its holder the priority of whoever
//! waits, so a strict class is held up for one burst at most.

use std::net::SocketAddrV4;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use priority_inheriting_lock::PriorityInheritingLock;
use tactus_abi::{Error, Request};
use tactus_packet::Packet;

use crate::device::{Device, arguments};

/// Frames past this many bytes are lost, as in a full socket.
const INBOX: usize = 4 << 20;
/// How long the poller spins after a frame, unless `spin` says otherwise.
const SPIN: Duration = Duration::from_millis(1);
/// After that it rests, for a quarter of the time that has been quiet, within these bounds.
const RESTS: (Duration, Duration) = (Duration::from_micros(50), Duration::from_micros(500));

pub type Shared = Arc<PriorityInheritingLock<Port>>;

pub struct Port {
    pub device: Device,
    pub inboxes: Vec<Inbox>,
    /// How many frames have been for a class.
    heard: u64,
}

pub struct Inbox {
    pub address: SocketAddrV4,
    /// Each after its length, in two bytes.
    pub frames: Vec<u8>,
    /// Whether its class will look again without being woken.
    pub is_attended: bool,
    pub bell: Arc<OwnedFd>,
}

/// The frames of an inbox.
pub fn unpack(mut frames: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (len, rest) = frames.split_first_chunk()?;
        let frame;
        (frame, frames) = rest.split_at(u16::from_ne_bytes(*len).into());
        Some(frame)
    })
}

impl Port {
    /// The first call starts it.
    pub fn get(request: &Request) -> Result<Shared, Error> {
        static PORT: OnceLock<Result<Shared, String>> = OnceLock::new();
        let port = PORT.get_or_init(|| Self::start(request).map_err(|error| error.to_string()));
        Ok(port.clone()?)
    }

    fn start(request: &Request) -> Result<Shared, Error> {
        let (arguments, (started, outcome)) = (arguments(request)?, mpsc::channel());
        let spin = request.get("spin_us")?.map_or(SPIN, Duration::from_micros);
        thread::Builder::new().name("dpdk".into()).spawn(move || {
            let share = |device| {
                Arc::new(PriorityInheritingLock::new(Self {
                    device,
                    inboxes: Vec::new(),
                    heard: 0,
                }))
            };
            let port = Device::start(arguments).map(share);
            let kept = port.as_ref().ok().cloned();
            let _ = started.send(port);
            kept.into_iter().for_each(|port| watch(&port, spin));
        })?;
        outcome.recv()?
    }

    /// Sorts one burst, and says how many frames it had.
    pub fn sort(&mut self) -> usize {
        self.device.receive(|frame| {
            let Some((ip, port)) = Packet::read(frame).map(|packet| packet.target()) else {
                return;
            };
            let is_for = |inbox: &&mut Inbox| {
                *inbox.address.ip() == ip && port.is_none_or(|port| port == inbox.address.port())
            };
            for inbox in self.inboxes.iter_mut().filter(is_for).filter(|it| it.frames.len() < INBOX)
            {
                self.heard += 1;
                inbox.frames.extend((frame.len() as u16).to_ne_bytes());
                inbox.frames.extend_from_slice(frame);
                if !std::mem::replace(&mut inbox.is_attended, true) {
                    let _ = rustix::io::write(&inbox.bell, &1u64.to_ne_bytes());
                }
            }
        })
    }
}

fn watch(port: &Shared, spin: Duration) {
    let (mut heard, mut last) = (0, Instant::now());
    loop {
        let mut port = port.lock();
        let is_busy = port.sort() > 0;
        let is_attended = port.inboxes.iter().any(|inbox| inbox.is_attended);
        if std::mem::replace(&mut heard, port.heard) != heard {
            last = Instant::now();
        }
        drop(port);
        match last.elapsed().checked_sub(spin) {
            // A class is polling, and should not have to wait for the lock or the core.
            _ if is_attended => thread::sleep(RESTS.0),
            Some(quiet) if !is_busy => thread::sleep((quiet / 4).clamp(RESTS.0, RESTS.1)),
            _ => thread::yield_now(),
        }
    }
}
