//! Taking a run on from a worker's report: to the next stage, to another attempt, or to its end.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Instant;

use tactus_model::{Cause, Course, Failure, Next, Plan, StageId, Task, attributes, show_size};
use tactus_mom::{Broker, Event, Exit, Fault, Handled, Message, Report, Ticket};
use tactus_shm::Buffer;
use tactus_telemetry::Counters;

use crate::Outcome;
use crate::run::{Run, record_stages};
use crate::timers::{Timer, Timers};

/// The most branches and elements of one run at once. Forks within forks multiply.
const MAX_STRANDS: usize = 10_000;

/// It breaks with the run's outcome.
pub(crate) type Step<T = ()> = ControlFlow<Outcome, T>;

/// One run, and all that moving it on may touch.
pub(crate) struct Walk<'a> {
    pub run: &'a mut Run,
    pub plan: &'a Plan,
    pub counters: &'a Counters,
    pub timers: &'a mut Timers,
    pub cancelled: &'a mut Vec<(Ticket, StageId)>,
    pub broker: &'a mut Broker,
    pub now: Instant,
    /// The messages that gave way to this run's.
    pub displaced: Vec<Message>,
}

impl Walk<'_> {
    pub fn settle(&mut self, Report { ticket, steps, result }: Report) -> Step {
        let id = ticket.strand;
        if !self.run.has(id) {
            return Continue(());
        }
        let strand = self.run.strand(id);
        strand.is_out = false;
        let stage =
            result.as_ref().map_or_else(|fault| fault.failure.stage, |done| Some(done.stage));
        let course = Course { stage: stage.unwrap_or(strand.course.stage), steps, ..strand.course };
        if course != strand.course {
            if strand.task == Task::Element {
                // It would go on to have strands of its own, which giving up on it would orphan.
                let Err(fault) = result else {
                    return fail(strand.course.stage, "the worker took an element past its stage");
                };
                return Break(Err(fault.failure));
            }
            // The worker went on by itself.
            (strand.course, strand.task, strand.failures, strand.each) =
                (course, Task::Run, 0, None);
        }
        let Handled { stage, exit, event, took } = match result {
            Ok(handled) => handled,
            Err(fault) => return self.recover(id, fault),
        };
        self.broker.record(stage, took);
        match (strand.task, exit) {
            (Task::Element, _) => self.collect(id, event),
            (Task::Render, _) => self.end(id, event, true),
            (_, Exit::Elements(table)) => self.spread(id, event, table),
            (_, Exit::Rule(rule)) => self.route(id, rule, event),
        }
    }

    /// Sends the output of a strand's stage where that stage's rule number `rule` says.
    pub fn route(&mut self, id: u64, rule: usize, event: Event) -> Step {
        let strand = self.run.strand(id);
        strand.each = None;
        let course = strand.course;
        match course.route(self.plan, rule) {
            Some(&Next::Stage(next)) => self.advance(id, course, next, event),
            Some(Next::End) => self.end(id, event, true),
            Some(Next::Drop) => self.end(id, event, false),
            Some(Next::Fork { all, join }) => self.fork(id, all, *join, event),
            None => fail(course.stage, "the worker chose a rule that there is not"),
        }
    }

    /// Sends an event one step on from `from`, to the stage `next`.
    pub fn advance(&mut self, id: u64, from: Course, next: StageId, mut event: Event) -> Step {
        if from.until == Some(next) {
            return self.end(id, event, true);
        }
        let Some(course) = from.step(self.plan, next) else {
            let limit = self.plan.max_steps;
            return fail(
                from.stage,
                format!("the event has gone through {limit} stages, which is its `max_steps`"),
            );
        };
        if self.plan.stages[next].class.value != self.plan.stages[from.stage].class.value {
            // While a lower class has it, a run holds nothing that the higher one needs.
            event.permit = None;
            if id == 0 {
                self.run.judge(self.now, Some(&event), self.counters);
            }
            self.make_room(next, event.body.len())?;
        }
        self.send(id, course, Task::Run, event)
    }

    pub fn send(&mut self, id: u64, course: Course, task: Task, event: Event) -> Step {
        let strand = self.run.strand(id);
        (strand.course, strand.task, strand.failures) = (course, task, 0);
        self.broker.publish(self.run.message(id, event, self.plan, self.now));
        Continue(())
    }

    /// Ends a strand, with the event as its output if it is `kept`.
    pub fn end(&mut self, id: u64, mut event: Event, kept: bool) -> Step {
        if event.parts.is_some() {
            let course = self.run.strand(id).course;
            return self.send(id, course, Task::Render, event);
        }
        if id > 0 {
            return self.arrive(id, event, kept);
        }
        // While an event that is dropped is still at hand.
        self.run.judge(self.now, Some(&event), self.counters);
        record_stages(&event, self.counters);
        event.permit = None;
        Break(Ok(kept.then_some(event)))
    }

    /// Starts a branch or an element of `parent`, with a copy of its attributes and a part of its body.
    pub fn offshoot(
        &mut self,
        (parent, index): (u64, usize),
        of: &Event,
        body: Option<Buffer>,
    ) -> Step<(u64, Event)> {
        let stage = self.run.strand(parent).course.stage;
        if self.run.others.len() >= MAX_STRANDS {
            return fail(
                stage,
                format!("the run has more than {MAX_STRANDS} branches and elements at once"),
            );
        }
        let Some(body) = body else {
            return fail(stage, "the worker listed an element that there is not");
        };
        let attributes =
            room(stage, of.attributes.arena().copy(&of.attributes, attributes::SLACK))?;
        let event = Event {
            queued: of.queued,
            permit: of.permit.clone(),
            ..Event::new(attributes, body, of.timed)
        };
        Continue((self.run.add_strand(parent, index), event))
    }

    fn make_room(&mut self, stage: StageId, bytes: usize) -> Step {
        while !self.run.stored {
            match self.broker.make_room(stage, bytes) {
                Ok(Some(displaced)) => self.displaced.push(*displaced),
                Ok(None) => break,
                Err(full) => return Break(Err(Failure { stage: Some(stage), ..full })),
            }
        }
        Continue(())
    }

    /// Tries a stage that failed again, or else has it caught.
    fn recover(&mut self, id: u64, Fault { failure, input }: Fault) -> Step {
        let expires = self.run.accepted + self.plan.timeout;
        let strand = self.run.strand(id);
        strand.failures += 1;
        let (task, attempts) = (strand.task, strand.failures);
        let stage = &self.plan.stages[strand.course.stage];
        // An input that is no array will not become one.
        let is_final = stage.each && task == Task::Run && failure.cause == Cause::Failed;
        let retry = stage.retry.filter(|_| !is_final);
        let again = retry
            .and_then(|retry| retry.pause(attempts, rand::random()))
            .map(|pause| self.now + pause);
        // An attempt that could only time out would hide the real cause, and keep it from a catch.
        match (task, input, again.filter(|&time| time < expires)) {
            (Task::Run | Task::Element, Some(input), Some(time)) => {
                let message = self.run.message(id, input, self.plan, self.now);
                self.timers.set(time, Timer::Retry(message.ticket));
                self.broker.hold(message);
                Continue(())
            }
            (Task::Run, input, _) => self.catch(id, failure, attempts, input),
            (Task::Element | Task::Route, ..) => self.give_up_each(id, failure, attempts),
            (Task::Render, ..) => Break(Err(failure)),
        }
    }

    /// Sends the input of a stage that has failed for good to its `catch`, or else fails the run.
    pub fn catch(
        &mut self,
        id: u64,
        mut failure: Failure,
        attempts: u32,
        input: Option<Event>,
    ) -> Step {
        let course = self.run.strand(id).course;
        let stage = &self.plan.stages[course.stage];
        let (Some(catcher), Some(mut input)) = (stage.catch, input) else {
            if attempts > 1 {
                failure.detail += &format!(", in the last of {attempts} attempts");
            }
            return Break(Err(failure));
        };
        let mut entries = Vec::new();
        for (key, value) in [
            (attributes::ERROR, &*failure.detail),
            ("error.stage", &stage.name),
            ("error.kind", failure.cause.word()),
            ("error.attempts", &attempts.to_string()),
        ] {
            attributes::push(&mut entries, key.as_bytes(), value.as_bytes());
        }
        annotate(course.stage, &mut input.attributes, &entries)?;
        self.advance(id, course, catcher, input)
    }
}

