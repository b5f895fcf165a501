//! The blocks of the arena that the node has lent to the current job.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use tactus_protocol::{Done, Job, Part};
use tactus_shm::{Block, Mapping};

use crate::port::Port;

/// The smallest block that is worth a request to the node.
const MIN_REQUEST: usize = 4096;

struct Lent {
    block: Block,
    /// Where the body starts, in a block that others read too.
    shared_from: Option<usize>,
    busy: bool,
    touched: bool,
}

impl Lent {
    fn range(&self, len: usize) -> Range<usize> {
        let start = self.shared_from.unwrap_or(0);
        self.block.prefix(start).end..self.block.prefix(start + len).end
    }
}

pub(crate) struct Blocks {
    pub arena: Mapping,
    /// The most bytes that this job has needed in one block.
    pub largest: usize,
    port: &'static Port,
    /// Empty between jobs, as during the init and stop hooks.
    lent: Vec<Lent>,
}

impl Blocks {
    pub fn new(arena: Mapping, port: &'static Port) -> Self {
        Self { arena, largest: 0, port, lent: Vec::new() }
    }

    pub fn begin(&mut self, job: &Job) {
        self.lent.extend(job.blocks.into_iter().flatten().enumerate().map(|(n, block)| Lent {
            block,
            shared_from: job.shared_from.filter(|_| n == 1),
            busy: n < 2,
            touched: false,
        }));
        self.largest = 0;
    }

    /// Lets go of them all, and says how many and how large the job needed.
    pub fn end(&mut self) -> Done {
        let spares = self.lent.drain(..).skip(2).filter(|lent| lent.touched).count();
        Done { spares, largest: self.largest, ..Done::default() }
    }

    pub fn bytes(&self, part: Part) -> &[u8] {
        self.lent.get(part.block).map_or(&[], |lent| self.arena.bytes(lent.range(part.len)))
    }

    pub fn bytes_mut(&mut self, part: Part) -> &mut [u8] {
        let Some(lent) = self.lent.get(part.block) else { return &mut [] };
        self.arena.bytes_mut(lent.range(part.len))
    }

    pub fn capacity(&self, part: Part) -> usize {
        self.lent.get(part.block).map_or(0, |lent| lent.block.capacity())
    }

    pub fn is_shared(&self, block: usize) -> bool {
        self.lent.get(block).is_some_and(|lent| lent.shared_from.is_some())
    }

    /// Lets its block be used again, unless others read it.
    pub fn free(&mut self, part: Part) {
        self.lent[part.block].busy = self.is_shared(part.block);
    }

    /// Takes a block of at least `size` bytes, and copies `from` into it.
    pub fn take(&mut self, size: usize, from: Option<Part>) -> Result<usize> {
        ensure!(!self.lent.is_empty(), "there is no event outside the handler");
        // The largest, as an output that is streamed may yet grow.
        let free = (self.lent.iter().enumerate())
            .filter(|(_, lent)| !lent.busy && lent.block.capacity() >= size)
            .max_by_key(|(_, lent)| lent.block.capacity());
        let index = free.map_or(self.lent.len(), |(index, _)| index);
        if index == self.lent.len() {
            let block = self.port.request(size.max(MIN_REQUEST));
            let block = block.context("the workflow's shared memory is full")?;
            self.lent.push(Lent { block, shared_from: None, busy: true, touched: true });
        }
        let lent = &mut self.lent[index];
        (lent.busy, lent.touched, self.largest) = (true, true, self.largest.max(size));
        let to = lent.range(0).start;
        if let Some(from) = from {
            self.arena.copy(self.lent[from.block].range(from.len), to);
        }
        Ok(index)
    }

    /// Takes a block, and copies `bytes` into it.
    pub fn store(&mut self, bytes: &[u8]) -> Result<Part> {
        let part = Part { block: self.take(bytes.len(), None)?, len: bytes.len() };
        self.bytes_mut(part).copy_from_slice(bytes);
        Ok(part)
    }
}
