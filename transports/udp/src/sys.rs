//! The system calls for batches, segmentation offload and launch times, which `rustix` does not have.

#![expect(unsafe_code, reason = "raw system calls")]

use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::{c_int, cmsghdr, iovec, mmsghdr, msghdr, sockaddr_storage};
use rustix::net::SocketAddrAny;
use tactus_link::Train;

/// Trains in one call.
const SENT: usize = 32;
pub const RECEIVED: usize = 8;

/// No train is longer.
pub const LONGEST: usize = 64 << 10;

/// A control message that holds one number. On Linux the value follows the header with no gap.
#[repr(C)]
struct Control<T> {
    header: cmsghdr,
    value: T,
}

/// What a message's header points to.
struct Parts<A, T> {
    address: A,
    bytes: iovec,
    control: Control<T>,
}

fn count(result: c_int) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

pub fn set_option<T: Copy>(
    socket: BorrowedFd,
    level: c_int,
    name: c_int,
    value: T,
) -> io::Result<()> {
    // SAFETY: the pointer and the length are those of `value`.
    count(unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            name,
            (&raw const value).cast(),
            size_of::<T>() as _,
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
        let (control, blank) = unsafe { (zeroed(), zeroed()) };
        let parts = parts.write(Parts { address: train.peer.into(), bytes, control });
        let header = &mut header.write(blank).msg_hdr;
        header.msg_name = parts.address.as_mut_ptr().cast();
        header.msg_namelen = parts.address.addr_len();
        header.msg_iov = &raw mut parts.bytes;
        header.msg_iovlen = 1;
        if train.stride < train.bytes.len() {
            parts.control.header.cmsg_len = (size_of::<cmsghdr>() + size_of::<u16>()) as _;
            parts.control.header.cmsg_level = libc::SOL_UDP;
            parts.control.header.cmsg_type = libc::UDP_SEGMENT;
            parts.control.value = train.stride as u16;
            header.msg_control = (&raw mut parts.control).cast();
            header.msg_controllen = size_of::<Control<u16>>() as _;
        }
        len += 1;
    }
    // SAFETY: the first `len` headers are written. They point into `parts` and the trains, which outlive the call, and which
    // the kernel only reads.
    count(unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr().cast(), len, 0) })
}

/// Hands one datagram to the kernel, for the time `launch` on the socket's clock.
pub fn send_at(socket: BorrowedFd, datagram: Train<&[u8]>, launch: u64) -> io::Result<()> {
    let mut address = SocketAddrAny::from(datagram.peer);
    let mut bytes = iovec {
        iov_base: datagram.bytes.as_ptr().cast_mut().cast(),
        iov_len: datagram.bytes.len(),
    };
    // SAFETY: both are C structures of numbers and pointers, for which zero is a value.
    let (mut control, mut header): (Control<u64>, msghdr) = unsafe { zeroed() };
    control.header.cmsg_len = size_of::<Control<u64>>() as _;
    control.header.cmsg_level = libc::SOL_SOCKET;
    control.header.cmsg_type = libc::SCM_TXTIME;
    control.value = launch;
    header.msg_name = address.as_mut_ptr().cast();
    header.msg_namelen = address.addr_len();
    header.msg_iov = &raw mut bytes;
    header.msg_iovlen = 1;
    header.msg_control = (&raw mut control).cast();
    header.msg_controllen = size_of::<Control<u64>>() as _;
    // SAFETY: the header points to locals and the datagram, with their true lengths. The kernel only reads them.
    count(unsafe { libc::sendmsg(socket.as_raw_fd(), &raw const header, 0) } as c_int).map(drop)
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
        parts.iter_mut().zip(&mut headers).zip(space.as_chunks_mut::<LONGEST>().0)
    {
        parts.bytes = iovec { iov_base: slot.as_mut_ptr().cast(), iov_len: slot.len() };
        let header = &mut header.msg_hdr;
        header.msg_name = (&raw mut parts.address).cast();
        header.msg_namelen = size_of::<sockaddr_storage>() as _;
        header.msg_iov = &raw mut parts.bytes;
        header.msg_iovlen = 1;
        header.msg_control = (&raw mut parts.control).cast();
        header.msg_controllen = size_of::<Control<c_int>>() as _;
        len += 1;
    }
    // SAFETY: the first `len` headers point into `parts` and `space`, with their true lengths, and nothing else uses those meanwhile.
    let received = count(unsafe {
        libc::recvmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), len, 0, std::ptr::null_mut())
    })?;

    for ((parts, header), slot) in
        parts.iter().zip(&headers).zip(space.as_chunks::<LONGEST>().0).take(received)
    {
        // SAFETY: the kernel wrote an address of that length there.
        let address = unsafe {
            SocketAddrAny::read((&raw const parts.address).cast(), header.msg_hdr.msg_namelen)
        };
        let Ok(peer) = SocketAddr::try_from(address) else { continue };
        let bytes = &slot[..header.msg_len as usize];
        let Control { header, value } = &parts.control;
        let joined = (header.cmsg_level, header.cmsg_type) == (libc::SOL_UDP, libc::UDP_GRO);
        each(Train { peer, bytes, stride: if joined { *value as usize } else { bytes.len() } });
    }
    Ok(received)
}
