//! Frames on one QUIC connection. Each end's first stream carries its small frames, and every later one a large frame.

use std::collections::VecDeque;
use std::time::Instant;

use bytes::Bytes;
use quinn_proto::{Dir, Event, ReadError, StreamEvent, StreamId, Transmit};
use rustc_hash::FxHashMap;

use crate::frame::{Decoder, Outbox, Violation};
use crate::pulse::{Health, Pulse};
use crate::tuning::TRAIN;
use crate::{MAX_PAYLOAD, Payload, SMALL_FRAME};

/// How far a connection has come. `Peers` moves it along.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Someone dialled us, and may not be who the packets say.
    Stranger,
    /// We dialled, or the handshake is done. The other end's greeting has yet to come.
    Opening,
    /// The other end has named its session, and it is the one to choose.
    Offered(u64),
    /// It carries the frames to and from that session.
    Chosen(u64),
}

pub enum News {
    /// The other end holds the key.
    Authentic,
    Frame(Bytes, Payload),
    Lost,
}

struct Reader {
    decoder: Decoder,
    ended: bool,
}

pub struct Connection {
    pub quic: quinn_proto::Connection,
    pub stage: Stage,
    pub outbox: Outbox,
    /// Whether it has a place in the line of those that may have something to send.
    pub in_line: bool,
    /// Our stream of small frames, once the handshake is done.
    small: Option<StreamId>,
    /// What is left of the large frames that wait for the peer's window.
    writers: FxHashMap<StreamId, VecDeque<Bytes>>,
    readers: FxHashMap<StreamId, Reader>,
    /// The readers that may hold a whole frame.
    fed: VecDeque<StreamId>,
    pulse: Pulse,
    lost: bool,
}

impl Connection {
    pub fn new(quic: quinn_proto::Connection, stage: Stage) -> Self {
        Self {
            quic,
            stage,
            outbox: Outbox::default(),
            in_line: false,
            small: None,
            writers: FxHashMap::default(),
            readers: FxHashMap::default(),
            fed: VecDeque::new(),
            pulse: Pulse::default(),
            lost: false,
        }
    }

    fn is_chosen(&self) -> bool {
        matches!(self.stage, Stage::Chosen(_))
    }

    /// The next thing that has happened. All the frames that came are told before the loss.
    pub fn news(&mut self) -> Option<News> {
        self.try_news().unwrap_or(Some(News::Lost))
    }

    fn try_news(&mut self) -> Result<Option<News>, Violation> {
        while let Some(event) = self.quic.poll() {
            match event {
                Event::Connected => {
                    self.small = Some(self.quic.streams().open(Dir::Uni).ok_or(Violation)?);
                    return Ok(Some(News::Authentic));
                }
                Event::ConnectionLost { .. } => self.lost = true,
                Event::Stream(StreamEvent::Readable { id }) => self.read(id)?,
                Event::Stream(StreamEvent::Writable { id }) => {
                    if let Some(rest) = self.writers.remove(&id) {
                        self.write_large(id, rest);
                    }
                }
                Event::Stream(StreamEvent::Stopped { .. }) => return Err(Violation),
                _ => {}
            }
        }
        // A large frame can overtake the word that this connection is chosen, and then it waits for that.
        while (self.is_chosen() || self.readers.is_empty())
            && let Some(id) = self.quic.streams().accept(Dir::Uni)
        {
            let limit = if id.index() == 0 { SMALL_FRAME as u64 } else { MAX_PAYLOAD };
            self.readers.insert(id, Reader { decoder: Decoder::new(limit), ended: false });
            self.read(id)?;
        }
        while let Some(&id) = self.fed.front() {
            if let Some(reader) = self.readers.get_mut(&id) {
                if let Some((head, payload)) = reader.decoder.pop()? {
                    return Ok(Some(News::Frame(head, payload)));
                }
                if reader.ended {
                    if id.index() == 0 || !reader.decoder.is_empty() {
                        return Err(Violation);
                    }
                    self.readers.remove(&id);
                }
            }
            self.fed.pop_front();
        }
        Ok(self.lost.then_some(News::Lost))
    }

    /// Feeds a stream's reader with all that has come in order.
    fn read(&mut self, id: StreamId) -> Result<(), Violation> {
        // Each packet of a train has an event of its own, and the first has read them all.
        if self.fed.back() == Some(&id) {
            return Ok(());
        }
        let Some(reader) = self.readers.get_mut(&id).filter(|reader| !reader.ended) else {
            return Ok(());
        };
        self.fed.push_back(id);
        let mut stream = self.quic.recv_stream(id);
        let mut chunks = stream.read(true).map_err(|_| Violation)?;
        while !reader.ended {
            match chunks.next(usize::MAX) {
                Ok(Some(chunk)) => reader.decoder.push(chunk.bytes),
                Ok(None) => reader.ended = true,
                Err(ReadError::Blocked) => break,
                Err(ReadError::Reset(_)) => return Err(Violation),
            }
        }
        Ok(())
    }

    /// Makes the next train of packets.
    pub fn transmit(&mut self, now: Instant, buffer: &mut Vec<u8>) -> Option<Transmit> {
        if let Some(small) = self.small {
            write(&mut self.quic, small, self.outbox.small());
            while !self.outbox.large().is_empty()
                && let Some(id) = self.quic.streams().open(Dir::Uni)
                && let Some(frame) = self.outbox.large().pop_front()
            {
                self.quic.send_stream(id).set_priority(-1).expect("the stream is new");
                self.write_large(id, frame);
            }
        }
        self.quic.poll_transmit(now, TRAIN, buffer)
    }

    fn write_large(&mut self, id: StreamId, mut chunks: VecDeque<Bytes>) {
        write(&mut self.quic, id, &mut chunks);
        if chunks.is_empty() {
            self.lost |= self.quic.send_stream(id).finish().is_err();
        } else {
            self.writers.insert(id, chunks);
        }
    }

    /// Takes the other end's pulse, and says whether that left anything to do.
    pub fn beat(&mut self) -> bool {
        let frames = self.quic.stats().frame_rx;
        let health = self
            .pulse
            .beat(frames.acks + frames.ping + frames.stream + frames.crypto, self.is_chosen());
        match health {
            Health::Well => {}
            Health::Quiet => self.quic.ping(),
            Health::Gone => self.lost = true,
        }
        health != Health::Well
    }
}

/// Moves chunks to a stream until it takes no more. Whatever the reason for that, an event follows.
fn write(quic: &mut quinn_proto::Connection, id: StreamId, chunks: &mut VecDeque<Bytes>) {
    loop {
        // A stream that is full refuses even an empty chunk, and would never ask for it again.
        while chunks.pop_front_if(|chunk| chunk.is_empty()).is_some() {}
        if chunks.is_empty() || quic.send_stream(id).write_chunks(chunks.as_mut_slices().0).is_err()
        {
            return;
        }
    }
}
