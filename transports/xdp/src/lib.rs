//! The channel plugin for AF_XDP. Each class has a socket of its own, and a filter in the driver steers its port to it.

mod filter;
mod socket;

use std::io::{self, ErrorKind};
use std::net::SocketAddrV4;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tactus_abi::raw::Adapter;
use tactus_abi::{Error, Request};
use tactus_packet::{BURST, Frame, Mac, STUCK, Udp, Wire};

use crate::socket::{Queue, Socket};

/// What the node looks for.
#[expect(unsafe_code, reason = "it is found by its name")]
#[unsafe(export_name = "tactus_adapter")]
pub static ADAPTER: Adapter = Adapter::of_datagrams::<Udp<Xdp>>();

/// How long the kernel may take to let go of a queue that a process has just died with.
const RELEASE: Duration = Duration::from_secs(3);

/// One class's socket.
pub struct Xdp {
    socket: Socket,
    /// Since when the kernel may have left frames in its ring.
    unsent: Option<Instant>,
}

fn join(interface: &str, number: u32, address: SocketAddrV4) -> io::Result<Socket> {
    static QUEUE: Mutex<Weak<Queue>> = Mutex::new(Weak::new());
    let mut known = QUEUE.lock().unwrap_or_else(PoisonError::into_inner);
    let queue = known.upgrade().map_or_else(|| Queue::new(interface, number).map(Arc::new), Ok)?;
    *known = Arc::downgrade(&queue);
    Socket::open(queue, address)
}

impl Wire for Xdp {
    const SHARES_ADDRESS: bool = true;

    fn open(request: &Request, address: SocketAddrV4) -> Result<Self, Error> {
        let (interface, queue) =
            (request.need::<String>("interface")?, request.get("queue")?.unwrap_or(0));
        let began = Instant::now();
        loop {
            let error = match join(&interface, queue, address) {
                Ok(socket) => return Ok(Self { socket, unsent: None }),
                Err(error) => error,
            };
            let hint = match error.kind() {
                ErrorKind::ResourceBusy if began.elapsed() < RELEASE => {
                    sleep(Duration::from_millis(50));
                    continue;
                }
                ErrorKind::ResourceBusy | ErrorKind::AlreadyExists => {
                    "another program has XDP there"
                }
                _ => "`tactus doctor --config FILE` says what it needs",
            };
            return Err(format!("AF_XDP on queue {queue} of {interface}: {error}; {hint}").into());
        }
    }

    fn mac(&self) -> Mac {
        self.socket.mac
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    fn send(&mut self, frames: &[Frame]) -> usize {
        let count = self.socket.send(frames);
        self.unsent = self.socket.kick().then(Instant::now);
        count
    }

    fn receive(&mut self, each: impl FnMut(&[u8])) -> bool {
        self.unsent.take_if(|since| !self.socket.kick() || since.elapsed() > STUCK);
        self.socket.receive(each) == BURST || self.unsent.is_some()
    }
}
