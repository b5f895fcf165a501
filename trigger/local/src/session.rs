//! What every attached program has: rings, a doorbell, and a socket that closes when it dies.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use tactus_attach::{Counter, Welcome};
use tactus_shm::{Arena, Shared, Socket};
use tokio::io::{Interest, unix::AsyncFd};
use tokio::sync::OwnedSemaphorePermit;

use crate::Visitor;

/// How often to look for releases, which ring no bell.
pub(crate) const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Session {
    pub counter: Shared<Counter>,
    socket: AsyncFd<Socket>,
    doorbell: AsyncFd<OwnedFd>,
    _place: Option<OwnedSemaphorePermit>,
}

impl Session {
    pub fn open(Visitor { socket, place, .. }: Visitor) -> io::Result<Self> {
        let (counter, file) = Shared::create("tactus-counter")?;
        let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        socket.send(&Welcome::Ok(()), &[])?;
        socket.send(&(), &[file.as_fd(), doorbell.as_fd()])?;
        let (socket, doorbell) = (
            tactus_host::watch(socket, Interest::READABLE)?,
            tactus_host::watch(doorbell, Interest::READABLE)?,
        );
        Ok(Self { counter, socket, doorbell, _place: place })
    }

    pub fn send_arena(&self, arena: &Arena) -> io::Result<()> {
        self.socket.get_ref().send(&(), &[arena.as_fd()])
    }

    /// Each ring is an edge of its own, so the count need never be read.
    pub async fn rung(&self) -> io::Result<()> {
        self.doorbell.readable().await.map(|mut ready| ready.clear_ready())
    }

    /// A program has nothing more to say on its socket, so any news there is its end.
    pub async fn gone(&self) {
        drop(self.socket.readable().await);
    }
}
