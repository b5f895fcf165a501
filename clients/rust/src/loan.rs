//! Bytes in the node's shared memory, which go back when they are dropped.
#![expect(unsafe_code, reason = "several buffers write to one mapping, each to its own part")]

use std::ops::{Deref, DerefMut, Range};
use std::rc::Rc;
use std::{mem, slice};

use tactus_attach::{MAX_TEXT, Request};

use crate::session::{Loan, Session};
use crate::{Error, Result};

/// An output, or an event of a topic, where it lies.
pub struct Event {
    session: Rc<Session>,
    loan: Loan,
}

impl Event {
    pub(crate) fn new(session: Rc<Session>, loan: Loan) -> Self {
        Self { session, loan }
    }

    /// Its bytes. A publish has none to give back, and nor has a run that a rule dropped.
    pub fn body(&self) -> &[u8] {
        self.bytes(&self.loan.body)
    }

    /// An attribute. In shared memory a NUL follows it.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.attributes().filter(|&(name, _)| name == key).last().map(|(_, value)| value)
    }

    /// All of them, oldest first. The last of a key counts.
    pub fn attributes(&self) -> impl Iterator<Item = (&str, &str)> {
        let text = str::from_utf8(self.bytes(&self.loan.attributes)).unwrap_or_default();
        let mut words = text.split('\0');
        std::iter::from_fn(move || words.next().zip(words.next()))
            .filter(|(key, _)| !key.starts_with("tactus."))
    }

    /// Its number in its topic. A gap shows how many events a subscriber has lost.
    pub fn sequence(&self) -> u64 {
        self.loan.sequence
    }

    fn bytes(&self, range: &Range<usize>) -> &[u8] {
        self.loan.arena.as_ref().map_or(&[], |arena| arena.bytes(range.clone()))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.session.release(self.loan.id);
    }
}

/// Bytes to fill, and then to send.
pub struct Buffer {
    lent: Event,
    attributes: Vec<u8>,
}

impl Buffer {
    pub(crate) fn new(session: Rc<Session>, loan: Loan) -> Self {
        Self { lent: Event::new(session, loan), attributes: Vec::new() }
    }

    /// Gives the event an attribute, such as `content-type` or `key`. They may take 4 KiB in all.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let entry = format!("{key}\0{value}\0");
        if entry.matches('\0').count() > 2 || self.attributes.len() + entry.len() > MAX_TEXT {
            let detail = format!("attributes hold no NUL, and take up to {MAX_TEXT} bytes in all");
            return Err(Error::Refused { status: 400, detail });
        }
        self.attributes.extend(entry.into_bytes());
        Ok(())
    }

    /// Makes it shorter.
    pub fn truncate(&mut self, len: usize) {
        let body = &mut self.lent.loan.body;
        body.end = body.start + len.min(body.len());
    }

    /// Publishes it, or runs the workflow and returns its output.
    pub fn send(mut self) -> Result<Event> {
        let Event { session, loan } = &mut self.lent;
        let (id, text) = (mem::take(&mut loan.id), session.counter.write_text(&self.attributes));
        let request =
            Request::Send { id, len: loan.body.len(), text, spins: !session.spin.is_zero() };
        Ok(Event::new(session.clone(), session.ask(request)?))
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.lent.body()
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        let Loan { arena: Some(arena), body, .. } = &self.lent.loan else { return &mut [] };
        // SAFETY: `start` checks the bounds, and the node lends this range to this buffer alone.
        unsafe { slice::from_raw_parts_mut(arena.start(body), body.len()) }
    }
}
