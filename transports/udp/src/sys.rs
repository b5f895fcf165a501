//! The system calls for batches and segmentation offload, which `rustix` does not have.

#![expect(unsafe_code, reason = "raw system calls")]

use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use libc::{c_int, cmsghdr, iovec, mmsghdr, sockaddr_storage};
use rustix::net::SocketAddrAny;
use tactus_link::Train;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Trains in one call.
const SENT: usize = 32;
pub const RECEIVED: usize = 8;

/// No train is longer.
pub const LONGEST: usize = 64 << 10;

/// A control message that holds a stride. On Linux the value follows the header with no gap.
#[repr(C)]
struct Stride<T> {
    header: cmsghdr,
    value: T,
}

/// What a message's header points to.
struct Parts<A, T> {
    address: A,
    bytes: iovec,
    stride: Stride<T>,
}

fn count(result: c_int) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// Has the event loop watch a socket for one thing alone, which its own `UdpSocket` cannot.
pub fn watch(socket: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the descriptor is owned, and this crate never swaps it or closes it but by dropping the whole.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

pub fn set_option(socket: BorrowedFd, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    // SAFETY: the pointer and the length are those of `value`.
    count(unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            name,
            (&raw const value).cast(),
            size_of::<c_int>() as _,
        )
    })
    .map(drop)
}

/// Sends some of the trains, and says how many. An error is that of the first.
pub fn send<'a>(
    socket: BorrowedFd,
    trains: impl Iterator<Item = Train<&'a [u8]>>,
) -> io::Result<usize> {
    // Left unwritten, as most batches have one train.
    let mut parts = [const { MaybeUninit::<Parts<SocketAddrAny, u16>>::uninit() }; SENT];
    let mut headers = [const { MaybeUninit::<mmsghdr>::uninit() }; SENT];
    let mut len = 0;
    for ((parts, header), train) in parts.iter_mut().zip(&mut headers).zip(trains) {
        let bytes =
            iovec { iov_base: train.bytes.as_ptr().cast_mut().cast(), iov_len: train.bytes.len() };
        // SAFETY: both are C structures of numbers and pointers, for which zero is a value.
        let (stride, blank) = unsafe { (zeroed(), zeroed()) };
        let parts = parts.write(Parts { address: train.peer.into(), bytes, stride });
        let header = &mut header.write(blank).msg_hdr;
        header.msg_name = parts.address.as_mut_ptr().cast();
        header.msg_namelen = parts.address.addr_len();
        header.msg_iov = &raw mut parts.bytes;
        header.msg_iovlen = 1;
        if train.stride < train.bytes.len() {
            parts.stride.header.cmsg_len = (size_of::<cmsghdr>() + size_of::<u16>()) as _;
            parts.stride.header.cmsg_level = libc::SOL_UDP;
            parts.stride.header.cmsg_type = libc::UDP_SEGMENT;
            parts.stride.value = train.stride as u16;
            header.msg_control = (&raw mut parts.stride).cast();
            header.msg_controllen = size_of::<Stride<u16>>() as _;
        }
        len += 1;
    }
    // SAFETY: the first `len` headers are written. They point into `parts` and the trains, which outlive the call, and which
    // the kernel only reads.
    count(unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr().cast(), len, 0) })
}

/// Reads a train into each [`LONGEST`] bytes of `space`, as far as there are any, and says how many.
pub fn receive(
    socket: BorrowedFd,
    space: &mut [u8],
    each: &mut dyn FnMut(Train<&[u8]>),
) -> io::Result<usize> {
    // SAFETY: all are C structures of numbers and pointers, for which zero is a value.
    let (mut parts, mut headers): (
        [Parts<sockaddr_storage, c_int>; RECEIVED],
        [mmsghdr; RECEIVED],
    ) = unsafe { zeroed() };
    let mut len = 0;
    for ((parts, header), slot) in
        parts.iter_mut().zip(&mut headers).zip(space.chunks_exact_mut(LONGEST))
    {
        parts.bytes = iovec { iov_base: slot.as_mut_ptr().cast(), iov_len: slot.len() };
        let header = &mut header.msg_hdr;
        header.msg_name = (&raw mut parts.address).cast();
        header.msg_namelen = size_of::<sockaddr_storage>() as _;
        header.msg_iov = &raw mut parts.bytes;
        header.msg_iovlen = 1;
        header.msg_control = (&raw mut parts.stride).cast();
        header.msg_controllen = size_of::<Stride<c_int>>() as _;
        len += 1;
    }
    // SAFETY: the first `len` headers point into `parts` and `space`, with their true lengths, and nothing else uses those meanwhile.
    let received = count(unsafe {
        libc::recvmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), len, 0, std::ptr::null_mut())
    })?;

    for ((parts, header), slot) in
        parts.iter().zip(&headers).zip(space.chunks_exact(LONGEST)).take(received)
    {
        // SAFETY: the kernel wrote an address of that length there.
        let address = unsafe {
            SocketAddrAny::read((&raw const parts.address).cast(), header.msg_hdr.msg_namelen)
        };
        let Ok(peer) = SocketAddr::try_from(address) else { continue };
        let bytes = &slot[..header.msg_len as usize];
        let Stride { header, value } = &parts.stride;
        let joined = (header.cmsg_level, header.cmsg_type) == (libc::SOL_UDP, libc::UDP_GRO);
        each(Train { peer, bytes, stride: if joined { *value as usize } else { bytes.len() } });
    }
    Ok(received)
}
