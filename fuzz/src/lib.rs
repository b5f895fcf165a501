//! A fuzz target for each decoder. Each takes any bytes, and panics if a property does not hold.

#![expect(clippy::unwrap_used, reason = "a panic is how a target reports")]

mod callers;
mod engine;
mod envelope;
mod frames;
mod link;
mod packets;
mod text;
mod wasi;

use arbitrary::{Arbitrary, Unstructured};

/// What libFuzzer and the seeded tests both call.
pub type Target = fn(&[u8]);

/// By name.
pub const TARGETS: [(&str, Target); 11] = [
    ("link", link::link),
    ("envelope", envelope::envelope),
    ("frames", frames::frames),
    ("packets", packets::packets),
    ("files", text::files),
    ("condition", text::condition),
    ("json", text::json),
    ("engine", engine::engine),
    ("wasi", wasi::wasi),
    ("cloudevent", callers::cloudevent),
    ("attach", callers::attach),
];

/// The input as a series of choices. Past its end they are all zero.
struct Dice<'a>(Unstructured<'a>);

impl<'a> Dice<'a> {
    fn new(data: &'a [u8]) -> Self {
        Self(Unstructured::new(data))
    }

    fn has_more(&self) -> bool {
        !self.0.is_empty()
    }

    fn any<T: Arbitrary<'a> + Default>(&mut self) -> T {
        self.0.arbitrary().unwrap_or_default()
    }

    fn below(&mut self, limit: usize) -> usize {
        self.0.choose_index(limit).unwrap_or(0)
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    /// Mostly under `usual`, so as to get past a first check; else at an edge, or anything.
    fn number(&mut self, usual: usize) -> u64 {
        match self.below(16) {
            14 => (1u64 << self.pick(&[16, 31, 32, 63])) - self.below(9) as u64,
            15 if self.any() => u64::MAX - self.below(9) as u64,
            15 => self.any(),
            _ => self.below(usual) as u64,
        }
    }

    fn bytes(&mut self, most: usize) -> Vec<u8> {
        (0..self.below(most + 1)).map(|_| self.any()).collect()
    }

    /// Up to `most` of `words`, end to end.
    fn phrase(&mut self, words: &[&str], most: usize) -> String {
        (0..self.below(most + 1)).map(|_| self.pick(words)).collect()
    }
}
