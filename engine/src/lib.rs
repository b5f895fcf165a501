//! The life of a run, from `submit` to its one result.
//!
//! The engine has no clock and does no I/O: reports and the time go in, and messages for the
//! broker and [`Finished`] runs come out.

mod each;
mod guests;
mod join;
mod run;
mod timers;
mod walk;

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tactus_model::{Cause, Delivery, Failure, Plan, StageId, show_time};
use tactus_mom::{Broker, Event, Key, Message, Milestone, Report, Stop, Ticket};
use tactus_telemetry::Counters;

pub use crate::guests::{Departure, Guest};
use crate::run::Run;
use crate::timers::{Timer, Timers};
use crate::walk::Walk;

/// Timing a run's stages has a cost, so the histograms get one run in this much time.
const SAMPLE_EVERY: Duration = Duration::from_millis(2);

/// What a run comes to: its output, which it lacks if it was dropped, or why it failed.
pub type Outcome = Result<Option<Event>, Failure>;

/// The runs in progress of one version of a workflow. `C` is whoever waits for a run's result.
pub struct Engine<C> {
    plan: Arc<Plan>,
    counters: Arc<Counters>,
    /// A guest has no caller.
    runs: FxHashMap<u64, (Run, Option<C>)>,
    submitted: u64,
    stored: usize,
    timers: Timers,
    /// Messages of strands that have ended, which a worker may still hold.
    cancelled: Vec<(Ticket, StageId)>,
    finished: Vec<Finished<C>>,
    departures: VecDeque<Departure>,
    last_sample: Option<Instant>,
}

/// An event, and how to run it.
#[derive(Debug)]
pub struct Submission {
    /// The first stage's input.
    pub event: Event,
    /// Its own deadline, which counts if it is the shorter.
    pub deadline: Option<Duration>,
    /// It runs after the earlier events with this key.
    pub key: Option<Key>,
    /// If that is yet to come, its worker waits for it, and its clocks start then.
    pub due: Option<Instant>,
}

/// A run that has ended.
pub struct Finished<C> {
    /// Who submitted it.
    pub caller: C,
    /// What it came to.
    pub result: Outcome,
    /// Where it ended.
    pub stage: StageId,
}

impl<C> Engine<C> {
    /// With no runs.
    pub fn new(plan: Arc<Plan>, counters: Arc<Counters>) -> Self {
        let (runs, timers, cancelled) = Default::default();
        Self {
            plan,
            counters,
            runs,
            submitted: 0,
            stored: 0,
            timers,
            cancelled,
            finished: Vec::new(),
            departures: VecDeque::new(),
            last_sample: None,
        }
    }

    /// Whether no run is in progress.
    pub fn is_idle(&self) -> bool {
        self.runs.is_empty()
    }

    /// How many runs are in progress.
    pub fn in_progress(&self) -> usize {
        self.runs.len()
    }

    /// How many stored runs are in progress.
    pub fn stored(&self) -> usize {
        self.stored
    }

    /// The runs that have ended since the last call.
    pub fn finished(&mut self) -> impl Iterator<Item = Finished<C>> {
        self.finished.drain(..)
    }

    /// Refuses a run before its event has been made, if it would be refused then.
    pub fn screen(&self, now: Instant, broker: &mut Broker) -> Result<(), Failure> {
        broker.screen(now).inspect_err(|_| self.counters.refused.add(1))
    }

    /// Starts a run that a caller waits for, and returns its number.
    pub fn submit(
        &mut self,
        now: Instant,
        submission: Submission,
        caller: C,
        broker: &mut Broker,
    ) -> Result<u64, Failure> {
        let displaced = broker.admit(now).inspect_err(|_| self.counters.refused.add(1))?;
        displaced.into_iter().for_each(|message| self.displace(now, &message, broker));
        Ok(self.start(now, submission, None, caller, broker))
    }

    /// Starts a run that was stored `age` ago. Its timeout and deadline count only its time at work.
    pub fn resume(
        &mut self,
        now: Instant,
        submission: Submission,
        (age, delivery): (Duration, Delivery),
        caller: C,
        broker: &mut Broker,
    ) {
        self.stored += 1;
        self.start(now, submission, Some((age, delivery)), caller, broker);
    }

    /// Tells the callers of stored runs how far those have come, and keeps their clocks. Call it
    /// before [`settle`](Self::settle).
    pub fn follow_stored(
        &mut self,
        now: Instant,
        broker: &mut Broker,
        mut tell: impl FnMut(u64, &C, Milestone),
    ) {
        for (id, milestone) in broker.news() {
            let Some((run, caller)) = self.runs.get_mut(&id) else { continue };
            match milestone {
                Milestone::Handed => run.start_work(now, &self.plan, &mut self.timers),
                Milestone::Recalled { .. } => run.end_work(now, &self.plan, &mut self.timers),
                Milestone::Back(worked) => {
                    run.start_work(now - worked, &self.plan, &mut self.timers);
                }
                Milestone::Claimable | Milestone::Away => {}
            }
            caller.iter().for_each(|caller| tell(id, caller, milestone));
        }
    }

