//! Bytes that stay in the chunks in which they came.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

/// The bytes of a frame's parts, end to end. Read it as a [`Buf`].
#[derive(Clone, Debug, Default)]
pub struct Payload {
    /// Kept apart, so that a payload of one chunk allocates nothing. It is empty only if the rest is.
    first: Bytes,
    rest: VecDeque<Bytes>,
    len: usize,
}

impl Payload {
    /// How many bytes are left.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no byte is left.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Appends a chunk, with no copy.
    pub fn push(&mut self, chunk: Bytes) {
        self.len += chunk.len();
        if self.first.is_empty() {
            self.first = chunk;
        } else if !chunk.is_empty() {
            self.rest.push_back(chunk);
        }
    }

    /// Takes the first `len` bytes, with no copy.
    ///
    /// # Panics
    ///
    /// If there are fewer.
    pub fn split_to(&mut self, len: usize) -> Self {
        assert!(len <= self.len, "past the end of the payload");
        if len == self.len {
            return std::mem::take(self);
        }
        let mut front = Self::default();
        while front.len < len {
            front.push(self.take_chunk(len - front.len));
        }
        front
    }

    /// Takes up to `most` bytes of the first chunk.
    fn take_chunk(&mut self, most: usize) -> Bytes {
        let chunk = if most < self.first.len() {
            self.first.split_to(most)
        } else {
            std::mem::replace(&mut self.first, self.rest.pop_front().unwrap_or_default())
        };
        self.len -= chunk.len();
        chunk
    }
}

impl From<Bytes> for Payload {
    fn from(first: Bytes) -> Self {
        Self { len: first.len(), first, rest: VecDeque::new() }
    }
}

impl Buf for Payload {
    fn remaining(&self) -> usize {
        self.len
    }

    fn chunk(&self) -> &[u8] {
        &self.first
    }

    fn advance(&mut self, mut count: usize) {
        assert!(count <= self.len, "past the end of the payload");
        while count > 0 {
            count -= self.take_chunk(count).len();
        }
    }

    /// Copies only if the bytes span chunks.
    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        if len <= self.first.len() {
            return self.take_chunk(len);
        }
        assert!(len <= self.len, "past the end of the payload");
        let mut joined = Vec::with_capacity(len);
        while joined.len() < len {
            joined.extend_from_slice(&self.take_chunk(len - joined.len()));
        }
        joined.into()
    }
}
