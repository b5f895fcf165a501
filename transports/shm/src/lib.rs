//! Shared memory between a node and its workers: an [`Arena`] for bodies, [`Ring`]s for the
//! descriptors that point into it, and [`Bell`]s to wake the other side. A [`Socket`] hands
//! it over.
//!
//! It is all anonymous (`memfd`), so nothing is left to clean up after `kill -9`. The other side
//! may write anything anywhere: that can spoil the bytes of a body, but no index or length read
//! from shared memory is used unchecked.

mod allocator;
mod arena;
mod bell;
mod buffer;
mod mapping;
mod ring;
mod socket;

pub use allocator::Block;
pub use arena::Arena;
pub use bell::Bell;
pub use buffer::{Buffer, View};
pub use mapping::{Atomics, Mapping, Shared};
pub use ring::{Line, Ring};
pub use socket::Socket;

#[cfg(loom)]
use loom::sync::atomic;
#[cfg(not(loom))]
use std::sync::atomic;