    /// Frees the bytes of a waiting run for a body that is coming in, if the queue's policy allows.
    /// If not, that body is refused.
    pub fn make_room(&mut self, now: Instant, broker: &mut Broker) -> bool {
        let displaced = broker.evict(0).map(|message| self.displace(now, &message, broker));
        self.counters.refused.add(usize::from(displaced.is_none()));
        displaced.is_some()
    }

    /// Moves a run on after a worker's report, or ends it. A report on an ended strand is dropped.
    pub fn settle(&mut self, now: Instant, report: Report, broker: &mut Broker) {
        let id = report.ticket.run;
        let Some((run, caller)) = self.runs.get_mut(&id) else { return };
        if caller.is_none() {
            return self.settle_guest(now, report, broker);
        }
        let Self { plan, counters, timers, cancelled, .. } = self;
        run.end_work(now, plan, timers);
        let mut walk =
            Walk { run, plan, counters, timers, cancelled, broker, now, displaced: Vec::new() };
        let (step, displaced) = (walk.settle(report), walk.displaced);
        if let ControlFlow::Break(outcome) = step {
            self.finish(now, id, outcome, broker);
        }
        displaced.iter().for_each(|message| self.displace(now, message, broker));
    }

    /// Forgets a run whose caller has gone, unless it has begun: half a chain is worse than all.
    pub fn abandon(&mut self, id: u64, broker: &mut Broker) {
        if broker.has_not_begun(id) {
            self.remove(id, broker);
            self.counters.abandoned.add(1);
        }
    }

    /// Forgets the stored runs that have not begun, and returns their callers.
    pub fn return_stored(&mut self, broker: &mut Broker) -> Vec<C> {
        let waits = |run: &&Run| run.stored && broker.has_not_begun(run.id);
        let ids: Vec<u64> =
            self.runs.values().map(|(run, _)| run).filter(waits).map(|run| run.id).collect();
        ids.into_iter().filter_map(|id| self.remove(id, broker)?.1).collect()
    }

    /// Forgets a stored run that no node can take any further, and returns its caller. Another
    /// node's is left as it is.
    pub fn give_back(&mut self, id: u64, broker: &mut Broker) -> Option<C> {
        self.runs.get(&id)?.1.as_ref()?;
        self.remove(id, broker)?.1
    }

    /// When [`expire`](Self::expire) will next have something to do.
    pub fn next_expiry(&self, broker: &Broker) -> Option<Instant> {
        let hopeless = broker.first_hopeless().map(|(time, _)| time);
        [self.timers.next(), hopeless, broker.next_release()].into_iter().flatten().min()
    }

