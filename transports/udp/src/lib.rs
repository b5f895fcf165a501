//! The [`Datagram`] adapter for an ordinary UDP socket. A batch is one system call each way, and a train crosses the
//! kernel as one buffer where that has segmentation offload.

mod sys;

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll, ready};

use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};
use rustix::net::{RecvFlags, recv};
use tactus_host::watch;
use tactus_link::{Bookmark, Datagram, Qos, Train};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Asked of the kernel for each direction. Without privilege, `net.core.rmem_max` and `wmem_max` cap it.
const SOCKET_BUFFER: usize = 4 << 20;

/// A UDP socket on an event loop.
pub struct Udp {
    socket: AsyncFd<OwnedFd>,
    address: SocketAddr,
    /// A second handle, which waits for room. It exists only while there is none, or each packet that left would wake the loop.
    full: Option<AsyncFd<OwnedFd>>,
    /// Whether the kernel cuts trains into datagrams.
    offload: bool,
    /// For if it does not.
    bookmark: Bookmark,
    space: Box<[u8]>,
}

impl Udp {
    /// Takes over a bound socket. Call it on the loop that will use it.
    pub fn open(socket: UdpSocket, qos: Qos) -> io::Result<Self> {
        let address = socket.local_addr()?;
        socket.set_nonblocking(true)?;
        sockopt::set_socket_recv_buffer_size_force(&socket, SOCKET_BUFFER)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER))?;
        sockopt::set_socket_send_buffer_size_force(&socket, SOCKET_BUFFER)
            .or_else(|_| sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER))?;
        // The link finds the path's limit by probing, which fragments would hide.
        sockopt::set_ip_mtu_discover(&socket, Ipv4PathMtuDiscovery::PROBE)?;
        if address.is_ipv6() {
            sockopt::set_ipv6_mtu_discover(&socket, Ipv6PathMtuDiscovery::PROBE)?;
        }
        // A kernel without these two moves datagrams one by one.
        let _ = sys::set_option(socket.as_fd(), libc::SOL_UDP, libc::UDP_GRO, 1);
        let offload = sys::set_option(socket.as_fd(), libc::SOL_UDP, libc::UDP_SEGMENT, 0).is_ok();

        let socket = watch(socket.into(), Interest::READABLE)?;
        let space = vec![0; sys::RECEIVED * sys::LONGEST].into();
        let mut udp =
            Self { socket, address, full: None, offload, bookmark: Bookmark::default(), space };
        udp.set_qos(qos)?;
        Ok(udp)
    }

    /// Cuts trains up itself, as it does of its own accord once an interface has refused one.
    pub fn without_offload(self) -> Self {
        Self { offload: false, ..self }
    }

    /// One system call. It says how many whole trains are done with, which may be none.
    fn send(&mut self, batch: &[Train]) -> io::Result<usize> {
        let socket = self.socket.as_fd();
        let sent = if self.offload {
            sys::send(
                socket,
                batch.iter().map(|train| Train {
                    peer: train.peer,
                    bytes: &*train.bytes,
                    stride: train.stride,
                }),
            )
        } else {
            sys::send(socket, self.bookmark.rest(batch))
        };
        let sent = match sent {
            Ok(sent) => sent,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error),
            Err(error) if self.offload && error.raw_os_error() == Some(libc::EIO) => {
                self.offload = false;
                return Ok(0);
            }
            // No route, a firewall, a probe that is too long: the first is lost, as it might have been further on.
            Err(_) => 1,
        };
        Ok(if self.offload { sent } else { self.bookmark.advance(batch, sent) })
    }

    /// Has the kernel take a launch time, in TAI, with each datagram, and report those that miss it.
    pub fn enable_launch_times(&self) -> io::Result<()> {
        let asked =
            libc::sock_txtime { clockid: libc::CLOCK_TAI, flags: libc::SOF_TXTIME_REPORT_ERRORS };
        sys::set_option(self.socket.as_fd(), libc::SOL_SOCKET, libc::SO_TXTIME, asked)
    }

    /// Hands over one datagram for that time, in nanoseconds. One that cannot be sent is lost.
    pub fn poll_send_at(
        &mut self,
        cx: &mut Context,
        datagram: &Train<&[u8]>,
        launch: u64,
    ) -> Poll<()> {
        let is_full = |error: io::Error| error.kind() == ErrorKind::WouldBlock;
        while sys::send_at(self.socket.as_fd(), datagram.clone(), launch).is_err_and(is_full)
            && ready!(self.poll_room(cx)).is_ok()
        {}
        self.full = None;
        Poll::Ready(())
    }

    /// How many datagrams the kernel has dropped for their launch time since the last call.
    pub fn take_missed(&self) -> u64 {
        // The socket asks for no other kind of report.
        let report = || recv(&self.socket, &mut [0; 0], RecvFlags::ERRQUEUE).ok();
        std::iter::from_fn(report).count() as u64
    }

    fn poll_room(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let full = match &mut self.full {
            Some(full) => full,
            none => {
                none.insert(watch(self.socket.as_fd().try_clone_to_owned()?, Interest::WRITABLE)?)
            }
        };
        ready!(full.poll_write_ready(cx))?.clear_ready();
        Poll::Ready(Ok(()))
    }
}

impl Datagram for Udp {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn set_qos(&mut self, Qos { dscp, priority }: Qos) -> io::Result<()> {
        if dscp > 63 {
            return Err(io::Error::new(
                ErrorKind::InvalidInput,
                format!("a DSCP is from 0 to 63, and this is {dscp}"),
            ));
        }
        // An IPv6 socket needs both, as it can send to a mapped IPv4 address.
        sockopt::set_ip_tos(&self.socket, dscp << 2)?;
        if self.address.is_ipv6() {
            sockopt::set_ipv6_tclass(&self.socket, (dscp << 2).into())?;
        }
        // Last, because setting the mark also sets a priority.
        sys::set_option(
            self.socket.as_fd(),
            libc::SOL_SOCKET,
            libc::SO_PRIORITY,
            priority.cast_signed(),
        )
        .map_err(|error| {
            let reason = format!(
                "cannot set socket priority {priority} (over 6 needs CAP_NET_ADMIN): {error}"
            );
            io::Error::new(error.kind(), reason)
        })
    }

    fn poll_send(&mut self, cx: &mut Context, batch: &[Train]) -> Poll<usize> {
        let done = loop {
            match self.send(batch) {
                Ok(0) => {}
                Ok(done) => break done,
                // With no way to wait, as when descriptors have run out, the batch is lost.
                Err(_) if ready!(self.poll_room(cx)).is_err() => {
                    self.bookmark = Bookmark::default();
                    break batch.len();
                }
                Err(_) => {}
            }
        };
        self.full = None;
        Poll::Ready(done)
    }

    fn poll_receive(&mut self, cx: &mut Context, each: &mut dyn FnMut(Train<&[u8]>)) -> Poll<()> {
        // It fails only as the runtime shuts down.
        while let Ok(mut readiness) = ready!(self.socket.poll_read_ready(cx)) {
            let received = sys::receive(self.socket.as_fd(), &mut self.space, each).unwrap_or(0);
            // A short batch has emptied the socket, and no second call is needed to learn that.
            if received < sys::RECEIVED {
                readiness.clear_ready();
            }
            if received > 0 {
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }
}
