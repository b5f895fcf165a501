//! One connection's part of the registered memory, and its credits.
//!
//! A message is sent only when the peer has a buffer posted for it, and each says how many its sender has posted again.
//! The last credit is spent only on a message that returns some, so the two ends never both run out.

use std::io;
use std::ops::Range;
use std::rc::Rc;

use tactus_abi::Node;

use crate::conversation::{Conversation, Transfer};
use crate::record::MESSAGE;
use crate::verbs::{Connection, Memory};

/// Messages in flight each way.
const MESSAGES: usize = 16;
/// Writes in flight, and the size of each.
const WRITES: (usize, usize) = (4, 64 << 10);
/// The memory of one line: its buffers for receiving, for sending and for writing.
pub const SEAT: usize = 2 * MESSAGES * MESSAGE + WRITES.0 * WRITES.1;
/// The most completions that it can have waiting.
pub const DEPTH: usize = 2 * MESSAGES + WRITES.0;

/// The last byte of a tag is one of these, or else the buffer that a message came into. The rest is the line's serial.
const SENT: u8 = 0xfe;
const WRITTEN: u8 = 0xff;

/// Buffers that are posted in turn, and are done in the same order.
#[derive(Default)]
struct Turns {
    posted: usize,
    done: usize,
}

pub struct Line {
    pub connection: Connection,
    /// No other line of this end has had it.
    pub serial: u64,
    pub seat: usize,
    memory: Rc<Memory>,
    credits: usize,
    /// The buffers that have been posted again since the peer was last told.
    owed: usize,
    sends: Turns,
    writes: Turns,
    /// Whether a message is to go even if it has nothing to say.
    pub is_due: bool,
}

impl Line {
    pub fn new(connection: Connection, serial: u64, seat: usize, memory: Rc<Memory>) -> Self {
        let (owed, sends, writes, is_due) = Default::default();
        Self { connection, serial, seat, memory, credits: MESSAGES, owed, sends, writes, is_due }
    }

    pub fn serial_of(tag: u64) -> u64 {
        tag >> 8
    }

    fn tag(&self, last: u8) -> u64 {
        self.serial << 8 | u64::from(last)
    }

    fn buffer(&self, number: usize, len: usize) -> Range<usize> {
        let start = self.seat * SEAT + number * MESSAGE;
        start..start + len
    }

    fn listen(&self, number: usize) -> io::Result<()> {
        self.connection.receive(self.tag(number as u8), self.buffer(number, MESSAGE))
    }

    pub fn equip(&mut self) -> io::Result<()> {
        self.connection.equip(&self.memory, MESSAGES + WRITES.0, MESSAGES)?;
        (0..MESSAGES).try_for_each(|number| self.listen(number))
    }

    /// Acts on work that is over, and has `hear` the records of a message. None if anything is amiss.
    pub fn complete(
        &mut self,
        tag: u64,
        len: usize,
        hear: impl FnOnce(&[u8]) -> Option<()>,
    ) -> Option<()> {
        match tag as u8 {
            SENT => self.sends.done += 1,
            WRITTEN => self.writes.done += 1,
            number => {
                self.memory.with(self.buffer(number.into(), len), |message| {
                    let (&credits, records) = message.split_first()?;
                    self.credits += usize::from(credits);
                    hear(records)
                })?;
                self.listen(number.into()).ok()?;
                self.owed += 1;
            }
        }
        Some(())
    }

    /// Whether the peer has every message that was posted.
    pub fn is_delivered(&self) -> bool {
        self.sends.posted == self.sends.done
    }

    /// Posts all that it can.
    pub fn flush(&mut self, conversation: &mut Conversation, node: &mut Node) -> io::Result<()> {
        loop {
            let has_written = match conversation.advance(node) {
                Some(transfer) => self.write(transfer)?,
                None => false,
            };
            if !self.send(conversation)? && !has_written {
                return Ok(());
            }
        }
    }

    fn write(&mut self, Transfer { parts, to }: Transfer) -> io::Result<bool> {
        if self.writes.posted - self.writes.done == WRITES.0 {
            return Ok(false);
        }
        let start = self.buffer(2 * MESSAGES, 0).start + self.writes.posted % WRITES.0 * WRITES.1;
        let len = self.memory.with(start..start + WRITES.1, |space| parts.take(space));
        self.connection.send(self.tag(WRITTEN), start..start + len, Some(*to))?;
        (self.writes.posted, to.0) = (self.writes.posted + 1, to.0.wrapping_add(len as u64));
        Ok(true)
    }

    /// Sends one message, if there is cause and room.
    pub fn send(&mut self, conversation: &mut Conversation) -> io::Result<bool> {
        let has_cause = conversation.has_records() || self.owed >= MESSAGES / 2 || self.is_due;
        let has_credit = self.credits > usize::from(self.owed == 0);
        if !has_cause || !has_credit || self.sends.posted - self.sends.done == MESSAGES {
            return Ok(false);
        }
        let number = MESSAGES + self.sends.posted % MESSAGES;
        let len = self.memory.with(self.buffer(number, MESSAGE), |space| {
            space[0] = self.owed as u8;
            1 + conversation.take_records(&mut space[1..])
        });
        self.connection.send(self.tag(SENT), self.buffer(number, len), None)?;
        (self.credits, self.owed, self.is_due) = (self.credits - 1, 0, false);
        self.sends.posted += 1;
        Ok(true)
    }
}
