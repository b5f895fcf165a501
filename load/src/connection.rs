//! One keep-alive connection, with at most one request on it.

use std::io;
use std::os::fd::OwnedFd;

use rustix::event::epoll::{self, EventData, EventFlags};

use crate::reply::{Reader, Reply, invalid};
use crate::schedule::Turn;
use crate::stream::Stream;

/// A request on its way.
struct Exchange {
    turn: Turn,
    written: usize,
    reader: Reader,
}

pub(crate) struct Connection {
    stream: Stream,
    key: u64,
    writing: bool,
    exchange: Option<Exchange>,
}

impl Connection {
    /// Level-triggered, so one read a wake-up is enough, with no second to find the socket empty.
    pub fn watch(stream: Stream, poller: &OwnedFd, slot: usize) -> io::Result<Self> {
        let key = slot as u64;
        epoll::add(poller, &stream, EventData::new_u64(key), EventFlags::IN)?;
        Ok(Self { stream, key, writing: false, exchange: None })
    }

    pub fn begin(&mut self, turn: Turn) {
        self.exchange = Some(Exchange { turn, written: 0, reader: Reader::default() });
    }

    /// The request that it carries.
    pub fn turn(&self) -> Option<Turn> {
        self.exchange.as_ref().map(|exchange| exchange.turn)
    }

    /// Whether what it has read calls for a write.
    pub fn must_answer(&self) -> bool {
        self.stream.has_unsent()
    }

    /// Writes what fits of the rest of `request`. True if this call wrote its first byte.
    pub fn write(&mut self, request: &[u8], poller: &OwnedFd) -> io::Result<bool> {
        let Some(exchange) = &mut self.exchange else { return Ok(false) };
        let before = exchange.written;
        let (count, writing) = self.stream.send(&request[before..])?;
        exchange.written += count;
        if writing != self.writing {
            // A socket is nearly always writable, so to ask for longer than needed would be to spin.
            let more = if writing { EventFlags::OUT } else { EventFlags::empty() };
            let key = EventData::new_u64(self.key);
            epoll::modify(poller, &self.stream, key, EventFlags::IN | more)?;
            self.writing = writing;
        }
        Ok(before == 0 && count > 0)
    }

    /// Reads once, and returns the reply if that completed it.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<Option<Reply>> {
        let mut whole: Option<Reply> = None;
        self.stream.receive(buffer, |bytes| {
            match (&mut self.exchange, &mut whole) {
                // TLS can bring a reply and the end of the stream in one read.
                (_, Some(reply)) if bytes.is_empty() => reply.keep_alive = false,
                (Some(exchange), None) => whole = exchange.reader.feed(bytes)?,
                _ => return Err(invalid("something unasked")),
            }
            Ok(())
        })?;
        let Some(reply) = whole else { return Ok(None) };
        self.exchange = None;
        // After an early refusal, the server would take the next request for the rest of this one.
        Ok(Some(Reply { keep_alive: reply.keep_alive && !self.writing, ..reply }))
    }
}
