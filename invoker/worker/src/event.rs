//! The event that a worker is on, and the calls that every kind of function makes on it.
//!
//! The body and the attributes stay in blocks of the arena that the node has lent to this job.
//! Going from one stage to the next changes only which block is called the input.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use tactus_model::{StageId, attributes, show_size};
use tactus_protocol::{Done, Job, Part};
use tactus_shm::{Block, Mapping};

use crate::port::Port;

/// The most bytes of a failure's message that reach the caller.
const MAX_MESSAGE: usize = 2048;
/// The smallest block that is worth a request to the node.
const MIN_REQUEST: usize = 4096;

/// The worker's one [`Event`]. The lock is for libraries that call from threads of their own.
#[derive(Clone, Copy)]
pub(crate) struct Current(pub &'static Mutex<Event>);

impl Current {
    pub fn lock(self) -> MutexGuard<'static, Event> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default, Clone, Copy)]
enum Choice {
    #[default]
    Nothing,
    Input,
    Output,
}

struct Lent {
    block: Block,
    busy: bool,
    touched: bool,
}

pub(crate) struct Event {
    arena: Mapping,
    port: &'static Port,
    max_body: usize,
    /// Empty between jobs, as during the init and stop hooks.
    lent: Vec<Lent>,
    attributes: Part,
    input: Part,
    output: Option<Part>,
    choice: Choice,
    largest: usize,
    /// Fails the stage, whatever the function returns.
    failure: Option<String>,
    /// Why the stage got no output buffer, in case it then fails without saying why.
    refusal: Option<String>,
    entry: Vec<u8>,
}

/// What a function calls.
impl Event {
    pub fn max_body(&self) -> usize {
        self.max_body
    }

    pub fn input(&self) -> &[u8] {
        self.bytes(self.input)
    }

    pub fn forward(&mut self) {
        self.choice = Choice::Input;
    }

    /// The job is the input's only holder, so there is nothing to copy.
    pub fn edit(&mut self) -> &mut [u8] {
        self.forward();
        self.bytes_mut(self.input)
    }

    /// Resizes the output, keeping its bytes. New ones are zero, not what another run left there.
    pub fn output(&mut self, len: usize) -> Option<&mut [u8]> {
        let kept = self.output_len().min(len);
        let output = self.resize_output(len).map_err(|why| self.refusal = Some(why.to_string()));
        let bytes = self.bytes_mut(output.ok()?);
        bytes[kept..].fill(0);
        Some(bytes)
    }

    /// Makes a copy of `bytes` the output.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.output.iter_mut().for_each(|output| output.len = 0);
        self.append(bytes)
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let start = self.output_len();
        let output = self.resize_output(start + bytes.len())?;
        self.bytes_mut(output)[start..].copy_from_slice(bytes);
        Ok(())
    }

    /// Lets `read` append to the output in place, and returns what it does: 0 at the end.
    pub fn append_from(&mut self, read: impl FnOnce(&mut [u8]) -> Result<usize>) -> Result<usize> {
        let start = self.output_len();
        let room = self.output.map_or(0, |output| self.capacity(output)).min(self.max_body);
        if room == start {
            // Whether there is more is not yet known, so do not move to a larger block for it.
            let mut first = [0; 512];
            let count = read(&mut first)?;
            return self.append(&first[..count]).map(|()| count);
        }
        let output = self.output.map_or(Part::default(), |output| Part { len: room, ..output });
        let count = read(&mut self.bytes_mut(output)[start..])?;
        self.resize_output(start + count).map(|_| count)
    }

    /// The byte after the value is a NUL, and neither moves until the job ends.
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        attributes::get(self.attributes(), key)
    }

    pub fn attributes(&self) -> &[u8] {
        self.bytes(self.attributes)
    }

    /// An attribute that cannot be set fails the stage.
    pub fn set(&mut self, key: &[u8], value: &[u8]) {
        if let Err(why) = self.check_entry(key, value).and_then(|()| self.push_entry(key, value)) {
            let key = String::from_utf8_lossy(&key[..key.len().min(100)]);
            self.fail(format!("cannot set the attribute {key:?}: {why}").as_bytes());
        }
    }

    /// The first message counts.
    pub fn fail(&mut self, message: &[u8]) {
        let message = &message[..message.len().min(MAX_MESSAGE)];
        self.failure.get_or_insert_with(|| String::from_utf8_lossy(message).into_owned());
    }

    fn check_entry(&self, key: &[u8], value: &[u8]) -> Result<()> {
        ensure!(
            attributes::is_key(key),
            "a key is made of letters, digits and `._-`, and not under `tactus.`"
        );
        ensure!(!value.contains(&0) && str::from_utf8(value).is_ok(), "a value is UTF-8 text");
        attributes::ReplyPart::of(key, value).map_err(anyhow::Error::msg)?;
        let size = self.attributes.len + key.len() + value.len();
        ensure!(size <= attributes::MAX_SIZE, "over {} in all", show_size(attributes::MAX_SIZE));
        Ok(())
    }
}

/// What the worker calls.
impl Event {
    pub fn new(arena: Mapping, port: &'static Port, max_body: usize) -> Self {
        Self {
            arena,
            port,
            max_body,
            lent: Vec::new(),
            attributes: Part::default(),
            input: Part::default(),
            output: None,
            choice: Choice::Nothing,
            largest: 0,
            failure: None,
            refusal: None,
            entry: Vec::new(),
        }
    }

