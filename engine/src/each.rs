//! An `each` stage: calling it on the elements of an array, many at once, and collecting their
//! outputs in order. Workers do all that takes reading JSON.

use std::collections::BTreeMap;
use std::ops::ControlFlow::Continue;
use std::time::Instant;

use tactus_model::{Cause, Failure, StageId, Task, attributes, show_size, tables};
use tactus_mom::{Event, Ticket};
use tactus_shm::Buffer;

use crate::walk::{Step, Walk, annotate, check_size, mark_as_json, room};

/// The most elements that wait for a worker or are at work.
const WINDOW: usize = 64;
/// How far they may get ahead of one that is slow.
const MAX_AHEAD: usize = 4096;

/// A strand that waits for its elements.
pub(crate) struct Each {
    /// The array, which the elements share.
    input: Event,
    table: Buffer,
    sent: usize,
    collected: usize,
    /// Outputs that wait for an earlier one.
    early: BTreeMap<usize, Event>,
    /// The bytes of all outputs so far, with their commas.
    size: usize,
    output: Option<Buffer>,
    /// The attributes that the elements have set, and their bytes.
    set: (BTreeMap<Vec<u8>, Vec<u8>>, usize),
    began: Instant,
}

impl Walk<'_> {
    pub fn spread(&mut self, id: u64, input: Event, table: Buffer) -> Step {
        let stage = self.run.strand(id).course.stage;
        let output = Some(room(stage, table.arena().copy(b"[", 0))?);
        let (early, set) = Default::default();
        let each = Each {
            input,
            table,
            sent: 0,
            collected: 0,
            early,
            size: 1,
            output,
            set,
            began: self.now,
        };
        self.top_up(id, each.into())
    }

    /// Takes the output of an element.
    pub fn collect(&mut self, element: u64, event: Event) -> Step {
        let parent = self.run.others.remove(&element).and_then(|element| element.parent);
        let Some((id, index)) = parent else { return Continue(()) };
        let strand = self.run.strand(id);
        let (stage, Some(mut each)) = (strand.course.stage, strand.each.take()) else {
            return Continue(());
        };
        each.size += event.body.len() + 1;
        if each.size > self.plan.max_body {
            strand.each = Some(each);
            let limit = show_size(self.plan.max_body);
            let detail =
                format!("the outputs of `each` are larger than `max_body`, which is {limit}");
            return self.give_up_each(id, Failure::at(stage, Cause::Failed, detail), 1);
        }
        each.early.insert(index, event);
        while let Some(next) = each.early.remove(&each.collected) {
            each.append(stage, &next)?;
        }
        self.top_up(id, each)
    }

    /// Fails the whole stage, for the strand `id` itself or for one of its elements.
    pub fn give_up_each(&mut self, mut id: u64, mut failure: Failure, attempts: u32) -> Step {
        let strand = self.run.strand(id);
        if let Some((parent, index)) = strand.parent.filter(|_| strand.task == Task::Element) {
            failure.detail = format!("element {index}: {}", failure.detail);
            id = parent;
        }
        let run = self.run.id;
        let elements = self
            .run
            .others
            .extract_if(.., |_, strand| strand.parent.is_some_and(|(parent, _)| parent == id));
        for (strand, element) in elements.filter(|(_, element)| element.is_out) {
            let (ticket, stage) = (Ticket { run, strand }, element.course.stage);
            self.cancelled
                .extend(self.broker.withdraw(ticket, stage).is_none().then_some((ticket, stage)));
        }
        let input = self.run.strand(id).each.take().map(|each| each.input);
        self.catch(id, failure, attempts, input)
    }

    /// Sends more elements out, or the array on if it is whole.
    fn top_up(&mut self, id: u64, mut each: Box<Each>) -> Step {
        let (course, count) = (self.run.strand(id).course, each.table.len() / tables::ELEMENT_SIZE);
        while each.sent
            < count.min(each.collected + MAX_AHEAD).min(each.collected + each.early.len() + WINDOW)
        {
            let body =
                tables::element(&each.table, each.sent).and_then(|at| each.input.body.share(at));
            let (element, event) = self.offshoot((id, each.sent), &each.input, body)?;
            self.send(element, course, Task::Element, Event { timed: false, ..event })?;
            each.sent += 1;
        }
        let output =
            if each.collected == count { Some(each.close(course.stage, self.now)?) } else { None };
        // It stays until the rules have been tried, in case they fail and its input is caught.
        self.run.strand(id).each = Some(each);
        match output {
            Some(event) if self.plan.stages[course.stage].has_choice() => {
                self.send(id, course, Task::Route, event)
            }
            Some(event) => self.route(id, 0, event),
            None => Continue(()),
        }
    }
}

impl Each {
    fn append(&mut self, stage: StageId, element: &Event) -> Step {
        let comma: &[u8] = if self.collected > 0 { b"," } else { b"" };
        let appended = self
            .output
            .as_mut()
            .is_some_and(|output| output.extend(comma) && output.extend(&element.body));
        room(stage, appended.then_some(()))?;
        self.collected += 1;
        let (set, size) = &mut self.set;
        for (key, value) in attributes::entries(
            element.attributes.get(self.input.attributes.len()..).unwrap_or_default(),
        ) {
            *size += key.len() + value.len();
            *size -= set.insert(key.into(), value.into()).map_or(0, |old| key.len() + old.len());
        }
        check_size(stage, *size)
    }

    fn close(&mut self, stage: StageId, now: Instant) -> Step<Event> {
        let Event { attributes: given, timed, queued, permit, .. } = &self.input;
        let body =
            room(stage, self.output.take().and_then(|mut body| body.extend(b"]").then_some(body)))?;
        let mut entries = Vec::new();
        self.set.0.iter().for_each(|(key, value)| attributes::push(&mut entries, key, value));
        if *timed && attributes::may_time(given) {
            let timing = attributes::timing(stage, now - self.began);
            attributes::push(&mut entries, attributes::TIMING.as_bytes(), timing.as_bytes());
        }
        let mut attributes = room(stage, given.arena().copy(given, entries.len()))?;
        annotate(stage, &mut attributes, &entries)?;
        mark_as_json(stage, &mut attributes)?;
        Continue(Event {
            queued: *queued,
            permit: permit.clone(),
            ..Event::new(attributes, body, *timed)
        })
    }
}
