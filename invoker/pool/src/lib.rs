//! The node's side of the invoker: a pool of worker processes for each segment of a version.
//!
//! The pools live on the workflow's loop. Each [`Turn`] of that loop collects the workers' replies
//! and deals them the broker's backlog.

mod affinity;
mod growth;
mod launcher;
mod lease;
mod pool;
mod pools;
mod process;
mod rouser;
mod seats;
mod site;
mod sizing;
mod worker;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use tokio::io::{Interest, unix::AsyncFd};

pub use launcher::Launcher;
pub use lease::refuse;
pub use pool::Health;
pub use pools::{Pools, Signals, Turn};
pub use seats::Seats;
pub use site::{Output, Posting, Site};

/// Has the loop watch a descriptor for input.
fn watch<T: AsRawFd + From<OwnedFd>>(descriptor: T) -> io::Result<AsyncFd<T>> {
    tactus_host::watch(descriptor, Interest::READABLE)
}
