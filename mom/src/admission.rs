//! The only way into an arena from outside, and the bound on what callers can put there.

use std::io;

use tactus_model::{Failure, Plan, attributes, show_size};
use tactus_shm::{Arena, Buffer};
use tokio::task::yield_now;

use crate::message::Event;
use crate::share::Share;

/// How much of a body to copy before the loop serves something else.
const CHUNK: usize = 256 << 10;

/// Has `copy` take all of `body`, and lets the loop serve others on the way.
pub async fn in_pieces<E>(
    body: &[u8],
    mut copy: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    for (index, piece) in body.chunks(CHUNK).enumerate() {
        if index > 0 {
            yield_now().await;
        }
        copy(piece)?;
    }
    Ok(())
}

/// Takes in bodies while the workflow and its class have room for their bytes.
///
/// It counts the bytes that have come, not those that were announced: the arena is sparse, so an
/// empty block costs nothing, and a slow sender holds up no one.
#[derive(Clone)]
pub struct Admission {
    arena: Arena,
    budget: usize,
    share: Share,
}

impl Admission {
    /// Makes the arena of a workflow.
    pub fn new(plan: &Plan, share: &Share) -> io::Result<Self> {
        // A block is up to twice its bytes, a run at work has outputs too, and blocks fragment.
        let capacity = plan.queue.bytes.max(plan.max_body * 4).max(1 << 28) * 4;
        let arena = Arena::new(capacity, share.tally())?;
        Ok(Self { arena, budget: plan.queue.bytes, share: share.clone() })
    }

    /// Where the events are.
    pub fn arena(&self) -> &Arena {
        &self.arena
    }

    /// The bytes of the whole class, which no body can exceed however long its sender waits.
    pub fn class_bytes(&self) -> usize {
        self.share.bytes()
    }

    /// Whether events hold less than half of the bytes that they may.
    pub fn is_half_empty(&self) -> bool {
        self.arena.filled() < self.budget.min(self.class_bytes()) / 2
    }

    /// Whether an event of this size would be taken in whole.
    pub fn has_room(&self, size: usize) -> bool {
        let Self { arena, budget, share } = self;
        arena.filled() + size <= *budget
            && share.has_room(arena.filled(), size)
            && arena.used() + 2 * size <= arena.capacity() / 4 * 3
    }

    /// Starts a body that is expected to grow to `size` bytes.
    pub fn draft(&self, size: usize) -> Result<Draft<'_>, Failure> {
        let ahead = self.arena.used() + size <= self.arena.capacity() / 4;
        Ok(Draft { admission: self, buffer: self.allocate(if ahead { size } else { 0 })? })
    }

    /// Copies in an event that is at hand.
    pub async fn take(&self, attributes: &[u8], body: &[u8]) -> Result<Event, Failure> {
        let mut draft = self.draft(body.len())?;
        in_pieces(body, |piece| draft.append(piece)).await?;
        Ok(Event::new(self.attach(attributes)?, draft.finish(), false))
    }

    /// Holds the attributes of a body that was taken in.
    pub fn attach(&self, attributes: &[u8]) -> Result<Buffer, Failure> {
        let mut buffer = self.allocate(attributes.len() + attributes::SLACK)?;
        assert!(buffer.append(attributes), "the block was made for them");
        Ok(buffer)
    }

    /// An empty buffer, for a sender that fills it in place.
    pub fn allocate(&self, size: usize) -> Result<Buffer, Failure> {
        let room = self.arena.used() + size <= self.arena.capacity() / 4 * 3;
        let buffer = room.then(|| self.arena.allocate(size)).flatten();
        buffer.ok_or_else(|| Failure::busy("the workflow's shared memory is full"))
    }
}

/// A body that a trigger is filling.
pub struct Draft<'a> {
    admission: &'a Admission,
    buffer: Buffer,
}

impl Draft<'_> {
    /// Appends `bytes`, or nothing. Past its block, the body moves to one twice as large.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let Admission { arena, budget, share } = self.admission;
        if arena.filled() + bytes.len() > *budget {
            return Err(Failure::busy(format!("the queue is full, at {}", show_size(*budget))));
        }
        if !share.has_room(arena.filled() - self.size(), bytes.len()) {
            return Err(Failure::busy("the workflow holds its share of the class's bytes"));
        }
        while !self.buffer.append(bytes) {
            let mut larger = self.admission.allocate(self.size() + bytes.len())?;
            assert!(larger.append(&self.buffer), "the new block is larger than the old");
            self.buffer = larger;
        }
        Ok(())
    }

    /// The bytes so far.
    pub fn size(&self) -> usize {
        self.buffer.len()
    }

    /// Ends the writing.
    pub fn finish(self) -> Buffer {
        self.buffer
    }
}

#[cfg(test)]
mod tests {
    use tactus_model::Limits;

    use super::*;

    fn admission(keys: &str, share: &Share) -> Admission {
        let source = format!("name = 'w'\n{keys}\nstage = [{{ name = 'a', dlf = 'a' }}]");
        Admission::new(&Plan::parse(&source).unwrap(), share).unwrap()
    }

    /// Bodies of 1,000 bytes, until one is refused.
    fn fill(admission: &Admission) -> Vec<Buffer> {
        let body = || {
            let mut draft = admission.draft(1000).ok()?;
            draft.append(&[0; 1000]).ok().map(|()| draft.finish())
        };
        std::iter::from_fn(body).collect()
    }

    #[test]
    fn a_draft_outgrows_its_estimate() {
        let admission = admission("", &Share::default());
        let mut draft = admission.draft(0).unwrap();
        let bytes: Vec<u8> = (0..100_000u32).map(|n| (n % 251) as u8).collect();
        bytes.chunks(999).for_each(|chunk| draft.append(chunk).unwrap());
        assert_eq!(*draft.finish(), bytes);
    }

    #[test]
    fn bytes_that_have_come_count_and_those_only_announced_do_not() {
        let admission = admission("queue.bytes = '10kB'", &Share::default());
        let _announced: Vec<_> = (0..100).map(|_| admission.draft(64 << 20).unwrap()).collect();
        assert_eq!(fill(&admission).len(), 10);
        assert_eq!(admission.arena().filled(), 0);
    }

    #[test]
    fn a_flood_leaves_part_of_the_class_to_its_neighbour() {
        let share = Share::default();
        share.set_limits(Limits { bytes: Some(100_000), ..Limits::default() });
        let held = [(); 2].map(|()| fill(&admission("", &share)));
        assert_eq!(held.map(|bodies| bodies.len()), [80, 16]);
    }
}
