//! Whole messages, with descriptors, between two processes.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Seek, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::fs::{MemfdFlags, fcntl_get_seals, memfd_create};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, SocketFlags, SocketType, recvmsg, sendmsg, shutdown,
    socketpair,
};
use serde::{Serialize, de::DeserializeOwned};

const MAX_MESSAGE: u64 = 64 << 20;
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(4));

/// One end of a Unix packet socket. It never blocks: wait until it is ready.
///
/// A message's JSON travels in a `memfd`, so that one of any size is a single small packet, which
/// any thread can send without a lock.
#[derive(Debug)]
pub struct Socket(OwnedFd);

impl Socket {
    /// Two connected ends.
    pub fn pair() -> io::Result<(Self, Self)> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let (a, b) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        Ok((Self(a), Self(b)))
    }

    /// Takes the end that this process was given as its standard input.
    pub fn take_stdin() -> io::Result<Self> {
        let socket = io::stdin().as_fd().try_clone_to_owned()?;
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        Ok(Self(socket))
    }

    /// Sends `message` with up to three descriptors.
    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let mut json = File::from(memfd_create("tactus-message", MemfdFlags::CLOEXEC)?);
        json.write_all(&serde_json::to_vec(message)?)?;
        json.rewind()?;
        let descriptors = [&[json.as_fd()], descriptors].concat();
        let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(&descriptors)), "too many");
        sendmsg(&self.0, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Receives a message with its `N` descriptors. `UnexpectedEof` means the other end is gone.
    pub fn receive<T: DeserializeOwned, const N: usize>(&self) -> io::Result<(T, [OwnedFd; N])> {
        self.receive_within(MAX_MESSAGE)
    }

    /// The same from a sender that is not trusted: it can neither block this call nor make it long.
    pub fn receive_within<T: DeserializeOwned, const N: usize>(
        &self,
        limit: u64,
    ) -> io::Result<(T, [OwnedFd; N])> {
        let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut byte = [0];
        let packet = &mut [IoSliceMut::new(&mut byte)];
        if recvmsg(&self.0, packet, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let lost =
            || io::Error::other("descriptors were lost; is the limit on open files reached?");
        let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = control.drain().next() else {
            return Err(lost());
        };
        let (file, mut json) = (File::from(descriptors.next().ok_or_else(lost)?), Vec::new());
        // Only a file in memory has seals.
        fcntl_get_seals(&file)?;
        file.take(limit).read_to_end(&mut json)?;
        let descriptors = descriptors.collect::<Vec<_>>().try_into().map_err(|_| lost())?;
        Ok((serde_json::from_slice(&json)?, descriptors))
    }

    /// Says that nothing more will be sent. On a worker's socket, this has the worker killed.
    pub fn hang_up(&self) {
        // It fails only if the other end is gone already.
        let _ = shutdown(&self.0, Shutdown::Write);
    }

    /// Another descriptor for the same end.
    pub fn duplicate(&self) -> io::Result<OwnedFd> {
        self.0.try_clone()
    }
}

impl From<OwnedFd> for Socket {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
