//! The buffers that a worker holds for one job.
//!
//! The lease stays in the node's private memory. So whatever the worker does, or however it dies,
//! the node knows what to take back.

use std::time::{Duration, Instant};

use tactus_model::{Cause, Failure, StageId, attributes};
use tactus_mom::{Event, Exit, Fault, Handled, Message, Report};
use tactus_protocol::Moment;
use tactus_protocol::{Checkpoint, Done, Job, MAX_BLOCKS, Outcome, Part};
use tactus_shm::{Block, Buffer};

use crate::site::Site;

pub(crate) struct Lease {
    pub message: Box<Message>,
    /// Spares, then grants.
    extra: Vec<Option<Buffer>>,
}

impl Lease {
    /// With up to two spare buffers for outputs.
    pub fn new(message: Box<Message>, spares: impl Iterator<Item = Buffer>) -> Self {
        Self { message, extra: spares.take(2).map(Some).collect() }
    }

    /// A stored run's clock stands while it waits, so it is told of its whole `timeout`.
    pub fn job(&self, now: Instant, timeout: Duration) -> Job {
        let Event { attributes, body, parts, timed, .. } = &self.message.event;
        let spare = |index: usize| self.extra.get(index)?.as_ref();
        let buffers = [Some(attributes), Some(body), spare(0), spare(1)];
        let left = if self.message.stored { timeout } else { self.message.expires - now };
        Job {
            course: self.message.course,
            task: self.message.task,
            timed: *timed,
            left,
            // A run's timeout counts from when it is due.
            start: (left > timeout)
                .then(|| Moment::after(self.message.expires - timeout - Instant::now())),
            attributes: attributes.len(),
            body: body.len(),
            shared_from: body.shared_from(),
            joined: parts.is_some(),
            blocks: buffers.map(|buffer| buffer.map(Buffer::block)),
        }
    }

    /// Adds a buffer, unless the job has all that it may.
    pub fn extend(&mut self, buffer: Buffer) -> Option<Block> {
        let block = (2 + self.extra.len() < MAX_BLOCKS).then(|| buffer.block())?;
        self.extra.push(Some(buffer));
        Some(block)
    }

    /// Keeps the buffers that the worker named, and frees the rest.
    pub fn settle(mut self, done: &Done, site: &Site, began: Instant, now: Instant) -> Report {
        let (&Done { stage, steps, .. }, Message { ticket, since, .. }) = (done, &*self.message);
        let (ticket, since) = (*ticket, *since);
        self.message.event.queued += began - since;
        let (table, is_input) = match done.outcome {
            Outcome::Split(table) => (Some(table), false),
            outcome => (None, matches!(outcome, Outcome::Failed { .. })),
        };
        let Some((mut event, table)) =
            self.keep(done.attributes, done.body, table, is_input.then_some(steps))
        else {
            let failure = Failure::at(
                stage,
                Cause::Failed,
                "the worker answered with memory that it does not hold",
            );
            return Report { ticket, steps, result: Err(Fault { failure, input: None }) };
        };
        let exit = match (done.outcome, table) {
            (Outcome::Failed { late, given }, _) => {
                // A private copy, which no worker can change once it has been found to be text.
                let said = event.attributes.get(given..).unwrap_or_default().to_vec();
                let why = attributes::get(&said, attributes::ERROR.as_bytes());
                let why = String::from_utf8_lossy(why.unwrap_or(b"the function failed"));
                let why = site.secrets.redact(&why);
                let failure =
                    Failure::at(stage, if late { Cause::TimedOut } else { Cause::Failed }, why);
                let input = event
                    .attributes
                    .with_len(given)
                    .filter(|_| site.plan.stages[stage].is_guarded());
                let input = input.map(|attributes| Event { attributes, ..event });
                return Report { ticket, steps, result: Err(Fault { failure, input }) };
            }
            (Outcome::Passed(rule), _) => Exit::Rule(rule),
            (Outcome::Split(_), table) => table.map_or(Exit::Rule(usize::MAX), Exit::Elements),
        };
        event.parts = None;
        let took = (now - began).max(done.service.min(now - since));
        Report { ticket, steps, result: Ok(Handled { stage, exit, event, took }) }
    }

    /// For a worker that died in a stage, and had published this checkpoint if the stage is guarded.
    pub fn salvage(self, failure: Failure, checkpoint: Option<Checkpoint>) -> Report {
        let ticket = self.message.ticket;
        let steps = checkpoint.map_or(self.message.course.steps, |checkpoint| checkpoint.steps);
        let kept = checkpoint.and_then(|at| self.keep(at.attributes, at.input, None, Some(steps)));
        Report {
            ticket,
            steps,
            result: Err(Fault { failure, input: kept.map(|(event, _)| event) }),
        }
    }

    /// The event in these parts of the job's blocks, and a third buffer if one is named. `input_at`
    /// is given if the body is a stage's input, which may still be a join's.
    fn keep(
        self,
        attributes: Part,
        body: Part,
        third: Option<Part>,
        input_at: Option<u32>,
    ) -> Option<(Event, Option<Buffer>)> {
        let Message { course, event, .. } = *self.message;
        let (mut own, mut extra) = ([Some(event.attributes), Some(event.body)], self.extra);
        let mut claim = |part: Part| {
            own.iter_mut().chain(&mut extra).nth(part.block)?.take()?.with_len(part.len)
        };
        let (attributes, body) = (claim(attributes)?, claim(body)?);
        let parts = event.parts.filter(|_| input_at == Some(course.steps));
        Some((Event { attributes, body, parts, ..event }, third.and_then(claim)))
    }
}

/// For a message that no worker has begun, and none can. It names another `stage` if that is to blame.
pub fn refuse(message: Message, stage: Option<StageId>, cause: Cause, why: &str) -> Report {
    let Message { ticket, course, event, .. } = message;
    let failure = Failure::at(stage.unwrap_or(course.stage), cause, why);
    let input = (failure.stage == Some(course.stage)).then_some(event);
    Report { ticket, steps: course.steps, result: Err(Fault { failure, input }) }
}
