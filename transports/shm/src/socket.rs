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
const MAX_PACKET: usize = 8 << 10;
/// The packet that says that the message is in its first descriptor. No JSON starts so.
const IN_FILE: &[u8] = &[0];
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(4));

/// One end of a Unix packet socket. It never blocks: wait until it is ready.
///
/// A message of any size is a single packet, which any thread can send without a lock: JSON that
/// is too large for one travels in a `memfd`.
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
        let (json, mut file) = (serde_json::to_vec(message)?, None);
        if json.len() > MAX_PACKET {
            let file =
                file.insert(File::from(memfd_create("tactus-message", MemfdFlags::CLOEXEC)?));
            file.write_all(&json)?;
            file.rewind()?;
        }
        let packet = if file.is_some() { IN_FILE } else { &json };
        let descriptors = [file.as_ref().map(File::as_fd).as_slice(), descriptors].concat();
        let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(&descriptors)), "too many");
        sendmsg(&self.0, &[IoSlice::new(packet)], &mut control, SendFlags::NOSIGNAL)?;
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
        let mut json = vec![0; MAX_PACKET];
        let packet = &mut [IoSliceMut::new(&mut json)];
        let len = recvmsg(&self.0, packet, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
        if len == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        json.truncate(len);
        let lost =
            || io::Error::other("descriptors were lost; is the limit on open files reached?");
        let rights = control.drain().filter_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
            _ => None,
        });
        let mut descriptors = rights.flatten();
        if json == IN_FILE {
            let file = File::from(descriptors.next().ok_or_else(lost)?);
            // Only a file in memory has seals.
            fcntl_get_seals(&file)?;
            json.clear();
            file.take(limit).read_to_end(&mut json)?;
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_of_any_size_comes_whole_with_its_descriptors() {
        let (ours, theirs) = Socket::pair().unwrap();
        // Its quotes take two bytes.
        for len in [0, MAX_PACKET - 2, MAX_PACKET - 1, 1 << 20] {
            let text = "a".repeat(len);
            ours.send(&text, &[ours.as_fd(); 3]).unwrap();
            assert_eq!(theirs.receive::<String, 3>().unwrap().0, text);
            ours.send(&text, &[]).unwrap();
            assert_eq!(theirs.receive::<String, 0>().unwrap().0, text);
            ours.send(&text, &[]).unwrap();
            assert!(theirs.receive::<String, 1>().is_err());
        }
    }
}
