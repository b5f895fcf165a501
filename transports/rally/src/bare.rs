//! What the programs that use a technology with no adapter have in common.

use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Result, bail};
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use tactus_packet::{Frame, Mac};

use crate::{Court, PATIENCE, PAYLOAD, WINDOW};

/// Waits for a descriptor as any event loop does.
pub struct Sleeper(OwnedFd);

impl Sleeper {
    /// For that one.
    pub fn on(descriptor: impl AsFd) -> Result<Self> {
        let sleeper = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&sleeper, descriptor, EventData::new_u64(0), EventFlags::IN)?;
        Ok(Self(sleeper))
    }

    /// Until it is readable, or patience has run out.
    pub fn sleep(&self) {
        let mut events = [Event { flags: EventFlags::empty(), data: EventData::new_u64(0) }];
        let _ = epoll::wait(&self.0, &mut events, PATIENCE.try_into().ok().as_ref());
    }
}

/// The least that makes frames find the other end: it broadcasts until it has heard from there, and reads only the port.
pub struct Framer {
    /// Our end.
    pub from: (Mac, SocketAddrV4),
    to: (Mac, SocketAddrV4),
    /// How many have come, and the size of the last.
    pub heard: (usize, usize),
}

impl Framer {
    /// Set the address of the port in [`from`](Self::from) once that is open.
    pub fn new(court: &Court) -> Result<Self> {
        let (SocketAddr::V4(from), SocketAddr::V4(to)) = (court.channel().listen, court.peer())
        else {
            bail!("it speaks IPv4 alone");
        };
        Ok(Self { from: (Mac::default(), from), to: ([0xff; 6], to), heard: (0, 0) })
    }

    /// Offers `send` so many frames until it has taken them all.
    pub fn send(&self, mut count: usize, size: usize, mut send: impl FnMut(&[Frame]) -> usize) {
        let frames = [Frame::udp(self.from, self.to, 0, &PAYLOAD[..size]); WINDOW];
        while count > 0 {
            count -= send(&frames[..count]);
        }
    }

    /// Counts a frame, if it is for us.
    pub fn hear(&mut self, frame: &[u8]) {
        let ours = &self.from.1;
        if frame.len() > 42
            && frame[30..34] == ours.ip().octets()
            && frame[36..38] == ours.port().to_be_bytes()
        {
            self.to.0.copy_from_slice(&frame[6..12]);
            self.heard = (self.heard.0 + 1, frame.len() - 42);
        }
    }
}
