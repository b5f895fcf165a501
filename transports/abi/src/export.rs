//! Making the table that a plugin exports.
//!
//! Each function here is called by the node as the header says: with an end that `open` returned and `close` has not had,
//! from one thread, and with pointers that are good for the call. That is why each block below is sound.

#![expect(unsafe_code, clippy::undocumented_unsafe_blocks, reason = "one reason holds for all")]

use std::ffi::{CStr, c_int};
use std::os::fd::AsRawFd;
use std::slice;

use crate::raw::{self, Adapter};
use crate::{Datagrams, End, Frames, Node, Parts, Request};

const EINVAL: c_int = 22;

impl Adapter {
    const fn of<T: End>() -> Self {
        Self {
            version: raw::VERSION,
            open: Some(open::<T>),
            set_qos: Some(set_qos::<T>),
            poll: Some(poll::<T>),
            close: Some(close::<T>),
            send_datagrams: None,
            connect: None,
            send_frame: None,
            forget: None,
        }
    }

    /// Export it as `tactus_adapter`.
    pub const fn of_datagrams<T: Datagrams>() -> Self {
        Self { send_datagrams: Some(send_datagrams::<T>), ..Self::of::<T>() }
    }

    /// Likewise.
    pub const fn of_frames<T: Frames>() -> Self {
        Self {
            connect: Some(connect::<T>),
            send_frame: Some(send_frame::<T>),
            forget: Some(forget::<T>),
            ..Self::of::<T>()
        }
    }
}

unsafe extern "C" fn open<T: End>(opening: &mut raw::Opening) -> raw::End {
    let words = (0..).map(|index| unsafe { *opening.settings.add(index) });
    let settings = (words.take_while(|word| !word.is_null()))
        .filter_map(|word| unsafe { CStr::from_ptr(word) }.to_str().ok()?.split_once('='))
        .map(|(key, value)| (key.into(), value.into()))
        .collect();
    match T::open(&Request { address: opening.address.into(), settings, secret: opening.secret }) {
        Ok(end) => {
            opening.address = end.address().into();
            for (slot, descriptor) in opening.descriptors.iter_mut().zip(end.descriptors()) {
                *slot = descriptor.as_raw_fd();
            }
            Box::into_raw(Box::new(end)).cast()
        }
        Err(error) => {
            let room = opening.error.iter_mut().rev().skip(1).rev();
            room.zip(error.to_string().bytes()).for_each(|(slot, byte)| *slot = byte);
            std::ptr::null_mut()
        }
    }
}

unsafe extern "C" fn set_qos<T: End>(end: raw::End, dscp: u8, priority: u32) -> c_int {
    let done = unsafe { &mut *end.cast::<T>() }.set_qos(dscp, priority);
    done.map_or_else(|error| error.raw_os_error().unwrap_or(EINVAL), |()| 0)
}

unsafe extern "C" fn poll<T: End>(end: raw::End, readable: u32, node: *mut raw::Node) -> bool {
    unsafe { &mut *end.cast::<T>() }.poll(readable, &mut Node(node))
}

unsafe extern "C" fn close<T>(end: raw::End) {
    drop(unsafe { Box::from_raw(end.cast::<T>()) });
}

unsafe extern "C" fn send_datagrams<T: Datagrams>(
    end: raw::End,
    datagrams: *const raw::Datagram,
    count: usize,
) -> usize {
    let datagrams = unsafe { slice::from_raw_parts(datagrams, count) }.iter();
    let datagrams = datagrams.map(|one| (one.peer.into(), unsafe { one.bytes.get() }));
    unsafe { &mut *end.cast::<T>() }.send(datagrams)
}

unsafe extern "C" fn connect<T: Frames>(end: raw::End, &peer: &raw::Address) {
    unsafe { &mut *end.cast::<T>() }.connect(peer.into());
}

unsafe extern "C" fn send_frame<T: Frames>(
    end: raw::End,
    &peer: &raw::Address,
    head: raw::Bytes,
    parts: *const raw::Bytes,
    count: usize,
    ticket: u64,
) {
    let (end, head) = unsafe { (&mut *end.cast::<T>(), head.get()) };
    let parts = unsafe { slice::from_raw_parts(parts, count) }.iter().copied();
    match ticket {
        0 => end.send_small(peer.into(), head, parts.map(|part| unsafe { part.get() })),
        _ => end.send_large(peer.into(), head, Parts { rest: parts.collect(), ticket }),
    }
}

unsafe extern "C" fn forget<T: Frames>(end: raw::End, region: u64) {
    unsafe { &mut *end.cast::<T>() }.forget(region);
}
