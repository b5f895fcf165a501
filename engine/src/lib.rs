//! The life of a run, from `submit` to its one result.
//!
//! The engine has no clock and does no I/O: reports and the time go in, and messages for the
//! broker and [`Finished`] runs come out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tactus_model::{Cause, Failure, Plan, StageId, Step, show_time};
use tactus_mom::{Broker, Event, Handled, Message, Report, Ticket};
use tactus_telemetry::Counters;

/// The runs in progress of one version of a workflow. `C` is whoever waits for a run's result.
pub struct Engine<C> {
    plan: Arc<Plan>,
    counters: Arc<Counters>,
    /// All runs have the same timeout, so the first is also the first to time out.
    runs: BTreeMap<Ticket, Run<C>>,
    submitted: u64,
    finished: Vec<Finished<C>>,
}

struct Run<C> {
    caller: C,
    accepted: Instant,
    deadline: Option<Duration>,
    /// It is held against its deadline when it ends or leaves the workflow's class.
    judged: bool,
    /// Where its message went last.
    stage: StageId,
}

/// A run that has ended.
pub struct Finished<C> {
    /// Who submitted it.
    pub caller: C,
    /// The last stage's output.
    pub result: Result<Event, Failure>,
}

impl<C> Engine<C> {
    /// With no runs.
    pub fn new(plan: Arc<Plan>, counters: Arc<Counters>) -> Self {
        Self { plan, counters, runs: BTreeMap::new(), submitted: 0, finished: Vec::new() }
    }

    /// Whether no run is in progress.
    pub fn is_idle(&self) -> bool {
        self.runs.is_empty()
    }

    /// The runs that have ended since the last call.
    pub fn finished(&mut self) -> impl Iterator<Item = Finished<C>> {
        self.finished.drain(..)
    }

    /// Refuses a run before its event has been made, if it would be refused then.
    pub fn screen(&self, now: Instant, broker: &mut Broker) -> Result<(), Failure> {
        broker.screen(now).inspect_err(|_| self.counters.refused.add(1))
    }

    /// Starts a run at the first stage. Its own `deadline` counts if it is the shorter.
    pub fn submit(
        &mut self,
        now: Instant,
        mut event: Event,
        deadline: Option<Duration>,
        caller: C,
        broker: &mut Broker,
    ) -> Result<Ticket, Failure> {
        let displaced = broker.admit(now).inspect_err(|_| self.counters.refused.add(1))?;
        displaced.into_iter().for_each(|message| self.displace(now, &message));
        self.submitted += 1;
        let (ticket, deadline) =
            (Ticket(self.submitted), deadline.into_iter().chain(self.plan.deadline).min());
        event.timed |= deadline.is_some();
        self.counters.bytes_in.add(event.body.len());
        self.runs.insert(ticket, Run { caller, accepted: now, deadline, judged: false, stage: 0 });
        self.send(now, ticket, 0, event, broker);
        Ok(ticket)
    }

    /// Frees the bytes of a waiting run for a body that is coming in, if the queue's policy allows.
    /// If not, that body is refused.
    pub fn make_room(&mut self, now: Instant, broker: &mut Broker) -> bool {
        let displaced = broker.evict(0).map(|message| self.displace(now, &message)).is_some();
        self.counters.refused.add(usize::from(!displaced));
        displaced
    }

    /// Moves a run on after a worker's report, or ends it. A report on an ended run is dropped.
    pub fn settle(&mut self, now: Instant, Report { ticket, result }: Report, broker: &mut Broker) {
        let Handled { stage, mut event, took } = match result {
            Ok(_) if !self.runs.contains_key(&ticket) => return,
            Ok(handled) => handled,
            Err(failure) => return self.finish(now, ticket, Err(failure)),
        };
        broker.record(stage, took);
        let Step::Stage(next) = self.plan.route(stage) else {
            event.permit = None;
            return self.finish(now, ticket, Ok(event));
        };
        if self.plan.stages[next].class.value != self.plan.stages[stage].class.value {
            // While a lower class has it, a run holds nothing that the higher one needs.
            event.permit = None;
            self.judge(now, ticket, Some(&event));
            loop {
                match broker.make_room(next, event.body.len()) {
                    Ok(Some(displaced)) => self.displace(now, &displaced),
                    Ok(None) => break,
                    Err(full) => {
                        return self.finish(
                            now,
                            ticket,
                            Err(Failure { stage: Some(next), ..full }),
                        );
                    }
                }
            }
        }
        self.send(now, ticket, next, event, broker);
    }

