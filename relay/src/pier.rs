//! Blocks of the workflows' arenas that a peer's device may write large bodies to.
//!
//! A device must be told of memory before it can write there, which is slow. So a block is kept and used again, once nothing
//! else holds what last landed in it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tactus_link::Berth;
use tactus_mom::lend_in_place;
use tactus_shm::{Arena, Buffer};

/// The most bytes in one loop's blocks. A body that finds no room is copied.
const ROOM: usize = 128 << 20;

struct Block {
    buffer: Buffer,
    region: u64,
    lease: Arc<()>,
    used: Instant,
}

impl Block {
    fn is_free(&self) -> bool {
        self.buffer.shared_from().is_none()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.buffer.arena().adjust_filled(self.buffer.len().cast_signed());
    }
}

/// It belongs to one loop.
#[derive(Default)]
pub struct Pier {
    blocks: Vec<Block>,
    last_region: u64,
}

impl Pier {
    /// How long a block is kept after its last use.
    pub const IDLE: Duration = Duration::from_secs(5);

    /// Room for `len` bytes in `arena`, if there is any.
    pub fn berth(&mut self, arena: &Arena, len: usize, now: Instant) -> Option<Berth> {
        let capacity = len.checked_next_power_of_two().filter(|&capacity| capacity <= ROOM)?;
        let suits =
            |it: &Block| it.is_free() && it.buffer.len() == capacity && it.buffer.arena() == arena;
        let index =
            self.blocks.iter().position(suits).or_else(|| self.add(arena, capacity, now))?;
        let Block { buffer, region, lease, used } = &mut self.blocks[index];
        *used = now;
        Some(Berth {
            bytes: lend_in_place(buffer.share(0..len)?),
            region: *region,
            capacity,
            lease: Arc::downgrade(lease),
        })
    }

    fn add(&mut self, arena: &Arena, capacity: usize, used: Instant) -> Option<usize> {
        while self.blocks.iter().map(|block| block.buffer.len()).sum::<usize>() + capacity > ROOM {
            self.blocks.remove(self.blocks.iter().position(Block::is_free)?);
        }
        let buffer = arena.allocate(capacity)?.with_len(capacity)?;
        // Blocks have a bound of their own. Counted, they would have admission refuse the very body that is in one.
        arena.adjust_filled(-capacity.cast_signed());
        self.last_region += 1;
        self.blocks.push(Block { buffer, region: self.last_region, lease: Arc::default(), used });
        Some(self.blocks.len() - 1)
    }

    /// The buffer that these bytes are, if they landed here.
    pub(crate) fn claim(&mut self, bytes: &[u8]) -> Option<Buffer> {
        let block = self.blocks.iter_mut().find(|block| block.buffer.as_ptr() == bytes.as_ptr())?;
        block.buffer.share(0..bytes.len())
    }

    /// Whether it holds no block.
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// Gives back the blocks that are idle.
    pub fn sweep(&mut self, now: Instant) {
        self.blocks.retain(|block| !block.is_free() || now < block.used + Self::IDLE);
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    #[test]
    fn a_block_is_used_again_once_its_body_is_gone_and_counts_against_no_queue() {
        let runtime = tokio::runtime::LocalRuntime::new().unwrap();
        runtime.block_on(async {
            let (arena, now) = (Arena::new(1 << 30, Rc::default()).unwrap(), Instant::now());
            let mut pier = Pier::default();
            let first = pier.berth(&arena, 9 << 20, now).unwrap();
            let (body, lease) = (pier.claim(&first.bytes).unwrap(), first.lease.clone());
            assert_eq!(
                (body.as_ptr(), body.len(), arena.filled()),
                (first.bytes.as_ptr(), 9 << 20, 0)
            );
            assert!(pier.berth(&arena, ROOM, now).is_none());

            let region = first.region;
            drop((first, body));
            tokio::task::yield_now().await;
            assert_eq!(pier.berth(&arena, 10 << 20, now).unwrap().region, region);
            tokio::task::yield_now().await;
            pier.sweep(now + Pier::IDLE);
            assert_eq!((lease.strong_count(), arena.used(), arena.filled()), (0, 0, 0));
        });
    }
}
