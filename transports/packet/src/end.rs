//! A wire and its stack, as a plugin's end.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery};
use tactus_abi::{Datagrams, End, Error, Node, Request};

use crate::stack::{Heard, Stack};
use crate::{BURST, Frame, STUCK, Wire};

/// The bit of the second descriptor.
const KERNEL: u32 = 1 << 1;

/// UDP on a wire.
pub struct Udp<W> {
    wire: W,
    stack: Stack,
    /// If the wire shares its address.
    kernel: Option<UdpSocket>,
    /// Whether that may hold more.
    has_backlog: bool,
    full_since: Option<Instant>,
}

impl<W: Wire> End for Udp<W> {
    fn open(request: &Request) -> Result<Self, Error> {
        let kernel = W::SHARES_ADDRESS.then(|| UdpSocket::bind(request.address)).transpose()?;
        let mut address = request.address;
        if let Some(socket) = &kernel {
            socket.set_nonblocking(true)?;
            sockopt::set_ip_mtu_discover(socket, Ipv4PathMtuDiscovery::PROBE)?;
            address = socket.local_addr()?;
        }
        let SocketAddr::V4(address) = address else { return Err("it speaks IPv4 alone".into()) };
        let wire = W::open(request, address)?;
        let stack = Stack::new(wire.mac(), address, request.get("gateway")?);
        Ok(Self { wire, stack, kernel, has_backlog: false, full_since: None })
    }

    fn address(&self) -> SocketAddr {
        self.stack.address.into()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        [self.wire.descriptor()].into_iter().chain(self.kernel.as_ref().map(AsFd::as_fd)).collect()
    }

    fn set_qos(&mut self, dscp: u8, _: u32) -> io::Result<()> {
        self.stack.dscp = dscp;
        self.kernel.iter().try_for_each(|socket| Ok(sockopt::set_ip_tos(socket, dscp << 2)?))
    }

    fn poll(&mut self, readable: u32, node: &mut Node) -> bool {
        let (mut now, mut replies) = (None, Vec::new());
        let has_more = self.wire.receive(|frame| {
            match self.stack.hear(frame, *now.get_or_insert_with(Instant::now)) {
                Some(Heard::Datagram(from, payload)) => node.datagram(from.into(), payload),
                Some(Heard::Question(reply)) if replies.len() < BURST => replies.push(reply),
                _ => {}
            }
        });
        if !replies.is_empty() {
            self.wire.send(&replies);
        }
        if let Some(socket) =
            self.kernel.as_ref().filter(|_| self.has_backlog || readable & KERNEL != 0)
        {
            let mut space = [0; 2048];
            self.has_backlog = (0..BURST).all(|_| {
                let received = socket.recv_from(&mut space);
                received.map(|(len, from)| node.datagram(from, &space[..len])).is_ok()
            });
        }
        has_more || self.has_backlog
    }
}

impl<W: Wire> Datagrams for Udp<W> {
    fn send<'a>(&mut self, datagrams: impl Iterator<Item = (SocketAddr, &'a [u8])>) -> usize {
        let (now, mut frames, mut count) = (Instant::now(), [Frame::BLANK; BURST], 0);
        for (to, payload) in datagrams.take(BURST) {
            let SocketAddr::V4(to) = to else { break };
            let Some(frame) = self.stack.wrap(to, payload, now) else {
                match &self.kernel {
                    _ if count > 0 => {}
                    // The kernel finds the way, and the answer then shows it.
                    Some(socket) => _ = socket.send_to(payload, to),
                    None => _ = self.wire.send(&[self.stack.ask(*to.ip())]),
                }
                break;
            };
            frames[count] = frame;
            count += 1;
        }
        // The first has been dealt with, or lost.
        if count == 0 {
            return 1;
        }
        match self.wire.send(&frames[..count]) {
            0 if now < *self.full_since.get_or_insert(now) + STUCK => 0,
            0 => count,
            sent => {
                self.full_since = None;
                sent
            }
        }
    }
}
