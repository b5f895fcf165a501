//! The event that a worker is on, and the calls that every kind of function makes on it.
//!
//! The body and the attributes stay in blocks of the arena that the node has lent to this job.
//! Going from one stage to the next changes only which block is called the input.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tactus_model::{Plan, StageId, attributes, show_size, tables};
use tactus_protocol::{Checkpoint, Done, Job, Part};
use tactus_shm::Mapping;

use crate::blocks::Blocks;
use crate::json;
use crate::port::Port;

/// The most bytes of a failure's message that reach the caller.
const MAX_MESSAGE: usize = 2048;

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

pub(crate) struct Event {
    plan: Arc<Plan>,
    blocks: Blocks,
    attributes: Part,
    /// The input as the stage was given it. Its block is kept until the next stage begins.
    given: Part,
    /// Whether `given` must stay as it is, for a retry or a catch.
    guarded: bool,
    /// Whether `given` only lists the parts of a join.
    joined: bool,
    /// The input as the function sees it: `given`, a copy to edit, or a join's parts as JSON.
    /// After the call, its output.
    input: Part,
    output: Option<Part>,
    choice: Choice,
    /// Fails the stage, whatever the function returns.
    failure: Option<String>,
    /// Why the stage got no output buffer, in case it then fails without saying why.
    refusal: Option<String>,
    entry: Vec<u8>,
    /// How long the run had left when its job began.
    left: Duration,
    began: Instant,
}

/// What a function calls.
impl Event {
    pub fn max_body(&self) -> usize {
        self.plan.max_body
    }

    /// In a join it is empty until [`render`](Self::render).
    pub fn input(&self) -> &[u8] {
        if self.is_unrendered() { &[] } else { self.blocks.bytes(self.input) }
    }

    pub fn is_unrendered(&self) -> bool {
        self.joined && self.input == self.given
    }

    /// The input. For a join, this is when its parts become one JSON object.
    pub fn render(&mut self) -> Result<&[u8]> {
        if self.is_unrendered() {
            self.replace_input(&json::object(self.parts(), self.max_body())?)?;
        }
        Ok(self.input())
    }

    /// In a join, the output of the branch that starts at the stage `name`, where it lies.
    pub fn part(&self, name: &[u8]) -> Option<&[u8]> {
        self.parts().find(|(head, _)| head.as_bytes() == name)?.1
    }

    /// Fails the stage if `step` does, for a call that has no way to say so.
    pub fn insist(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> bool {
        step(self).map_err(|why| self.fail(why.to_string().as_bytes())).is_ok()
    }

    pub fn forward(&mut self) {
        self.choice = Choice::Input;
    }

    /// Whether something still needs the input as it is.
    pub fn must_keep_input(&self) -> bool {
        self.input.block == self.given.block
            && (self.guarded || self.blocks.is_shared(self.input.block))
    }

    /// Where the arena is mapped in this process.
    pub fn base(&self) -> usize {
        self.blocks.arena.bytes(0..0).as_ptr().addr()
    }

    /// How long the run has until its timeout.
    pub fn time_left(&self) -> Duration {
        self.left.saturating_sub(self.began.elapsed())
    }

    /// It copies the input only if something still needs the original.
    pub fn edit(&mut self) -> &mut [u8] {
        self.forward();
        let is_writable = self.insist(|event| {
            event.render()?;
            if event.must_keep_input() {
                event.input.block = event.blocks.take(event.input.len, Some(event.input))?;
            }
            Ok(())
        });
        if is_writable { self.blocks.bytes_mut(self.input) } else { &mut [] }
    }

    /// Resizes the output, keeping its bytes. New ones are zero, not what another run left there.
    pub fn output(&mut self, len: usize) -> Option<&mut [u8]> {
        let kept = self.output_len().min(len);
        let output = self.resize_output(len).map_err(|why| self.refusal = Some(why.to_string()));
        let bytes = self.blocks.bytes_mut(output.ok()?);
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
        self.blocks.bytes_mut(output)[start..].copy_from_slice(bytes);
        Ok(())
    }

    /// Lets `read` append to the output in place, and returns what it does: 0 at the end.
    pub fn append_from(&mut self, read: impl FnOnce(&mut [u8]) -> Result<usize>) -> Result<usize> {
        let start = self.output_len();
        let room =
            self.output.map_or(0, |output| self.blocks.capacity(output)).min(self.max_body());
        if room == start {
            // Whether there is more is not yet known, so do not move to a larger block for it.
            let mut first = [0; 512];
            let count = read(&mut first)?;
            return self.append(&first[..count]).map(|()| count);
        }
        let output = self.output.map_or(Part::default(), |output| Part { len: room, ..output });
        let count = read(&mut self.blocks.bytes_mut(output)[start..])?;
        self.resize_output(start + count).map(|_| count)
    }

    /// The byte after the value is a NUL, and neither moves until the job ends.
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        attributes::get(self.attributes(), key)
    }