    /// Does what has come due: ends the runs whose time is up or too short for what they still have
    /// to do, releases those whose wait is over, and stops the strands that no run needs any more.
    ///
    /// `stop` is given a message and the stage that it was sent to. It takes the message from the
    /// worker that holds it, if any does, and returns the stage in which that worker is busy with it.
    pub fn expire(
        &mut self,
        now: Instant,
        broker: &mut Broker,
        mut stop: impl FnMut(Ticket, StageId, Stop, &mut Broker) -> Option<StageId>,
    ) {
        while let Some((time, message)) = broker.first_hopeless()
            && time <= now
        {
            let detail = format!(
                "the run waited too long to finish within {}",
                show_time(self.plan.timeout)
            );
            self.finish(now, message.ticket.run, Err(refusal(message, detail)), broker);
        }
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Retry(ticket) => broker.release(ticket, now),
                Timer::Stale(id) => {
                    stop(Ticket::first(id), 0, Stop::Unbegun, broker);
                    self.discard(now, id, broker);
                }
                Timer::Timeout(id) => self.time_out(now, id, broker, &mut stop),
            }
        }
        for (ticket, stage) in self.cancelled.drain(..) {
            stop(ticket, stage, Stop::Soon, broker);
            broker.withdraw(ticket, stage);
        }
        broker.release_due(now);
    }

    fn start(
        &mut self,
        now: Instant,
        submission: Submission,
        stored: Option<(Duration, Delivery)>,
        caller: C,
        broker: &mut Broker,
    ) -> u64 {
        let Submission { mut event, deadline, key, due } = submission;
        let now = due.map_or(now, |due| due.max(now));
        self.submitted += 1;
        let (id, deadline) = (self.submitted, deadline.into_iter().chain(self.plan.deadline).min());
        event.timed |= deadline.is_some();
        self.counters.bytes_in.add(event.body.len());

        let (age, delivery) = stored.unwrap_or_default();
        let mut run = Run::new(id, now, deadline, stored.is_some());
        if self.counters.has_histograms
            && !event.timed
            && self.last_sample.is_none_or(|last| now >= last + SAMPLE_EVERY)
        {
            (run.is_sample, event.timed, self.last_sample) = (true, true, Some(now));
        }
        (run.key, run.repeatable) = (key, run.stored && delivery == Delivery::AtLeastOnce);
        if !run.stored {
            self.timers.set(now + self.plan.timeout, Timer::Timeout(id));
        }
        run.stale = self.plan.max_age.map(|limit| now + limit.saturating_sub(age));
        run.stale.into_iter().for_each(|time| self.timers.set(time, Timer::Stale(id)));
        let line = key.map(|key| broker.line_up(key, id));
        // One that is too old already only waits for its timer.
        let may_go = line.as_ref().is_none_or(|&(_, is_first)| is_first) && run.stale != Some(now);
        run.place = line.map(|(place, _)| Rc::new(place));
        let mut message = run.message(0, event, &self.plan, now);
        (message.fresh, message.unclaimed) = (true, delivery == Delivery::AtMostOnce);
        match (may_go, run.stored) {
            (true, false) => broker.publish(message),
            (true, true) => broker.pace(message),
            (false, _) => broker.hold(message),
        }
        self.runs.insert(id, (run, Some(caller)));
        id
    }

    fn discard(&mut self, now: Instant, id: u64, broker: &mut Broker) {
        if let Some(limit) = self.plan.max_age.filter(|_| broker.has_not_begun(id)) {
            let detail = format!(
                "the event was discarded, as it did not begin within its `max_age` of {}",
                show_time(limit)
            );
            self.finish(
                now,
                id,
                Err(Failure { cause: Cause::TimedOut, stage: None, detail }),
                broker,
            );
        }
    }

    fn time_out(
        &mut self,
        now: Instant,
        id: u64,
        broker: &mut Broker,
        stop: &mut impl FnMut(Ticket, StageId, Stop, &mut Broker) -> Option<StageId>,
    ) {
        let Some((run, _)) = self.runs.get(&id) else { return };
        let out: Vec<_> = run.outstanding().collect();
        let interrupted =
            out.iter().filter_map(|&(ticket, stage)| stop(ticket, stage, Stop::Now, broker)).min();
        let waited = match (interrupted, &run.place) {
            (Some(_), _) => "",
            (None, Some(_)) if broker.has_not_begun(id) => " while it waited for its key",
            (None, _) => " while it waited for a worker",
        };
        let detail =
            format!("the run passed its timeout of {}{waited}", show_time(self.plan.timeout));
        let stage = interrupted.or(out.first().map(|&(_, stage)| stage));
        self.finish(now, id, Err(Failure { cause: Cause::TimedOut, stage, detail }), broker);
    }

    fn displace(&mut self, now: Instant, message: &Message, broker: &mut Broker) {
        let failure = refusal(message, "a newer event took this one's place in the queue");
        self.finish(now, message.ticket.run, Err(failure), broker);
    }

    fn finish(&mut self, now: Instant, id: u64, result: Outcome, broker: &mut Broker) {
        let Some((mut run, caller)) = self.remove(id, broker) else { return };
        let Some(caller) = caller else {
            return self.fail_guest(
                now,
                run,
                result.expect_err("a guest ends well only by its report"),
            );
        };
        run.judge(now, None, &self.counters);
        if self.counters.has_histograms
            && !matches!(result, Err(Failure { cause: Cause::Busy { .. }, .. }))
        {
            self.counters.run_times.add(now - run.accepted);
        }
        match &result {
            Ok(Some(event)) => {
                self.counters.succeeded.add(1);
                self.counters.bytes_out.add(event.body.len());
            }
            Ok(None) => self.counters.dropped.add(1),
            Err(Failure { cause: Cause::Busy { .. }, .. }) => self.counters.refused.add(1),
            Err(_) => self.counters.failed.add(1),
        }
        self.finished.push(Finished { caller, result, stage: run.strand(0).course.stage });
    }

    /// Takes a run out, with its timers and whatever of it still waits or works.
    fn remove(&mut self, id: u64, broker: &mut Broker) -> Option<(Run, Option<C>)> {
        let (run, caller) = self.runs.remove(&id)?;
        self.stored -= usize::from(run.stored);
        self.timers.cancel(run.accepted + self.plan.timeout, Timer::Timeout(id));
        run.stale.into_iter().for_each(|time| self.timers.cancel(time, Timer::Stale(id)));
        let is_with_worker = |&(ticket, stage): &_| broker.withdraw(ticket, stage).is_none();
        self.cancelled.extend(run.outstanding().filter(is_with_worker));
        Some((run, caller))
    }
}

/// Ends a run whose `message` waits. It names the stage only if something has run.
fn refusal(message: &Message, detail: impl Into<String>) -> Failure {
    Failure { stage: (!message.fresh).then_some(message.course.stage), ..Failure::busy(detail) }
}

#[cfg(test)]
mod tests;
