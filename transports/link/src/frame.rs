//! Frames on a stream: the head's length in 2 bytes, the payload's in 8, the head, the payload.

use std::collections::VecDeque;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::{MAX_HEAD, MAX_PAYLOAD, Payload, SMALL_FRAME};

const PREFIX: usize = 2 + 8;

/// Small frames are written into blocks of this size, so that most allocate nothing.
const BLOCK: usize = 8 << 10;

/// Frames that no stream has taken yet.
#[derive(Default)]
pub struct Outbox {
    /// The small frames are these and then `block`.
    small: VecDeque<Bytes>,
    block: BytesMut,
    large: VecDeque<VecDeque<Bytes>>,
}

impl Outbox {
    /// Encodes a frame. A large one shares its parts.
    pub fn push(&mut self, head: &[u8], parts: &[Bytes]) {
        let payload: u64 = parts.iter().map(|part| part.len() as u64).sum();
        assert!(head.len() <= MAX_HEAD && payload <= MAX_PAYLOAD, "the frame is over the limit");
        let begin = |out: &mut BytesMut| {
            out.put_u16(head.len() as u16);
            out.put_u64(payload);
            out.put_slice(head);
        };
        if head.len() as u64 + payload > SMALL_FRAME as u64 {
            let mut first = BytesMut::with_capacity(PREFIX + head.len());
            begin(&mut first);
            self.large
                .push_back([first.freeze()].into_iter().chain(parts.iter().cloned()).collect());
            return;
        }
        let len = PREFIX + head.len() + payload as usize;
        if self.block.capacity() - self.block.len() < len {
            self.small();
            self.block = BytesMut::with_capacity(len.max(BLOCK));
        }
        begin(&mut self.block);
        parts.iter().for_each(|part| self.block.put_slice(part));
    }

    /// Puts another's frames behind these.
    pub fn append(&mut self, mut other: Self) {
        self.small().append(other.small());
        self.large.append(&mut other.large);
    }

    /// The bytes of the small frames, in order.
    pub fn small(&mut self) -> &mut VecDeque<Bytes> {
        if !self.block.is_empty() {
            self.small.push_back(self.block.split().freeze());
        }
        &mut self.small
    }

    /// The bytes of each large frame.
    pub fn large(&mut self) -> &mut VecDeque<VecDeque<Bytes>> {
        &mut self.large
    }
}

/// The peer broke the protocol.
#[derive(Debug, PartialEq, Eq)]
pub struct Violation;

/// Finds the frames in a stream. It holds the bytes that came and nothing more, whatever length they announce.
pub struct Decoder {
    limit: u64,
    /// Of the head and the payload of the frame that is coming.
    lengths: Option<(usize, u64)>,
    bytes: Payload,
}

impl Decoder {
    /// For frames whose payload is at most `limit` bytes.
    pub fn new(limit: u64) -> Self {
        Self { limit, lengths: None, bytes: Payload::default() }
    }

    /// Takes the stream's next bytes.
    pub fn push(&mut self, chunk: Bytes) {
        self.bytes.push(chunk);
    }

    /// Whether it is between frames, with no byte left over.
    pub fn is_empty(&self) -> bool {
        self.lengths.is_none() && self.bytes.is_empty()
    }

    /// The head and payload of the next frame, if all of it has come.
    pub fn pop(&mut self) -> Result<Option<(Bytes, Payload)>, Violation> {
        if self.lengths.is_none() && self.bytes.len() >= PREFIX {
            self.lengths = Some((self.bytes.get_u16().into(), self.bytes.get_u64()));
        }
        match self.lengths {
            Some((_, payload)) if payload > self.limit => Err(Violation),
            Some((head, payload))
                if self
                    .bytes
                    .len()
                    .checked_sub(head)
                    .is_some_and(|rest| rest as u64 >= payload) =>
            {
                self.lengths = None;
                Ok(Some((self.bytes.copy_to_bytes(head), self.bytes.split_to(payload as usize))))
            }
            _ => Ok(None),
        }
    }
}
