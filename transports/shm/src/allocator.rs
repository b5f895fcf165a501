//! Which parts of an arena are in use. This lives in the node's private memory.
//!
//! A buddy allocator, behind a stack of recently freed blocks for each size. The stacks make the
//! usual case a push and a pop, and keep reusing the pages that are already mapped and cached.

use std::collections::BTreeSet;
use std::ops::Range;

const MIN_ORDER: u32 = 8;
const ORDER_BITS: u64 = (1 << MIN_ORDER) - 1;

/// A power-of-two range of an arena, aligned to its size. So its offset's low bits are free to say
/// which power, and it fits in one word.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Block(u64);

impl Block {
    fn new(offset: usize, order: u32) -> Self {
        Self(offset as u64 | u64::from(order))
    }

    fn offset(self) -> usize {
        (self.0 & !ORDER_BITS) as usize
    }

    fn order(self) -> u32 {
        (self.0 & ORDER_BITS) as u32
    }

    /// How many bytes it holds.
    pub fn capacity(self) -> usize {
        1 << self.order()
    }

    /// Its first `len` bytes. Panics past its capacity.
    pub fn prefix(self, len: usize) -> Range<usize> {
        assert!(len <= self.capacity(), "past the end of a block");
        self.offset()..self.offset() + len
    }

    /// As a word for a ring. Never zero.
    pub fn to_word(self) -> u64 {
        self.0
    }

    /// The block in a word that the node wrote, if any.
    pub fn from_word(word: u64) -> Option<Self> {
        (word != 0).then_some(Self(word))
    }
}

#[derive(Debug, Default)]
struct Size {
    /// Offsets of blocks whose pages have gone back to the kernel, or were never touched.
    free: BTreeSet<usize>,
    /// Offsets of freed blocks that keep their pages, the most recent last.
    recent: Vec<usize>,
    /// How many at the bottom of `recent` were not needed since the last trim.
    unneeded: usize,
}

#[derive(Debug)]
pub(crate) struct Allocator {
    /// By order.
    sizes: Vec<Size>,
    used: usize,
}

impl Allocator {
    /// `capacity` is a power of two.
    pub fn new(capacity: usize) -> Self {
        let mut sizes: Vec<Size> = (0..=capacity.ilog2()).map(|_| Size::default()).collect();
        sizes[capacity.ilog2() as usize].free.insert(0);
        Self { sizes, used: 0 }
    }

    /// The bytes in blocks that are handed out.
    pub fn used(&self) -> usize {
        self.used
    }

    pub fn allocate(&mut self, len: usize) -> Option<Block> {
        let order = len.checked_next_power_of_two()?.ilog2().max(MIN_ORDER);
        let size = self.sizes.get_mut(order as usize)?;
        let reused = size.recent.pop();
        size.unneeded = size.unneeded.min(size.recent.len());
        let block = Block::new(reused.or_else(|| self.split(order))?, order);
        self.used += block.capacity();
        Some(block)
    }

    pub fn free(&mut self, block: Block) {
        self.used -= block.capacity();
        self.sizes[block.order() as usize].recent.push(block.offset());
    }

    /// Gives up the blocks that nothing needed since the last call, and calls `release` with free
    /// ranges that cover them. It keeps as many of each size as fit in `reserve` bytes, and returns
    /// whether it holds more than that.
    pub fn trim(&mut self, reserve: usize, mut release: impl FnMut(Range<usize>)) -> bool {
        let mut holds_more = false;
        for order in 0..self.sizes.len() {
            let size = &mut self.sizes[order];
            let spare = size.recent.len().saturating_sub(reserve >> order);
            let stale: Vec<usize> = size.recent.drain(..spare.min(size.unneeded)).collect();
            size.unneeded = size.recent.len();
            holds_more |= stale.len() < spare;
            for offset in stale {
                let merged = self.merge(Block::new(offset, order as u32));
                release(merged.prefix(merged.capacity()));
            }
        }
        holds_more
    }

    /// The free ranges of at least `least` bytes that should have no pages.
    pub fn unused(&self, least: usize) -> impl Iterator<Item = Range<usize>> {
        let sizes = self.sizes.iter().enumerate().skip(least.ilog2() as usize);
        sizes.flat_map(|(order, size)| {
            size.free.iter().map(move |&offset| offset..offset + (1 << order))
        })
    }

    /// Gives up every freed block, so that small ones can merge into a large one.
    pub fn flush(&mut self, release: impl FnMut(Range<usize>)) {
        for size in &mut self.sizes {
            size.unneeded = size.recent.len();
        }
        self.trim(0, release);
    }

    fn split(&mut self, order: u32) -> Option<usize> {
        let size = self.sizes.get_mut(order as usize)?;
        size.free.pop_first().or_else(|| {
            let offset = self.split(order + 1)?;
            self.sizes[order as usize].free.insert(offset + (1 << order));
            Some(offset)
        })
    }

    fn merge(&mut self, mut block: Block) -> Block {
        while self.sizes[block.order() as usize].free.remove(&(block.offset() ^ block.capacity())) {
            block = Block::new(block.offset() & !block.capacity(), block.order() + 1);
        }
        self.sizes[block.order() as usize].free.insert(block.offset());
        block
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CAPACITY: usize = 1 << 20;

    fn overlaps(block: Block, range: &Range<usize>) -> bool {
        block.offset() < range.end && range.start < block.offset() + block.capacity()
    }

    proptest! {
        #[test]
        fn live_blocks_are_never_shared_or_released(
            steps in prop::collection::vec((0..5u8, 0..100_000usize), 0..300),
        ) {
            let mut allocator = Allocator::new(CAPACITY);
            let mut live: Vec<Block> = Vec::new();
            for (step, number) in steps {
                let untouched = |range| assert!(!live.iter().any(|&b| overlaps(b, &range)));
                match step {
                    0 => drop(allocator.trim(1024, untouched)),
                    1 | 2 if !live.is_empty() => allocator.free(live.swap_remove(number % live.len())),
                    _ => if let Some(block) = allocator.allocate(number) {
                        prop_assert!(block.capacity() >= number);
                        prop_assert_eq!(Block::from_word(block.to_word()), Some(block));
                        untouched(block.prefix(block.capacity()));
                        live.push(block);
                    },
                }
            }
            live.into_iter().for_each(|block| allocator.free(block));
            allocator.flush(drop);
            prop_assert_eq!(allocator.used(), 0);
            prop_assert!(allocator.allocate(CAPACITY).is_some());
        }
    }

    #[test]
    fn a_block_in_steady_use_keeps_its_pages() {
        let mut allocator = Allocator::new(CAPACITY);
        for _ in 0..3 {
            let block = allocator.allocate(100_000).unwrap();
            allocator.free(block);
            assert!(allocator.trim(0, |_| panic!("released a block in use")));
        }
        let mut released = Vec::new();
        assert!(!allocator.trim(0, |range| released.push(range)));
        assert_eq!(released, vec![0..CAPACITY; 1]);
    }
}