    pub fn begin(&mut self, job: Job) {
        let blocks = job.blocks.into_iter().flatten().enumerate();
        self.lent.extend(blocks.map(|(n, block)| Lent { block, busy: n < 2, touched: false }));
        self.attributes = Part { block: 0, len: job.attributes };
        self.input = Part { block: 1, len: job.body };
        (self.choice, self.largest, self.failure, self.refusal) = (Choice::Nothing, 0, None, None);
    }

    /// Makes the stage's output the next one's input, or gives the reason that it failed.
    pub fn end_stage(
        &mut self,
        outcome: Result<()>,
        time: Option<(StageId, Duration)>,
    ) -> Result<()> {
        let (choice, output) = (std::mem::take(&mut self.choice), self.output.take());
        let unused = match (choice, output) {
            (Choice::Output, Some(output)) => Some(std::mem::replace(&mut self.input, output)),
            (Choice::Input, _) => output,
            _ => {
                self.input.len = 0;
                output
            }
        };
        if let Some(part) = unused {
            self.lent[part.block].busy = false;
        }
        match (self.failure.take(), self.refusal.take(), outcome) {
            (Some(message), ..) => bail!(message),
            (None, Some(why), Err(error)) => bail!("{error}: {why}"),
            (None, _, outcome) => outcome?,
        }
        time.map_or(Ok(()), |(stage, time)| {
            let timing = format!("{stage} {}", time.as_nanos());
            self.push_entry(attributes::TIMING.as_bytes(), timing.as_bytes())
        })
    }

    /// Ends the job. From here on its blocks are the node's.
    pub fn end(&mut self, outcome: Result<()>) -> Done {
        if let Err(error) = &outcome {
            let mut message = format!("{error:#}").replace('\0', " ");
            message.truncate(message.floor_char_boundary(MAX_MESSAGE));
            // With the arena full, the node reports the failure without its message.
            let _ = self.push_entry(attributes::ERROR.as_bytes(), message.as_bytes());
        }
        Done {
            failed: outcome.is_err(),
            attributes: self.attributes,
            body: self.input,
            spares: self.lent.drain(..).skip(2).filter(|lent| lent.touched).count(),
            largest: self.largest,
            ..Done::default()
        }
    }
}

/// Blocks.
impl Event {
    fn bytes(&self, part: Part) -> &[u8] {
        self.lent.get(part.block).map_or(&[], |lent| self.arena.bytes(lent.block.prefix(part.len)))
    }

    fn bytes_mut(&mut self, part: Part) -> &mut [u8] {
        let Some(lent) = self.lent.get(part.block) else { return &mut [] };
        self.arena.bytes_mut(lent.block.prefix(part.len))
    }

    fn capacity(&self, part: Part) -> usize {
        self.lent.get(part.block).map_or(0, |lent| lent.block.capacity())
    }

    fn output_len(&self) -> usize {
        self.output.map_or(0, |output| output.len)
    }

    fn resize_output(&mut self, len: usize) -> Result<Part> {
        let limit = show_size(self.max_body);
        ensure!(len <= self.max_body, "the output is larger than `max_body`, which is {limit}");
        let block = match self.output {
            Some(output) if len <= self.capacity(output) => output.block,
            old => {
                let block = self.move_to_block(old, len)?;
                old.into_iter().for_each(|old| self.lent[old.block].busy = false);
                block
            }
        };
        self.largest = self.largest.max(len);
        self.choice = Choice::Output;
        Ok(*self.output.insert(Part { block, len }))
    }

    fn push_entry(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.entry.clear();
        attributes::push(&mut self.entry, key, value);
        let (start, len) = (self.attributes.len, self.attributes.len + self.entry.len());
        if len > self.capacity(self.attributes) {
            // The old block stays busy, as the function may hold pointers into it.
            self.attributes.block = self.move_to_block(Some(self.attributes), len)?;
            self.largest = self.largest.max(len);
        }
        self.attributes.len = len;
        let block = self.lent[self.attributes.block].block;
        self.arena.bytes_mut(block.prefix(len))[start..].copy_from_slice(&self.entry);
        Ok(())
    }

    /// Takes a block of at least `size` bytes, and copies `from` into it.
    fn move_to_block(&mut self, from: Option<Part>, size: usize) -> Result<usize> {
        ensure!(!self.lent.is_empty(), "there is no event outside the handler");
        // The largest, as an output that is streamed may yet grow.
        let free = (self.lent.iter().enumerate())
            .filter(|(_, lent)| !lent.busy && lent.block.capacity() >= size)
            .max_by_key(|(_, lent)| lent.block.capacity());
        let index = free.map_or(self.lent.len(), |(index, _)| index);
        if index == self.lent.len() {
            let block = self.port.request(size.max(MIN_REQUEST));
            let block = block.ok_or_else(|| anyhow!("the workflow's shared memory is full"))?;
            self.lent.push(Lent { block, busy: true, touched: true });
        }
        let block = self.lent[index].block;
        self.lent[index] = Lent { block, busy: true, touched: true };
        if let Some(from) = from {
            self.arena.copy(self.lent[from.block].block.prefix(from.len), block.prefix(0).start);
        }
        Ok(index)
    }
}
