//! The node's side of an arena: it alone allocates, and a [`Buffer`] owns each block in use.

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;

use rustix::fs::{FallocateFlags, fallocate, fstat};

use crate::allocator::Allocator;
use crate::buffer::Buffer;
use crate::mapping::{LOCKED_RESERVE, Mapping};

/// The bytes of each block size that stay in memory however long the arena is idle.
const RESERVE: usize = 16 << 10;

/// The memory that holds the bodies of one workflow. It belongs to one thread.
#[derive(Clone)]
pub struct Arena(pub(crate) Rc<Inner>);

pub(crate) struct Inner {
    pub mapping: Arc<Mapping>,
    file: Arc<OwnedFd>,
    pub allocator: RefCell<Allocator>,
    /// The bytes that its buffers hold.
    pub filled: Cell<usize>,
    /// The same, over all the arenas that share it.
    pub tally: Rc<Cell<usize>>,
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
        Ok(Self(Rc::new(Inner { mapping, file: file.into(), allocator, filled, tally, locked })))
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

    /// Counts so many bytes more than its buffers hold, or fewer: for a buffer that holds no event.
    pub fn adjust_filled(&self, bytes: isize) {
        for count in [&self.0.filled, &*self.0.tally] {
            count.update(|count| count.strict_add_signed(bytes));
        }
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
        Some(Buffer::new(self.clone(), block))
    }

    /// A copy of `bytes`, with room for `slack` more, unless the arena is full.
    pub fn copy(&self, bytes: &[u8], slack: usize) -> Option<Buffer> {
        let mut buffer = self.allocate(bytes.len() + slack)?;
        buffer.append(bytes).then_some(buffer)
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

    /// Returns to the kernel the large free ranges, which a worker that ran wild may have touched.
    pub fn scrub(&self) {
        self.0.allocator.borrow().unused(1 << 20).for_each(|range| self.release(range));
    }

    /// A way for any thread to ask how many bytes of memory it has, for as long as it lasts.
    pub fn gauge(&self) -> impl Fn() -> usize + Send + use<> {
        let file = Arc::downgrade(&self.0.file);
        move || {
            file.upgrade()
                .and_then(|file| fstat(file).ok())
                .map_or(0, |stat| stat.st_blocks as usize * 512)
        }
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

impl PartialEq for Arena {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl AsFd for Arena {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.file.as_fd()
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
    fn a_block_lasts_until_all_that_share_it_are_gone() {
        let arena = Arena::new(1 << 20, Rc::default()).unwrap();
        let mut buffer = arena.copy(b"abcdef", 0).unwrap();
        let mut part = buffer.share(1..5).unwrap();
        assert!(part.share(0..5).is_none() && !buffer.append(b"g"));
        assert_eq!(&*part.share(1..3).unwrap(), b"cd");
        assert_eq!((buffer.shared_from(), part.shared_from()), (Some(0), Some(1)));
        assert!(part.with_len(5).is_none());
        assert_eq!((buffer.shared_from(), arena.filled()), (None, 6));
        assert!(buffer.extend(&[b'!'; 300]) && buffer.starts_with(b"abcdef!"));
        drop(buffer);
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
