//! Counting the IPv4 packets that reach a host, by how they are marked.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::mpsc::{self, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::io::{Errno, read};
use rustix::net::sockopt::{Timeout, set_socket_recv_buffer_size_force, set_socket_timeout};
use rustix::net::{AddressFamily, SocketFlags, SocketType, eth, socket_with};

use crate::Host;

const TCP: u8 = 6;
const UDP: u8 = 17;

/// Packets that are alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    /// Their sender.
    pub from: SocketAddrV4,
    /// Their receiver.
    pub to: SocketAddrV4,
    /// Or else TCP.
    pub is_udp: bool,
    /// The upper six bits of the type of service.
    pub dscp: u8,
}

/// A capture in progress.
pub struct Capture {
    running: mpsc::Sender<()>,
    thread: JoinHandle<BTreeMap<Flow, u64>>,
}

impl Host {
    /// Begins to count what arrives here, before any of it is lost or cut.
    pub fn capture(&self) -> Capture {
        let open = || {
            let socket = socket_with(
                AddressFamily::PACKET,
                SocketType::DGRAM,
                SocketFlags::CLOEXEC,
                Some(eth::IP),
            )?;
            set_socket_recv_buffer_size_force(&socket, 16 << 20)?;
            set_socket_timeout(&socket, Timeout::Recv, Some(Duration::from_millis(10)))?;
            Ok::<_, Errno>(socket)
        };
        let socket = self.run(open).expect("root may capture packets");
        let (running, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let (mut flows, mut head) = (BTreeMap::new(), [0; 64]);
            // Once stopped it reads what is queued, but does not follow traffic that never pauses.
            let mut left = 50_000;
            while left > 0 {
                let is_stopped = stopped.try_recv() == Err(TryRecvError::Disconnected);
                left -= i32::from(is_stopped);
                match read(&socket, &mut head).map(|length| Flow::of(&head[..length])) {
                    Ok(Some(flow)) => *flows.entry(flow).or_default() += 1,
                    Err(_) if is_stopped => break,
                    _ => {}
                }
            }
            flows
        });
        Capture { running, thread }
    }
}

impl Capture {
    /// How many packets each flow had. A batch that the kernel never split counts as one.
    pub fn finish(self) -> BTreeMap<Flow, u64> {
        drop(self.running);
        self.thread.join().expect("the capture does not panic")
    }
}

impl Flow {
    fn of(packet: &[u8]) -> Option<Self> {
        let header: &[u8; 20] = packet.first_chunk()?;
        let ports: &[u8; 4] = packet.get(usize::from(header[0] & 15) * 4..)?.first_chunk()?;
        let is_later_fragment = u16::from_be_bytes([header[6], header[7]]) & 0x1fff != 0;
        let end = |address: usize, port: usize| {
            let address = Ipv4Addr::from(std::array::from_fn::<u8, 4, _>(|i| header[address + i]));
            SocketAddrV4::new(address, u16::from_be_bytes([ports[port], ports[port + 1]]))
        };
        (matches!(header[9], TCP | UDP) && !is_later_fragment).then(|| Self {
            from: end(12, 0),
            to: end(16, 2),
            is_udp: header[9] == UDP,
            dscp: header[1] >> 2,
        })
    }
}
