//! Messages of runs that other nodes own. The engine queues and times each as a run of its own,
//! and gives back the first report on it.

use std::time::{Duration, Instant};

use tactus_model::{Cause, Course, Failure, Task};
use tactus_mom::{Broker, Event, Fault, Handled, Key, Report, Ticket};

use crate::Engine;
use crate::run::Run;
use crate::timers::Timer;

/// A message from another node.
#[derive(Debug)]
#[expect(missing_docs, reason = "the fields are those of `Message`")]
pub struct Guest {
    pub event: Event,
    pub course: Course,
    pub task: Task,
    pub key: Option<Key>,
    pub placed: bool,
    pub stored: bool,
    pub repeatable: bool,
    /// The time until its deadline.
    pub due: Duration,
    /// The time until its timeout.
    pub left: Duration,
}

/// What became of a [`Guest`].
#[derive(Debug)]
pub struct Departure {
    /// Its run is the number that [`Engine::host`] gave.
    pub report: Report,
    /// What remains of the time until its deadline.
    pub due: Duration,
    /// The same, until its timeout.
    pub left: Duration,
}

impl<C> Engine<C> {
    /// Queues a guest, and returns the number of its run here.
    pub fn host(&mut self, now: Instant, guest: Guest, broker: &mut Broker) -> u64 {
        let Guest { event, course, task, key, placed, stored, repeatable, due, left } = guest;
        self.submitted += 1;
        let (id, spent) = (self.submitted, self.plan.timeout - left);
        let mut run = Run::new(id, now, Some(spent + due), stored);
        (run.accepted, run.key, run.repeatable) = (now - spent, key, repeatable);
        self.stored += usize::from(stored);
        if !stored {
            self.timers.set(now + left, Timer::Timeout(id));
        }
        let strand = run.strand(0);
        (strand.course, strand.task) = (course, task);
        let mut message = run.message(0, event, &self.plan, now);
        message.placed = placed;
        broker.publish(message);
        self.runs.insert(id, (run, None));
        id
    }

    /// Stops a guest whose run needs it no more.
    pub fn turn_out(&mut self, now: Instant, id: u64, broker: &mut Broker) {
        let failure =
            Failure { cause: Cause::Failed, stage: None, detail: "it was cancelled".into() };
        self.finish(now, id, Err(failure), broker);
    }

    /// A guest that has ended.
    pub fn next_departure(&mut self) -> Option<Departure> {
        self.departures.pop_front()
    }

    /// For a guest that a worker has reported on.
    pub(crate) fn settle_guest(&mut self, now: Instant, report: Report, broker: &mut Broker) {
        if let Ok(Handled { stage, took, .. }) = report.result {
            broker.record(stage, took);
        }
        let id = report.ticket.run;
        self.runs.entry(id).and_modify(|(run, _)| run.strand(0).is_out = false);
        if let Some((run, _)) = self.remove(id, broker) {
            self.depart(now, &run, report);
        }
    }

    /// For one that was stopped, and is no longer among the runs.
    pub(crate) fn fail_guest(&mut self, now: Instant, mut run: Run, failure: Failure) {
        let (ticket, steps) = (Ticket::first(run.id), run.strand(0).course.steps);
        self.depart(
            now,
            &run,
            Report { ticket, steps, result: Err(Fault { failure, input: None }) },
        );
    }

    fn depart(&mut self, now: Instant, run: &Run, report: Report) {
        let (due, expires) = run.limits(&self.plan);
        self.departures.push_back(Departure { report, due: due - now, left: expires - now });
    }
}
