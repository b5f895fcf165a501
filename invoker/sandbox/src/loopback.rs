//! A network with nothing on it but the worker's own loopback.
#![expect(unsafe_code, reason = "an interface's flags have no safe wrapper")]

use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use rustix::thread::UnshareFlags;

use crate::{checked, view};

/// It takes the privileges that making a mount namespace did.
pub(crate) fn enter() -> io::Result<()> {
    view::unshare(UnshareFlags::NEWNET)?;
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    let mut name = [0; libc::IFNAMSIZ];
    name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
    // SAFETY: the struct is plain data, for which zeroes are a value, and is the one that the ioctl reads.
    let status = unsafe {
        let mut request = libc::ifreq { ifr_name: name, ..std::mem::zeroed() };
        request.ifr_ifru.ifru_flags = libc::IFF_UP as i16;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request)
    };
    checked(status.into()).map(drop)
}
