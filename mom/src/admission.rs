//! The only way into an arena from outside, and the bound on what callers can put there.

use std::io;

use tactus_model::{Failure, show_size};
use tactus_shm::{Arena, Buffer};

/// Hands out room for new events while enough is left for the outputs of those already in.
#[derive(Clone)]
pub struct Admission {
    arena: Arena,
    budget: usize,
}

impl Admission {
    /// Makes an arena for bodies of up to `max_body` bytes.
    pub fn new(max_body: usize) -> io::Result<Self> {
        let budget = (max_body.next_power_of_two() * 4).max(1 << 30);
        // A run at work holds its input and up to two outputs, and blocks fragment.
        Ok(Self { arena: Arena::new(budget * 4)?, budget })
    }

    /// Where the events are.
    pub fn arena(&self) -> &Arena {
        &self.arena
    }

    /// Starts a buffer that is expected to grow to `size` bytes.
    pub fn draft(&self, size: usize) -> Result<Draft<'_>, Failure> {
        Ok(Draft { admission: self, buffer: self.allocate(size)? })
    }

    fn allocate(&self, size: usize) -> Result<Buffer, Failure> {
        let room = self.arena.used() + size <= self.budget;
        room.then(|| self.arena.allocate(size)).flatten().ok_or_else(|| {
            Failure::busy(format!("runs in progress hold all of {}", show_size(self.budget)))
        })
    }
}

/// A buffer that a trigger is filling.
pub struct Draft<'a> {
    admission: &'a Admission,
    buffer: Buffer,
}

impl Draft<'_> {
    /// Appends `bytes`. Past the expected size, the buffer moves to a block twice as large.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Failure> {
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
    use tactus_model::Cause;

    use super::*;

    #[test]
    fn a_draft_outgrows_its_estimate() {
        let admission = Admission::new(1 << 20).unwrap();
        let mut draft = admission.draft(0).unwrap();
        let bytes: Vec<u8> = (0..100_000u32).map(|n| (n % 251) as u8).collect();
        bytes.chunks(999).for_each(|chunk| draft.append(chunk).unwrap());
        assert_eq!(*draft.finish(), bytes);
    }

    #[test]
    fn callers_cannot_take_the_room_that_outputs_need() {
        let admission = Admission::new(64 << 20).unwrap();
        let held: Vec<_> = (0..16).map(|_| admission.draft(64 << 20).unwrap()).collect();
        assert_eq!(admission.draft(1).err().unwrap().cause, Cause::Busy);
        assert!(admission.arena().allocate(64 << 20).is_some());
        drop(held);
        assert!(admission.draft(1).is_ok());
    }
}
