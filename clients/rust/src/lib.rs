//! Lets a program invoke workflows and use topics on its own host, through shared memory.
//!
//! ```no_run
//! # fn main() -> tactus_client::Result<()> {
//! let node = tactus_client::Node::find()?;
//! let workflow = node.workflow("shout")?;
//! let mut buffer = workflow.borrow(5)?;
//! buffer.copy_from_slice(b"hello");
//! let output = buffer.send()?;
//! assert_eq!(output.body(), b"HELLO");
//! # Ok(()) }
//! ```
//!
//! A [`Sender`] or a [`Subscriber`] belongs to one thread, with all that it lends.

mod loan;
mod session;

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;
use std::{env, io};

use tactus_attach::{Purpose, Request, SOCKET};

pub use crate::loan::{Buffer, Event};
use crate::session::Session;

/// What goes wrong.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The node said no, or the run failed.
    #[error("{detail}")]
    Refused {
        /// As it would be over HTTP.
        status: u16,
        /// Why.
        detail: String,
    },
    /// The node has stopped. Attach again.
    #[error("the node has gone")]
    Gone,
    /// The node cannot be reached.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// With this crate's error.
pub type Result<T> = std::result::Result<T, Error>;

/// How to reach a node.
#[derive(Debug, Clone)]
pub struct Node {
    socket: PathBuf,
    spin: Duration,
}

impl Node {
    /// The one at `$TACTUS_SOCKET`, or else the one in the state folder.
    pub fn find() -> Result<Self> {
        let named = |key| env::var_os(key).filter(|path| !path.is_empty()).map(PathBuf::from);
        let home = || named("TACTUS_HOME").or_else(|| Some(dirs::state_dir()?.join("tactus")));
        let socket = named("TACTUS_SOCKET").or_else(|| Some(home()?.join(SOCKET)));
        Ok(Self::at(
            socket.ok_or_else(|| io::Error::other("there is no home folder; set TACTUS_SOCKET"))?,
        ))
    }

    /// The one at this socket.
    pub fn at(socket: impl Into<PathBuf>) -> Self {
        Self { socket: socket.into(), spin: Duration::ZERO }
    }

    /// Has each wait poll for this long before it sleeps. The node then polls for the next request too.
    pub fn spinning(self, spin: Duration) -> Self {
        Self { spin, ..self }
    }

    /// For running a workflow. It goes on working through deploys.
    pub fn workflow(&self, name: &str) -> Result<Sender> {
        Session::open(self, Purpose::Invoke, name).map(Sender)
    }

    /// For publishing to a topic.
    pub fn publisher(&self, topic: &str) -> Result<Sender> {
        Session::open(self, Purpose::Publish, topic).map(Sender)
    }

    /// For the events that a topic has kept, and all that are published once this has returned.
    pub fn subscribe(&self, topic: &str) -> Result<Subscriber> {
        Session::open(self, Purpose::Subscribe, topic).map(Subscriber)
    }
}

/// The way to one workflow or topic.
pub struct Sender(Rc<Session>);

impl Sender {
    /// A buffer of `len` bytes in shared memory. It holds whatever was there before.
    pub fn borrow(&self, len: usize) -> Result<Buffer> {
        let mut loan = match self.0.take_spare(len) {
            Some(spare) => spare,
            None => self.0.ask(Request::Borrow(len))?,
        };
        loan.body.end = loan.body.start + len;
        Ok(Buffer::new(self.0.clone(), loan))
    }

    /// Borrows a buffer, copies `body` into it, and sends it.
    pub fn send(&self, body: &[u8]) -> Result<Event> {
        let mut buffer = self.borrow(body.len())?;
        buffer.copy_from_slice(body);
        buffer.send()
    }
}

/// One reader of a topic. If it falls behind it loses the oldest events, and holds up no one.
pub struct Subscriber(Rc<Session>);

impl Subscriber {
    /// The next event, or none if `timeout` passes first.
    pub fn next(&self, timeout: Option<Duration>) -> Result<Option<Event>> {
        Ok(self.0.wait(timeout)?.map(|loan| Event::new(self.0.clone(), loan)))
    }
}
