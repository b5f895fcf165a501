//! One attachment to a node: its socket, its rings, and the arenas that it has mapped.

use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};
use tactus_attach::{ARENAS, Counter, Hello, Purpose, Request, VERSION, Welcome, with_short_path};
use tactus_shm::{Mapping, Shared, Socket};

use crate::{Error, Node, Result};

/// How often a sleeper looks whether the node is still there.
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub(crate) struct Session {
    socket: Socket,
    pub counter: Shared<Counter>,
    doorbell: OwnedFd,
    pub spin: Duration,
    arenas: RefCell<[Option<Rc<Mapping>>; ARENAS]>,
    spare: RefCell<Option<Loan>>,
}

/// Bytes that the node has lent. With the id 0 there are none.
#[derive(Default)]
pub(crate) struct Loan {
    pub id: u64,
    pub arena: Option<Rc<Mapping>>,
    pub body: Range<usize>,
    pub attributes: Range<usize>,
    pub sequence: u64,
}

impl Session {
    pub fn open(node: &Node, purpose: Purpose, name: &str) -> Result<Rc<Self>> {
        let socket =
            socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None);
        let socket = socket.map_err(io::Error::from)?;
        with_short_path(&node.socket, |path| Ok(connect(&socket, &SocketAddrUnix::new(path)?)?))
            .map_err(|why| {
                io::Error::new(
                    why.kind(),
                    format!("cannot reach a node at {}: {why}", node.socket.display()),
                )
            })?;
        let socket = Socket::from(socket);
        socket.send(&Hello { version: VERSION, purpose, name: name.into() }, &[])?;
        let (welcome, []): (Welcome, _) = socket.receive()?;
        welcome.map_err(|(status, detail)| Error::Refused { status, detail })?;
        let ((), [counter, doorbell]) = socket.receive()?;
        let (arenas, spare) = Default::default();
        let session = Self {
            socket,
            counter: Shared::open(counter)?,
            doorbell,
            spin: node.spin,
            arenas,
            spare,
        };
        if purpose == Purpose::Subscribe {
            session.map(0)?;
        }
        Ok(session.into())
    }

    /// The buffer that came with the last answer, if it has room.
    pub fn take_spare(&self, len: usize) -> Option<Loan> {
        self.spare.borrow_mut().take_if(|spare| spare.body.len() >= len)
    }

    pub fn ask(&self, request: Request) -> Result<Loan> {
        if !self.counter.ask(request) {
            return Err(Error::Gone);
        }
        if self.counter.node_bell.needs_ringing() {
            rustix::io::write(&self.doorbell, &1u64.to_ne_bytes()).map_err(io::Error::from)?;
        }
        self.wait(None)?.ok_or(Error::Gone)
    }

    /// It is not worth waking the node for: that looks before it lends more, and once a second.
    pub fn release(&self, id: u64) {
        // The ring has room for all that can be held, so only a node that is gone leaves it full.
        _ = id != 0 && self.counter.ask(Request::Release(id));
    }

    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<Loan>> {
        let (began, bell) = (Instant::now(), &self.counter.client_bell);
        let answer = loop {
            if let Some(answer) = self.counter.take_answer() {
                break answer;
            }
            let waited = began.elapsed();
            let left = timeout.unwrap_or(Duration::MAX).saturating_sub(waited);
            if (left.is_zero() || waited >= self.spin + LOOK_EVERY) && self.is_alone()? {
                // Its last word may have come since.
                break self.counter.take_answer().ok_or(Error::Gone)?;
            } else if left.is_zero() {
                return Ok(None);
            } else if waited < self.spin {
                // A plain spin would hold up the node or its worker, when they share this core.
                thread::yield_now();
                continue;
            }
            bell.arm();
            let answer = self.counter.take_answer();
            if answer.is_none() {
                bell.sleep_for(left.min(LOOK_EVERY));
            }
            bell.disarm();
            if let Some(answer) = answer {
                break answer;
            }
        };
        if answer.status >= 400 {
            let detail =
                String::from_utf8_lossy(&self.counter.read_text(answer.attributes.end)).into();
            return Err(Error::Refused { status: answer.status, detail });
        }
        if answer.is_new {
            self.map(answer.arena)?;
        }
        let (arena, (spare, room)) = (self.arenas.borrow()[answer.arena].clone(), answer.spare);
        if spare != 0 {
            let old = self.spare.replace(Some(Loan {
                id: spare,
                arena: arena.clone(),
                body: room,
                ..Loan::default()
            }));
            old.into_iter().for_each(|old| self.release(old.id));
        }
        Ok(Some(Loan {
            id: answer.id,
            arena,
            body: answer.body,
            attributes: answer.attributes,
            sequence: answer.sequence,
        }))
    }

    fn map(&self, place: usize) -> io::Result<()> {
        let ((), [arena]) = self.socket.receive()?;
        self.arenas.borrow_mut()[place] = Some(Mapping::open(arena)?.into());
        Ok(())
    }

    fn is_alone(&self) -> io::Result<bool> {
        let mut watched = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        Ok(retry_on_intr(|| poll(&mut watched, Some(&Timespec::default())))? > 0)
    }
}
