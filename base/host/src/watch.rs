//! Having an event loop wake a task.

#![expect(
    unsafe_code,
    reason = "Tokio has no safe type for an eventfd, a timer or a packet socket"
)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::pin::pin;
use std::task::Context;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Has this thread's loop watch a descriptor for one thing alone.
pub fn watch<T: AsRawFd + From<OwnedFd>>(descriptor: T, what: Interest) -> io::Result<AsyncFd<T>> {
    // SAFETY: `T` owns its descriptor, which so stays open until the `AsyncFd` drops it.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, what) }?)
}

/// Wakes the task again. Unlike a plain wake, that comes after the loop has asked the kernel for events and done its other work.
pub fn come_back(cx: &mut Context) {
    let _ = pin!(tokio::task::yield_now()).poll(cx);
}
