//! The buffers that a worker holds for one job.
//!
//! The lease stays in the node's private memory. So whatever the worker does, or however it dies,
//! the node knows what to take back.

use std::time::Instant;

use tactus_model::{Cause, Failure, attributes};
use tactus_mom::{Event, Handled, Message, Report};
use tactus_protocol::{Done, Job, MAX_BLOCKS, Part};
use tactus_shm::{Block, Buffer};

pub(crate) struct Lease {
    pub message: Message,

    /// Spares, then grants.
    extra: Vec<Option<Buffer>>,
}

impl Lease {
    /// With up to two spare buffers for outputs.
    pub fn new(message: Message, spares: impl Iterator<Item = Buffer>) -> Self {
        Self { message, extra: spares.take(2).map(Some).collect() }
    }

    pub fn job(&self) -> Job {
        let Event { attributes, body, timed, .. } = &self.message.event;
        let spare = |index: usize| self.extra.get(index)?.as_ref();
        let buffers = [Some(attributes), Some(body), spare(0), spare(1)];
        Job {
            stage: self.message.stage,
            timed: *timed,
            attributes: attributes.len(),
            body: body.len(),
            blocks: buffers.map(|buffer| buffer.map(Buffer::block)),
        }
    }

    /// Adds a buffer, unless the job has all that it may.
    pub fn extend(&mut self, buffer: Buffer) -> Option<Block> {
        let block = (2 + self.extra.len() < MAX_BLOCKS).then(|| buffer.block())?;
        self.extra.push(Some(buffer));
        Some(block)
    }

    /// Keeps the two buffers that the worker named, and frees the rest.
    pub fn settle(self, done: &Done, began: Instant, now: Instant) -> Report {
        let Message { ticket, since, event, .. } = self.message;
        let Event { attributes, body, timed, queued, permit } = event;
        let (mut own, mut extra) = ([Some(attributes), Some(body)], self.extra);
        let mut claim = |part: Part| {
            own.iter_mut().chain(&mut extra).nth(part.block)?.take()?.with_len(part.len)
        };
        let failure = |detail| Err(Failure::at(done.stage, Cause::Failed, detail));
        let result = match (claim(done.attributes), claim(done.body)) {
            (Some(attributes), _) if done.failed => {
                let why = attributes::get(&attributes, attributes::ERROR.as_bytes());
                failure(String::from_utf8_lossy(why.unwrap_or(b"the function failed")))
            }
            (Some(attributes), Some(body)) => {
                let event =
                    Event { attributes, body, timed, queued: queued + (began - since), permit };
                Ok(Handled {
                    stage: done.stage,
                    event,
                    took: (now - began).max(done.service.min(now - since)),
                })
            }
            _ => failure("the worker answered with memory that it does not hold".into()),
        };
        Report { ticket, result }
    }

    pub fn fail(&self, failure: Failure) -> Report {
        Report { ticket: self.message.ticket, result: Err(failure) }
    }
}