    pub fn attributes(&self) -> &[u8] {
        self.blocks.bytes(self.attributes)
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
    pub fn new(arena: Mapping, port: &'static Port, plan: Arc<Plan>) -> Self {
        Self {
            plan,
            blocks: Blocks::new(arena, port),
            attributes: Part::default(),
            given: Part::default(),
            guarded: false,
            joined: false,
            input: Part::default(),
            output: None,
            choice: Choice::Nothing,
            failure: None,
            refusal: None,
            entry: Vec::new(),
            left: Duration::ZERO,
            began: Instant::now(),
        }
    }

    pub fn begin(&mut self, job: Job, now: Instant) {
        self.blocks.begin(&job);
        (self.left, self.began) = (job.left, now);
        self.attributes = Part { block: 0, len: job.attributes };
        self.input = Part { block: 1, len: job.body };
        (self.given, self.joined, self.output) = (self.input, job.joined, None);
        (self.choice, self.failure, self.refusal) = (Choice::Nothing, None, None);
    }

    /// Makes the last output the input.
    pub fn begin_stage(&mut self, steps: u32, guarded: bool) -> Checkpoint {
        if self.given != self.input {
            if self.given.block != self.input.block {
                self.blocks.free(self.given);
            }
            (self.given, self.joined) = (self.input, false);
        }
        self.guarded = guarded;
        Checkpoint { steps, attributes: self.attributes, input: self.given }
    }

    /// Settles what the function's output is, or gives the reason that it failed.
    pub fn end_call(
        &mut self,
        called: Result<()>,
        time: Option<(StageId, Duration)>,
    ) -> Result<()> {
        match (self.failure.take(), self.refusal.take(), called) {
            (Some(message), ..) => bail!(message),
            (None, Some(why), Err(error)) => bail!("{error}: {why}"),
            (None, _, called) => called?,
        }
        match (std::mem::take(&mut self.choice), self.output.take()) {
            (Choice::Output, Some(output)) => self.set_input(output),
            (choice, unused) => {
                unused.into_iter().for_each(|unused| self.blocks.free(unused));
                match choice {
                    Choice::Input => drop(self.render()?),
                    _ => self.input.len = 0,
                }
            }
        }
        match time.filter(|_| attributes::may_time(self.attributes())) {
            Some((stage, time)) => self.push_entry(
                attributes::TIMING.as_bytes(),
                attributes::timing(stage, time).as_bytes(),
            ),
            None => Ok(()),
        }
    }

    /// Lists the elements of the input, which must be a JSON array.
    pub fn split(&mut self) -> Result<Part> {
        let elements = json::elements(self.render()?)?;
        self.blocks.store(&elements)
    }

    /// Makes the output a JSON value.
    pub fn quote(&mut self) -> Result<()> {
        let mut value = Vec::new();
        json::push_value(&mut value, self.input(), self.max_body())?;
        if value == self.input() { Ok(()) } else { self.replace_input(&value) }
    }

    /// Notes why the stage failed, and goes back to the input that it was given.
    pub fn give_up(&mut self, why: &anyhow::Error) {
        let mut message = format!("{why:#}").replace('\0', " ");
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        // With the arena full, the node reports the failure without its message.
        let _ = self.push_entry(attributes::ERROR.as_bytes(), message.as_bytes());
        self.input = self.given;
    }

    /// Ends the job. From here on its blocks are the node's.
    pub fn end(&mut self) -> Done {
        self.joined = false;
        Done { attributes: self.attributes, body: self.input, ..self.blocks.end() }
    }
}

impl Event {
    fn parts(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        let table = if self.joined { self.blocks.bytes(self.given) } else { &[] };
        tables::parts(table).map(|(head, range)| {
            (&*self.plan.stages[head].name, range.map(|range| self.blocks.arena.bytes(range)))
        })
    }

    fn replace_input(&mut self, bytes: &[u8]) -> Result<()> {
        self.blocks.store(bytes).map(|input| self.set_input(input))
    }

    fn set_input(&mut self, input: Part) {
        let old = std::mem::replace(&mut self.input, input);
        if old.block != self.given.block {
            self.blocks.free(old);
        }
    }

    fn output_len(&self) -> usize {
        self.output.map_or(0, |output| output.len)
    }

    fn resize_output(&mut self, len: usize) -> Result<Part> {
        let limit = show_size(self.max_body());
        ensure!(len <= self.max_body(), "the output is larger than `max_body`, which is {limit}");
        let block = match self.output {
            Some(output) if len <= self.blocks.capacity(output) => output.block,
            old => {
                let block = self.blocks.take(len, old)?;
                old.into_iter().for_each(|old| self.blocks.free(old));
                block
            }
        };
        self.blocks.largest = self.blocks.largest.max(len);
        self.choice = Choice::Output;
        Ok(*self.output.insert(Part { block, len }))
    }

    fn push_entry(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.entry.clear();
        attributes::push(&mut self.entry, key, value);
        let (start, len) = (self.attributes.len, self.attributes.len + self.entry.len());
        if len > self.blocks.capacity(self.attributes) {
            // The old block is not freed, as the function and the checkpoint may point into it.
            self.attributes.block = self.blocks.take(len, Some(self.attributes))?;
        }
        self.attributes.len = len;
        self.blocks.bytes_mut(self.attributes)[start..].copy_from_slice(&self.entry);
        Ok(())
    }
}