/// Adds encoded `entries` to some attributes.
pub(crate) fn annotate(stage: StageId, encoded: &mut Buffer, entries: &[u8]) -> Step {
    check_size(stage, encoded.len() + entries.len())?;
    room(stage, encoded.extend(entries).then_some(()))
}

/// Says that the body is JSON, unless that has been said: a loop would fill the attributes with it.
pub(crate) fn mark_as_json(stage: StageId, encoded: &mut Buffer) -> Step {
    let (key, json, mut entry) =
        (attributes::CONTENT_TYPE.as_bytes(), attributes::JSON.as_bytes(), Vec::new());
    // The first may be the caller's, which does not reach the reply.
    let said = attributes::entries(encoded).filter(|&(name, _)| name == key).skip(1).last();
    if said != Some((key, json)) {
        attributes::push(&mut entry, key, json);
    }
    annotate(stage, encoded, &entry)
}

/// The engine's own entries may take attributes a little past the limit that stages have.
pub(crate) fn check_size(stage: StageId, size: usize) -> Step {
    if size > attributes::MAX_SIZE + 4096 {
        return fail(
            stage,
            format!("the attributes are over {} in all", show_size(attributes::MAX_SIZE)),
        );
    }
    Continue(())
}

/// What the arena gave, if it had room.
pub(crate) fn room<T>(stage: StageId, allocated: Option<T>) -> Step<T> {
    allocated.map_or_else(|| fail(stage, "the workflow's shared memory is full"), Continue)
}

pub(crate) fn fail<T>(stage: StageId, detail: impl Into<String>) -> Step<T> {
    Break(Err(Failure::at(stage, Cause::Failed, detail)))
}
