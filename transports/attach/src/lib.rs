//! What a node and a program on its host say to each other.
//!
//! The program connects to the node's socket and sends a [`Hello`]. It gets a [`Welcome`], and then a
//! [`Counter`] in shared memory with the node's `eventfd`. From there on requests and answers go by the
//! rings, and the socket only brings arenas, and tells each side when the other is gone.
#![expect(unsafe_code, reason = "only its author can vouch for a type in shared memory")]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use tactus_shm::{Atomics, Bell, Ring};

/// A node serves only programs that have the same.
pub const VERSION: u32 = 1;
/// The socket's name in a node's state folder.
pub const SOCKET: &str = "local.sock";
/// The most buffers and events that one program may hold or have waiting.
pub const MAX_HELD: usize = 1024;
/// The most bytes of attributes in a request.
pub const MAX_TEXT: usize = 4096;
/// How many arenas a program has mapped: those of a version and of its canary.
pub const ARENAS: usize = 2;

/// The first message.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    /// The program's [`VERSION`].
    pub version: u32,
    /// What it comes for.
    pub purpose: Purpose,
    /// The workflow or the topic.
    pub name: String,
}

/// What a program comes for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// To run a workflow.
    Invoke,
    /// To publish to a topic.
    Publish,
    /// To get a topic's events.
    Subscribe,
}

/// The answer: an HTTP status and the reason, if the program is refused.
pub type Welcome = Result<(), (u16, String)>;

/// The memory that a program and the node share, beside arenas.
#[repr(C)]
pub struct Counter {
    requests: Ring<{ 2 * MAX_HELD }, 4>,
    answers: Ring<MAX_HELD, 8>,
    /// The node's. It is rung by its `eventfd`.
    pub node_bell: Bell,
    /// The program's.
    pub client_bell: Bell,
    /// A request's attributes, and then the reason for its refusal.
    text: [AtomicU8; MAX_TEXT],
}

// SAFETY: it is `repr(C)`, and rings and bells hold nothing but atomic integers.
unsafe impl Atomics for Counter {}

/// From a program.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Request {
    /// Lend a buffer of this size.
    Borrow(usize),
    /// Publish or run what is in a borrowed buffer.
    Send {
        /// Which.
        id: u64,
        /// How much of it.
        len: usize,
        /// The bytes of attributes in the counter's text.
        text: usize,
        /// Whether the program spins, and so will soon ask again.
        spins: bool,
    },
    /// Take back a buffer or an event. It gets no answer.
    Release(u64),
}

/// From the node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Answer {
    /// As in HTTP. From 400 up, `attributes` is where the reason is in the counter's text.
    pub status: u16,
    /// The name of what it lends, or 0.
    pub id: u64,
    /// Which arena that is in.
    pub arena: usize,
    /// Where its body is.
    pub body: Range<usize>,
    /// Where its attributes are.
    pub attributes: Range<usize>,
    /// For an event of a topic, its number there.
    pub sequence: u64,
    /// A buffer in the same arena for the next request: its name or 0, and where it is.
    pub spare: (u64, Range<usize>),
    /// Whether the socket has a new arena for that place.
    pub is_new: bool,
}

impl Counter {
    /// False if the ring is full.
    #[must_use]
    pub fn ask(&self, request: Request) -> bool {
        self.requests.push(match request {
            Request::Borrow(len) => [0, 0, len as u64, 0],
            Request::Send { id, len, text, spins } => {
                [1 + u64::from(spins), id, len as u64, text as u64]
            }
            Request::Release(id) => [3, id, 0, 0],
        })
    }

    /// The oldest request.
    pub fn take_request(&self) -> Option<Request> {
        let [kind, id, len, text] = self.requests.pop()?;
        Some(match kind {
            0 => Request::Borrow(len as usize),
            1 | 2 => Request::Send { id, len: len as usize, text: text as usize, spins: kind == 2 },
            _ => Request::Release(id),
        })
    }

    /// Adds an answer and wakes the program. False if the ring is full.
    #[must_use]
    pub fn answer(
        &self,
        Answer { status, id, arena, body, attributes, sequence, spare, is_new }: Answer,
    ) -> bool {
        let pair = |high: usize, low: usize| (high as u64) << 32 | low as u64;
        let is_pushed = self.answers.push([
            u64::from(status)
                | u64::from(is_new) << 16
                | (arena as u64) << 17
                | (spare.1.len() as u64) << 32,
            id,
            body.start as u64,
            attributes.start as u64,
            pair(body.len(), attributes.len()),
            sequence,
            spare.0,
            spare.1.start as u64,
        ]);
        self.client_bell.ring();
        is_pushed
    }

    /// The oldest answer. The node takes one back this way too.
    pub fn take_answer(&self) -> Option<Answer> {
        let [head, id, body, attributes, lens, sequence, spare, spare_start] =
            self.answers.pop()?;
        let range = |start: u64, len: u64| start as usize..start.saturating_add(len) as usize;
        Some(Answer {
            status: head as u16,
            id,
            arena: (head >> 17) as usize % ARENAS,
            body: range(body, lens >> 32),
            attributes: range(attributes, lens & u64::from(u32::MAX)),
            sequence,
            spare: (spare, range(spare_start, head >> 32)),
            is_new: head >> 16 & 1 != 0,
        })
    }

    /// Writes as much of `text` as fits, and says how much that is.
    pub fn write_text(&self, text: &[u8]) -> usize {
        self.text.iter().zip(text).map(|(cell, &byte)| cell.store(byte, Relaxed)).count()
    }

    /// A private copy.
    pub fn read_text(&self, len: usize) -> Vec<u8> {
        self.text.iter().take(len).map(|cell| cell.load(Relaxed)).collect()
    }
}

/// Calls `act` with a path to `socket` that is short enough to be a socket's address.
pub fn with_short_path<T>(
    socket: &Path,
    act: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    let socket = std::path::absolute(socket)?;
    let (folder, name) =
        socket.parent().zip(socket.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    let folder = File::open(folder)?;
    act(Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
}
