//! Loading a plugin, and calling it.

#![expect(unsafe_code, reason = "a plugin is called through C")]

use std::ffi::{CStr, CString};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use std::task::{Context, Poll};

use bytes::Bytes;
use libloading::Library;
use tactus_abi::{Request, raw};
use tactus_host::{come_back, watch};
use tactus_link::{Qos, Train};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::listener::{Listener, listening};

/// A plugin that has been loaded. It never is unloaded, as it may have started threads.
#[derive(Clone, Copy)]
pub struct Plugin(raw::Adapter);

impl Plugin {
    /// Loads the file, and the libraries that it needs.
    pub fn load(path: &Path) -> io::Result<Self> {
        let wrong = |why: String| {
            io::Error::new(ErrorKind::InvalidData, format!("{} {why}", path.display()))
        };
        if !path.is_file() {
            return Err(wrong("is not there".into()));
        }
        let path = std::path::absolute(path)?;
        // SAFETY: the node file's owner vouches for it.
        let library = unsafe { Library::new(&path) }.map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            wrong(format!("cannot be loaded: {cause}"))
        })?;
        // SAFETY: every version of the table begins with its number, and the rest is read only if that is ours.
        let table = unsafe {
            let table = *Box::leak(Box::new(library))
                .get::<*const raw::Adapter>("tactus_adapter")
                .map_err(|_| wrong("exports no `tactus_adapter`".into()))?;
            match *table.cast::<u32>() {
                raw::VERSION => *table,
                theirs => {
                    let ours = raw::VERSION;
                    return Err(wrong(format!(
                        "is for version {theirs} of the interface, not {ours}"
                    )));
                }
            }
        };
        let raw::Adapter { open, set_qos, poll, close, connect, send_frame, forget, .. } = table;
        let has_frames = connect.is_some() && send_frame.is_some() && forget.is_some();
        let has_basics = open.is_some() && set_qos.is_some() && poll.is_some() && close.is_some();
        if !has_basics || table.send_datagrams.is_none() && !has_frames {
            return Err(wrong("lacks a function in its `tactus_adapter`".into()));
        }
        Ok(Self(table))
    }

    /// Whether it moves whole frames, and not datagrams.
    pub fn is_reliable(self) -> bool {
        self.0.send_datagrams.is_none()
    }

    /// Call it on the loop that will use the end.
    pub fn open(self, Request { address, settings, secret }: Request) -> io::Result<End> {
        let words = settings.iter().map(|(key, value)| CString::new(format!("{key}={value}")));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let list = Vec::from_iter(words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]));
        let mut opening = raw::Opening {
            settings: list.as_ptr(),
            secret,
            address: address.into(),
            descriptors: [-1; 4],
            error: [0; 512],
        };
        // SAFETY: the list ends in NULL, and outlives the call.
        let handle = unsafe { self.0.open.expect(CHECKED)(&mut opening) };
        if handle.is_null() {
            let said = CStr::from_bytes_until_nul(&opening.error).unwrap_or_default();
            return Err(io::Error::other(said.to_string_lossy()));
        }
        let address = opening.address.into();
        let mut end = End { table: self.0, handle, address, watched: Vec::new(), has_work: true };
        for (bit, &descriptor) in opening.descriptors.iter().enumerate().filter(|one| *one.1 >= 0) {
            // SAFETY: the end has it open.
            let own = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?;
            end.watched.push((1 << bit, watch(own, Interest::READABLE)?));
        }
        Ok(end)
    }
}

const CHECKED: &str = "the table was checked as it was loaded";

/// One class's end of a plugin's channel.
pub struct End {
    table: raw::Adapter,
    handle: raw::End,
    pub(crate) address: SocketAddr,
    watched: Vec<(u32, AsyncFd<OwnedFd>)>,
    /// Whether it is to be polled though no descriptor says so.
    has_work: bool,
}

/// Calls one of the plugin's functions.
macro_rules! call {
    ($end:ident.$function:ident($($argument:expr),*)) => {
        // SAFETY: the end is open, and stays on its thread. The arguments are borrowed for the call.
        unsafe { $end.table.$function.expect(CHECKED)($end.handle, $($argument),*) }
    };
}

impl End {
    /// Marks all that is sent from now on.
    pub fn set_qos(&mut self, Qos { dscp, priority }: Qos) -> io::Result<()> {
        match call!(self.set_qos(dscp, priority)) {
            0 => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }

    /// Lets it work if it has any, and sees to it that the task is woken for more.
    pub(crate) fn poll(&mut self, cx: &mut Context, listener: &mut dyn Listener) {
        let mut readable = 0;
        for (bit, descriptor) in &self.watched {
            while let Poll::Ready(Ok(mut readiness)) = descriptor.poll_read_ready(cx) {
                readiness.clear_ready();
                readable |= bit;
            }
        }
        if readable != 0 || self.has_work {
            self.has_work = listening(listener, |node| call!(self.poll(readable, node)));
        }
        if self.has_work {
            come_back(cx);
        }
    }

    pub(crate) fn send_datagrams<'a>(
        &mut self,
        datagrams: impl Iterator<Item = Train<&'a [u8]>>,
        list: &mut Vec<raw::Datagram>,
    ) -> usize {
        list.clear();
        list.extend(
            datagrams.map(|one| raw::Datagram { peer: one.peer.into(), bytes: one.bytes.into() }),
        );
        self.has_work = true;
        call!(self.send_datagrams(list.as_ptr(), list.len()))
    }

    pub(crate) fn connect(&mut self, peer: SocketAddr) {
        self.has_work = true;
        call!(self.connect(&peer.into()));
    }

    /// With a ticket, the caller must keep the parts until that is released or the end is dropped.
    pub(crate) fn send_frame(
        &mut self,
        peer: SocketAddr,
        head: &[u8],
        parts: &[Bytes],
        ticket: u64,
    ) {
        let parts: Vec<raw::Bytes> = parts.iter().map(|part| (&**part).into()).collect();
        self.has_work = true;
        call!(self.send_frame(&peer.into(), head.into(), parts.as_ptr(), parts.len(), ticket));
    }

    pub(crate) fn forget(&mut self, region: u64) {
        call!(self.forget(region));
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.watched.clear();
        call!(self.close());
    }
}
