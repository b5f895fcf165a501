//! The two lists that lie in shared memory beside bodies: a join's parts, and an array's elements.
//! Any bytes are safe to read as either; the reader checks the ranges that it gets.

use std::ops::Range;

use crate::plan::StageId;

/// The most elements in the input of an `each` stage.
pub const MAX_ELEMENTS: usize = 1_000_000;
/// The bytes of one entry in a list of elements.
pub const ELEMENT_SIZE: usize = 8;

/// A branch that has ended: its first stage, and where in the arena its output is, if it has one.
pub type Part = (StageId, Option<Range<usize>>);

/// Lists the parts of a join, for its worker.
pub fn write_parts(parts: impl Iterator<Item = Part>) -> Vec<u8> {
    let words = parts.flat_map(|(head, range)| {
        range.map_or([head, usize::MAX, 0], |range| [head, range.start, range.end])
    });
    words.flat_map(usize::to_ne_bytes).collect()
}

/// What [`write_parts`] wrote.
pub fn parts(table: &[u8]) -> impl Iterator<Item = Part> {
    table.as_chunks().0.as_chunks().0.iter().map(|words| {
        let [head, start, end] = words.map(usize::from_ne_bytes);
        (head, (start <= end).then_some(start..end))
    })
}

/// Adds where an element is in its array, for the engine.
pub fn push_element(table: &mut Vec<u8>, range: Range<usize>) {
    table.extend([range.start, range.end].into_iter().flat_map(|at| (at as u32).to_ne_bytes()));
}

/// What [`push_element`] added at `index`.
pub fn element(table: &[u8], index: usize) -> Option<Range<usize>> {
    let words: &[_; 2] = table.as_chunks().0.as_chunks().0.get(index)?;
    let [start, end] = words.map(|word| u32::from_ne_bytes(word) as usize);
    Some(start..end)
}
