//! A bounded queue with one producer and one consumer, from which the producer can take back
//! whatever the consumer has not yet taken.

use std::array;

use crate::atomic::{AtomicU64, Ordering::*};

/// Keeps what one side writes off the cache line that the other side writes.
#[repr(C, align(64))]
pub struct Line<T>(pub T);

/// Up to `SLOTS` messages of `WORDS` words each. All zeroes is an empty ring.
#[repr(C)]
pub struct Ring<const SLOTS: usize, const WORDS: usize> {
    /// How many messages were ever taken or recalled.
    head: Line<AtomicU64>,
    /// How many were ever pushed.
    tail: Line<AtomicU64>,
    slots: [Line<[AtomicU64; WORDS]>; SLOTS],
}

impl<const SLOTS: usize, const WORDS: usize> Ring<SLOTS, WORDS> {
    /// Adds a message, unless the ring is full. For the producer.
    #[must_use]
    pub fn push(&self, message: [u64; WORDS]) -> bool {
        let tail = self.tail.0.load(Relaxed);
        // Pairs with the exchange in `pop`: the slot has been read before it is written again.
        if tail.wrapping_sub(self.head.0.load(Acquire)) >= SLOTS as u64 {
            return false;
        }
        for (word, value) in self.slot(tail).iter().zip(message) {
            word.store(value, Relaxed);
        }
        // Pairs with the load in `pop`: publishes the slot, and the buffers that it points to.
        self.tail.0.store(tail.wrapping_add(1), Release);
        true
    }

    /// Takes back the messages that were not yet taken, and says how many. For the producer.
    pub fn recall(&self) -> u64 {
        let tail = self.tail.0.load(Relaxed);
        // Races with the exchange in `pop`, so that each message goes to exactly one side.
        tail.wrapping_sub(self.head.0.swap(tail, AcqRel))
    }

    /// Takes the oldest message. For the consumer.
    pub fn pop(&self) -> Option<[u64; WORDS]> {
        // Pairs with the swap in `recall`: the tail read next is not behind this head.
        let head = self.head.0.load(Acquire);
        if head == self.tail.0.load(Acquire) {
            return None;
        }
        let slot = self.slot(head);
        let message = array::from_fn(|word| slot[word].load(Relaxed));
        // If this fails the message was recalled, and what was read may be half of a newer one.
        self.head.0.compare_exchange(head, head.wrapping_add(1), AcqRel, Relaxed).ok()?;
        Some(message)
    }

    /// Whether there is nothing to take.
    pub fn is_empty(&self) -> bool {
        self.head.0.load(Relaxed) == self.tail.0.load(Relaxed)
    }

    fn slot(&self, position: u64) -> &[AtomicU64; WORDS] {
        &self.slots[(position % SLOTS as u64) as usize].0
    }
}

impl<const SLOTS: usize, const WORDS: usize> Default for Ring<SLOTS, WORDS> {
    fn default() -> Self {
        let zero = || AtomicU64::new(0);
        let slots = array::from_fn(|_| Line(array::from_fn(|_| zero())));
        Self { head: Line(zero()), tail: Line(zero()), slots }
    }
}
