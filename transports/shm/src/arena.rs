//! The node's side of an arena: it alone allocates, and a [`Buffer`] owns each block in use.

use std::cell::{Cell, RefCell};
use std::ops::{Deref, Range};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::{fmt, io};

use rustix::fs::{FallocateFlags, fallocate};

use crate::allocator::{Allocator, Block};
use crate::mapping::{LOCKED_RESERVE, Mapping};

/// The bytes of each block size that stay in memory however long the arena is idle.
const RESERVE: usize = 16 << 10;

/// The memory that holds the bodies of one workflow. It belongs to one thread.
#[derive(Clone)]
pub struct Arena(Rc<Inner>);

struct Inner {
    mapping: Arc<Mapping>,
    file: OwnedFd,
    allocator: RefCell<Allocator>,
    /// The bytes that its buffers hold.
    filled: Cell<usize>,
    /// The same, over all the arenas that share it.
    tally: Rc<Cell<usize>>,
    /// The bytes at its start that are never given back.
    locked: Cell<usize>,
}

impl Arena {
    /// Reserves `capacity` bytes of address space, rounded up to a power of two. It counts what
    /// its buffers hold in `tally` too.
    pub fn new(capacity: usize, tally: Rc<Cell<usize>>) -> io::Result<Self> {
        let capacity = capacity.next_power_of_two();
        let (mapping, file) = Mapping::create("tactus-arena", capacity)?;
        let allocator = RefCell::new(Allocator::new(capacity));
        let (mapping, filled, locked) = (Arc::new(mapping), Cell::new(0), Cell::new(0));
        Ok(Self(Rc::new(Inner { mapping, file, allocator, filled, tally, locked })))
    }

    /// Keeps a small reserve in memory from now on, so that small events meet no page fault.
    pub fn lock_reserve(&self) {
        self.0.mapping.lock_reserve();
        self.0.locked.set(LOCKED_RESERVE);
    }

    /// The bytes that its buffers hold.
    pub fn filled(&self) -> usize {
        self.0.filled.get()
    }

    /// The bytes of address space that it has.
    pub fn capacity(&self) -> usize {
        self.0.mapping.size()
    }

    /// An empty buffer with room for at least `capacity` bytes, unless the arena is full.
    pub fn allocate(&self, capacity: usize) -> Option<Buffer> {
        let mut allocator = self.0.allocator.borrow_mut();
        let block = allocator.allocate(capacity).or_else(|| {
            allocator.flush(|range| self.release(range));
            allocator.allocate(capacity)
        })?;
        Some(Buffer { arena: self.clone(), block, len: 0 })
    }

    /// The bytes of address space in its buffers' blocks.
    pub fn used(&self) -> usize {
        self.0.allocator.borrow().used()
    }

    /// Returns to the kernel the pages that no buffer needed since the last call, and says whether
    /// a later call may find more.
    pub fn trim(&self) -> bool {
        let mut allocator = self.0.allocator.borrow_mut();
        allocator.trim(RESERVE, |range| self.release(range)) || allocator.used() > 0
    }

    fn release(&self, range: Range<usize>) {
        let range = range.start.max(self.0.locked.get())..range.end;
        if range.len() >= rustix::param::page_size() {
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            // At worst the pages stay, and are used again.
            let _ = fallocate(&self.0.file, punch, range.start as u64, range.len() as u64);
        }
    }
}

impl AsFd for Arena {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.file.as_fd()
    }
}

/// Bytes in an arena. Dropping it frees its block, so whoever lends the block to a worker keeps
/// the buffer until that worker has answered or is dead.
pub struct Buffer {
    arena: Arena,
    block: Block,
    len: usize,
}

impl Buffer {
    /// Where it is.
    pub fn block(&self) -> Block {
        self.block
    }

    /// Appends `bytes`, unless they do not fit in the block.
    #[must_use]
    pub fn append(&mut self, bytes: &[u8]) -> bool {
        let fits = bytes.len() <= self.block.capacity() - self.len;
        if fits {
            self.arena.0.mapping.fill(self.block.prefix(self.len).end, bytes);
            self.set_len(self.len + bytes.len());
        }
        fits
    }

    /// Takes a worker's word that it wrote `len` bytes, if the block can hold that many.
    pub fn with_len(mut self, len: usize) -> Option<Self> {
        self.set_len((len <= self.block.capacity()).then_some(len)?);
        Some(self)
    }

    fn set_len(&mut self, len: usize) {
        for count in [&self.arena.0.filled, &*self.arena.0.tally] {
            count.set(count.get() + len - self.len);
        }
        self.len = len;
    }

    /// Its bytes for another thread. They are right for as long as this buffer is kept unchanged.
    pub fn view(&self) -> View {
        View { mapping: self.arena.0.mapping.clone(), range: self.block.prefix(self.len) }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.arena.0.mapping.bytes(self.block.prefix(self.len))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.set_len(0);
        self.arena.0.allocator.borrow_mut().free(self.block);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_mapping_edits_the_same_bytes() {
        let arena = Arena::new(1 << 20, Rc::default()).unwrap();
        let mut buffer = arena.allocate(3).unwrap();
        assert!(buffer.append(b"abc"));
        assert!(!buffer.append(&[0; 256]));
        Mapping::open(&arena).unwrap().bytes_mut(buffer.block().prefix(3))[1] = b'!';
        assert_eq!(&*buffer, b"a!c");
        assert!(buffer.with_len(257).is_none());
        assert_eq!((arena.used(), arena.filled()), (0, 0));
    }

    #[test]
    fn idle_pages_go_back_to_the_kernel() {
        let arena = Arena::new(1 << 30, Rc::default()).unwrap();
        let resident = || rustix::fs::fstat(&arena).unwrap().st_blocks * 512;
        assert!(arena.allocate(1 << 20).unwrap().append(&vec![1; 1 << 20]));
        assert!(resident() >= 1 << 20);
        while arena.trim() {}
        assert_eq!(resident(), 0);

        arena.lock_reserve();
        drop(arena.allocate(1 << 20));
        while arena.trim() {}
        assert_eq!(resident(), LOCKED_RESERVE as i64);
    }

    #[test]
    fn it_cannot_be_resized() {
        assert!(rustix::fs::ftruncate(Arena::new(1 << 20, Rc::default()).unwrap(), 0).is_err());
    }
}
