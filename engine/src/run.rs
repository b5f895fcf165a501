//! What the engine knows of one run.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tactus_model::{Course, Plan, StageId, Task, attributes};
use tactus_mom::{Event, Key, Message, Place, Ticket};
use tactus_telemetry::Counters;

use crate::each::Each;
use crate::join::Join;
use crate::timers::{Timer, Timers};

pub(crate) struct Run {
    pub id: u64,
    /// For a stored run this moves on, so that only the time at work counts.
    pub accepted: Instant,
    pub stored: bool,
    pub repeatable: bool,
    /// Whether it is timed only for the histograms.
    pub is_sample: bool,
    pub key: Option<Key>,
    /// Of a stored run: how many messages workers have, and since when they have had none.
    at_work: usize,
    paused: Instant,
    /// When it is too old to begin.
    pub stale: Option<Instant>,
    pub place: Option<Rc<Place>>,
    deadline: Option<Duration>,
    /// It is held against its deadline when it ends or leaves the workflow's class.
    judged: bool,
    /// Strand 0, which is all that a chain needs.
    main: Strand,
    pub others: BTreeMap<u64, Strand>,
    /// No number is used twice, so a late report cannot be taken for a newer strand's.
    last_strand: u64,
}

/// One event's way through the graph: that of the run itself, of a branch, or of an element.
#[derive(Default)]
pub(crate) struct Strand {
    /// Where its message went last, and for what.
    pub course: Course,
    pub task: Task,
    /// Whether the broker or a worker has that message.
    pub is_out: bool,
    /// How often it has failed there.
    pub failures: u32,
    /// The strand that waits for it, and which of that one's branches or elements it is.
    pub parent: Option<(u64, usize)>,
    pub join: Option<Box<Join>>,
    pub each: Option<Box<Each>>,
}

impl Run {
    pub fn new(id: u64, accepted: Instant, deadline: Option<Duration>, stored: bool) -> Self {
        let (stale, place, main, others) = Default::default();
        Self {
            id,
            accepted,
            stored,
            repeatable: false,
            is_sample: false,
            key: None,
            at_work: 0,
            paused: accepted,
            stale,
            place,
            deadline,
            judged: false,
            main,
            others,
            last_strand: 0,
        }
    }

    pub fn has(&self, strand: u64) -> bool {
        strand == 0 || self.others.contains_key(&strand)
    }

    pub fn strand(&mut self, strand: u64) -> &mut Strand {
        match strand {
            0 => &mut self.main,
            _ => self.others.get_mut(&strand).expect("a strand outlives those that it waits for"),
        }
    }

    pub fn add_strand(&mut self, parent: u64, index: usize) -> u64 {
        self.last_strand += 1;
        self.others.insert(
            self.last_strand,
            Strand { parent: Some((parent, index)), ..Strand::default() },
        );
        self.last_strand
    }

    /// The messages that are out, each with the stage that it was sent to.
    pub fn outstanding(&self) -> impl Iterator<Item = (Ticket, StageId)> {
        let strands = [(&0, &self.main)].into_iter().chain(&self.others);
        let out = strands.filter(|(_, strand)| strand.is_out);
        out.map(|(&id, strand)| (Ticket { run: self.id, strand: id }, strand.course.stage))
    }

    /// When it should have ended, and when it is stopped.
    pub fn limits(&self, plan: &Plan) -> (Instant, Instant) {
        let due = self.deadline.unwrap_or(Duration::MAX).min(plan.timeout);
        (self.accepted + due, self.accepted + plan.timeout)
    }

    /// Makes the message that takes `event` to where a strand now is.
    pub fn message(
        &mut self,
        strand: u64,
        event: Event,
        plan: &Plan,
        now: Instant,
    ) -> Box<Message> {
        let (due, expires) = self.limits(plan);
        let Strand { course, task, is_out, .. } = self.strand(strand);
        *is_out = true;
        Box::new(Message {
            course: *course,
            task: *task,
            ticket: Ticket { run: self.id, strand },
            fresh: false,
            stored: self.stored,
            unclaimed: false,
            repeatable: self.repeatable,
            placed: false,
            key: self.key,
            place: self.place.clone(),
            since: now,
            due,
            expires,
            event,
        })
    }

    /// Notes that a worker has had a message of a stored run `since` then, which may start its clock.
    pub fn start_work(&mut self, since: Instant, plan: &Plan, timers: &mut Timers) {
        self.at_work += 1;
        if self.at_work == 1 {
            self.accepted += since - self.paused;
            timers.set(self.accepted + plan.timeout, Timer::Timeout(self.id));
        }
    }

    /// Notes that a worker has one no more, which may stop it.
    pub fn end_work(&mut self, now: Instant, plan: &Plan, timers: &mut Timers) {
        if self.at_work == 1 {
            self.paused = now;
            timers.cancel(self.accepted + plan.timeout, Timer::Timeout(self.id));
        }
        self.at_work = self.at_work.saturating_sub(1);
    }

    /// Counts it against its deadline, once.
    pub fn judge(&mut self, now: Instant, output: Option<&Event>, counters: &Counters) {
        if std::mem::replace(&mut self.judged, true) {
            return;
        }
        let total = now - self.accepted;
        let late = self.deadline.is_some_and(|deadline| total > deadline);
        counters.late.add(late.into());
        if let Some(split) =
            output.filter(|event| event.timed && !self.is_sample).map(|event| event.split(total))
        {
            counters.all_runs.add(&split);
            if late {
                counters.late_runs.add(&split);
            }
        }
    }
}

/// Adds the stages that a timed event has been through to their histograms.
pub(crate) fn record_stages(event: &Event, counters: &Counters) {
    if event.timed && counters.has_histograms {
        for (stage, time, _) in attributes::timings(&event.attributes) {
            counters.stage_times.get(stage).into_iter().for_each(|times| times.add(time));
        }
    }
}