    /// Forgets a run whose caller has gone, unless it has begun: half a chain is worse than all.
    pub fn abandon(&mut self, ticket: Ticket, broker: &mut Broker) {
        if broker.withdraw(ticket, 0).is_some() {
            self.runs.remove(&ticket);
            self.counters.abandoned.add(1);
        }
    }

    /// When [`expire`](Self::expire) will next have something to do.
    pub fn next_expiry(&self, broker: &Broker) -> Option<Instant> {
        let timeout = self.runs.values().next().map(|run| run.accepted + self.plan.timeout);
        timeout.into_iter().chain(broker.first_hopeless().map(|(time, _)| time)).min()
    }

    /// Ends the runs whose time is up, or too short for what they still have to do.
    ///
    /// `stop` is given a run and the stage that it was sent to. It takes the run from the worker
    /// that holds it, if any does, and returns the stage that it had to interrupt.
    pub fn expire(
        &mut self,
        now: Instant,
        broker: &mut Broker,
        mut stop: impl FnMut(Ticket, StageId, &mut Broker) -> Option<StageId>,
    ) {
        let timeout = self.plan.timeout;
        while let Some((time, &Message { ticket, stage, .. })) = broker.first_hopeless()
            && time <= now
        {
            broker.withdraw(ticket, stage);
            let detail = format!("the run waited too long to finish within {}", show_time(timeout));
            self.finish(now, ticket, Err(refusal(stage, detail)));
        }
        while let Some((&ticket, run)) = self.runs.first_key_value()
            && run.accepted + timeout <= now
        {
            let stage = stop(ticket, run.stage, broker).unwrap_or(run.stage);
            let waited =
                broker.withdraw(ticket, run.stage).map_or("", |_| " while it waited for a worker");
            let detail = format!("the run passed its timeout of {}{waited}", show_time(timeout));
            self.finish(now, ticket, Err(Failure::at(stage, Cause::TimedOut, detail)));
        }
    }

    fn send(
        &mut self,
        now: Instant,
        ticket: Ticket,
        stage: StageId,
        event: Event,
        broker: &mut Broker,
    ) {
        let Some(run) = self.runs.get_mut(&ticket) else { return };
        run.stage = stage;
        let expires = run.accepted + self.plan.timeout;
        let due = run.accepted + run.deadline.unwrap_or(Duration::MAX).min(self.plan.timeout);
        broker.publish(Message { ticket, stage, since: now, due, expires, event });
    }

    fn displace(&mut self, now: Instant, message: &Message) {
        let failure = refusal(message.stage, "a newer event took this one's place in the queue");
        self.finish(now, message.ticket, Err(failure));
    }

    /// Counts a run against its deadline, once.
    fn judge(&mut self, now: Instant, ticket: Ticket, output: Option<&Event>) {
        let Some(run) = self.runs.get_mut(&ticket).filter(|run| !run.judged) else { return };
        run.judged = true;
        let total = now - run.accepted;
        let late = run.deadline.is_some_and(|deadline| total > deadline);
        self.counters.late.add(late.into());
        if let Some(split) = output.filter(|event| event.timed).map(|event| event.split(total)) {
            self.counters.all_runs.add(&split);
            if late {
                self.counters.late_runs.add(&split);
            }
        }
    }

    fn finish(&mut self, now: Instant, ticket: Ticket, result: Result<Event, Failure>) {
        self.judge(now, ticket, result.as_ref().ok());
        let Some(Run { caller, .. }) = self.runs.remove(&ticket) else { return };
        match &result {
            Ok(event) => {
                self.counters.succeeded.add(1);
                self.counters.bytes_out.add(event.body.len());
            }
            Err(Failure { cause: Cause::Busy { .. }, .. }) => self.counters.refused.add(1),
            Err(_) => self.counters.failed.add(1),
        }
        self.finished.push(Finished { caller, result });
    }
}

/// Ends a run that waits for `stage`. It names the stage only if earlier ones have run.
fn refusal(stage: StageId, detail: impl Into<String>) -> Failure {
    Failure { stage: (stage > 0).then_some(stage), ..Failure::busy(detail) }
}

#[cfg(test)]
mod tests;
