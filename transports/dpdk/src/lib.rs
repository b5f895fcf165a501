//! The channel plugin for DPDK. A class that has just sent polls the port itself for a while, so that the answer needs no
//! wake-up. At other times the poller does, and wakes it.

pub mod device;
mod port;

use std::net::SocketAddrV4;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use tactus_abi::raw::Adapter;
use tactus_abi::{Error, Request};
use tactus_packet::{Frame, Mac, Udp, Wire};

use crate::port::{Inbox, Port, Shared, unpack};

/// What the node looks for.
#[expect(unsafe_code, reason = "it is found by its name")]
#[unsafe(export_name = "tactus_adapter")]
pub static ADAPTER: Adapter = Adapter::of_datagrams::<Udp<Dpdk>>();

/// How long a class polls after it has sent.
const ATTENTION: Duration = Duration::from_micros(200);

struct Dpdk {
    port: Shared,
    address: SocketAddrV4,
    bell: Arc<OwnedFd>,
    /// It changes places with its inbox's, so that frames are read without the lock.
    frames: Vec<u8>,
    sent: Option<Instant>,
}

impl Wire for Dpdk {
    const SHARES_ADDRESS: bool = false;

    fn open(request: &Request, address: SocketAddrV4) -> Result<Self, Error> {
        let (port, bell) = (Port::get(request)?, Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?));
        let inboxes = &mut port.lock().inboxes;
        if inboxes.iter().any(|inbox| inbox.address == address) {
            return Err("another class has that port".into());
        }
        inboxes.push(Inbox { address, frames: Vec::new(), is_attended: false, bell: bell.clone() });
        Ok(Self { port: port.clone(), address, bell, frames: Vec::new(), sent: None })
    }

    fn mac(&self) -> Mac {
        self.port.lock().device.mac
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    fn send(&mut self, frames: &[Frame]) -> usize {
        self.sent = Some(Instant::now());
        self.port.lock().device.send(frames)
    }

    fn receive(&mut self, each: impl FnMut(&[u8])) -> bool {
        self.sent.take_if(|sent| sent.elapsed() > ATTENTION);
        self.frames.clear();
        let mut port = self.port.lock();
        let own = port.inboxes.iter().position(|inbox| inbox.address == self.address);
        let own = own.expect("it has an inbox until it is dropped");
        port.inboxes[own].is_attended = true;
        port.sort();
        let inbox = &mut port.inboxes[own];
        std::mem::swap(&mut inbox.frames, &mut self.frames);
        let stays = self.sent.is_some() || !self.frames.is_empty();
        inbox.is_attended = stays;
        drop(port);
        unpack(&self.frames).for_each(each);
        stays
    }
}

impl Drop for Dpdk {
    fn drop(&mut self) {
        self.port.lock().inboxes.retain(|inbox| inbox.address != self.address);
    }
}
