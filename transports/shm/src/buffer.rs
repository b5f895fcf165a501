//! Owning a block of an arena, alone or with others.

use std::fmt;
use std::ops::{Deref, Range};
use std::rc::Rc;
use std::sync::Arc;

use crate::allocator::Block;
use crate::arena::Arena;
use crate::mapping::Mapping;

/// Bytes in an arena. Dropping the last buffer on a block frees the block, so whoever lends it to a
/// worker keeps the buffer until that worker has answered or is dead.
pub struct Buffer {
    arena: Arena,
    block: Block,
    /// Zero unless it is shared.
    start: usize,
    len: usize,
    /// Once it has been shared: the buffer that owns the block.
    whole: Option<Rc<Buffer>>,
}

impl Buffer {
    pub(crate) fn new(arena: Arena, block: Block) -> Self {
        Self { arena, block, start: 0, len: 0, whole: None }
    }

    /// Where it is.
    pub fn arena(&self) -> &Arena {
        &self.arena
    }

    /// The block that it is in.
    pub fn block(&self) -> Block {
        self.block
    }

    /// Where its bytes are in the arena.
    pub fn range(&self) -> Range<usize> {
        self.block.prefix(self.start).end..self.block.prefix(self.start + self.len).end
    }

    /// Where in its block it starts, if others may read that block, which must then not be written to.
    pub fn shared_from(&self) -> Option<usize> {
        let is_shared = self.whole.as_ref().is_some_and(|whole| Rc::strong_count(whole) > 1);
        (is_shared || self.start > 0).then_some(self.start)
    }

    /// Another buffer on a part of the same bytes, if it has that part. Both are then shared.
    pub fn share(&mut self, part: Range<usize>) -> Option<Self> {
        self.get(part.clone())?;
        let (arena, block, len) = (&self.arena, self.block, self.len);
        let owner = || Rc::new(Self { arena: arena.clone(), block, start: 0, len, whole: None });
        let whole = Some(self.whole.get_or_insert_with(owner).clone());
        Some(Self {
            arena: arena.clone(),
            block,
            start: self.start + part.start,
            len: part.len(),
            whole,
        })
    }

    /// Appends `bytes`, unless it is shared or they do not fit in the block.
    #[must_use]
    pub fn append(&mut self, bytes: &[u8]) -> bool {
        let fits = self.whole.is_none() && bytes.len() <= self.block.capacity() - self.len;
        if fits {
            self.arena.0.mapping.fill(self.range().end, bytes);
            self.set_len(self.len + bytes.len());
        }
        fits
    }

    /// Appends `bytes`, in a larger block if need be, unless the arena is full.
    #[must_use]
    pub fn extend(&mut self, bytes: &[u8]) -> bool {
        self.append(bytes)
            || self.arena.copy(self, bytes.len()).is_some_and(|larger| {
                *self = larger;
                self.append(bytes)
            })
    }

    /// Takes a worker's word that there are `len` bytes, if it could have written that many.
    pub fn with_len(mut self, len: usize) -> Option<Self> {
        if self.shared_from().is_some() {
            self.len = (len <= self.len).then_some(len)?;
            return Some(self);
        }
        let whole = self.whole.as_mut().and_then(Rc::get_mut);
        let len = (len <= self.block.capacity()).then_some(len)?;
        match whole {
            Some(whole) => {
                whole.set_len(len);
                self.len = len;
            }
            None => self.set_len(len),
        }
        Some(self)
    }

    fn set_len(&mut self, len: usize) {
        self.arena.adjust_filled(len.cast_signed() - self.len.cast_signed());
        self.len = len;
    }

    /// Its bytes for another thread. They are right for as long as this buffer is kept unchanged.
    pub fn view(&self) -> View {
        View { mapping: self.arena.0.mapping.clone(), range: self.range() }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.arena.0.mapping.bytes(self.range())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.whole.is_none() {
            self.set_len(0);
            self.arena.0.allocator.borrow_mut().free(self.block);
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes in {:?}", self.len, self.block)
    }
}

/// A [`Buffer`]'s bytes, on any thread.
#[derive(Debug)]
pub struct View {
    mapping: Arc<Mapping>,
    range: Range<usize>,
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        self.mapping.bytes(self.range.clone())
    }
}
