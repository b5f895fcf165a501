//! The life of a run, from `submit` to its one result.
//!
//! The engine has no clock and does no I/O: reports and the time go in, and messages for the
//! broker and [`Finished`] runs come out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use tactus_model::{Cause, Failure, Plan, StageId, Step, show_time};
use tactus_mom::{Broker, Event, Message, Report, Ticket};

/// The most runs of one version that may be waiting or at work.
pub const MAX_RUNS: usize = 4096;

/// The runs in progress of one version of a workflow. `C` is whoever waits for a run's result.
pub struct Engine<C> {
    plan: Arc<Plan>,
    /// All runs have the same deadline and timeout, so the first is also the first to time out.
    runs: BTreeMap<Ticket, Run<C>>,
    submitted: u64,
}

struct Run<C> {
    caller: C,
    expires: Instant,
    /// Where its message went last.
    stage: StageId,
}

/// A run that has ended.
pub struct Finished<C> {
    /// Who submitted it.
    pub caller: C,
    /// The last stage's output.
    pub result: Result<Event, Failure>,
    /// Whether it missed the workflow's deadline.
    pub late: bool,
}

impl<C> Engine<C> {
    /// With no runs.
    pub fn new(plan: Arc<Plan>) -> Self {
        Self { plan, runs: BTreeMap::new(), submitted: 0 }
    }

    /// Whether no run is in progress.
    pub fn is_idle(&self) -> bool {
        self.runs.is_empty()
    }

    /// Starts a run at the first stage.
    pub fn submit(
        &mut self,
        now: Instant,
        event: Event,
        caller: C,
        broker: &mut Broker,
    ) -> Result<Ticket, Failure> {
        if self.runs.len() >= MAX_RUNS {
            return Err(Failure::busy(format!("{MAX_RUNS} runs are already in progress")));
        }
        self.submitted += 1;
        let due = self.plan.deadline.unwrap_or(self.plan.timeout);
        let ticket = Ticket { due: now + due, serial: self.submitted };
        self.runs.insert(ticket, Run { caller, expires: now + self.plan.timeout, stage: 0 });
        broker.publish(Message { ticket, stage: 0, since: now, event });
        Ok(ticket)
    }

    /// Moves a run on after a worker's report, or ends it. A report on an ended run is dropped.
    pub fn settle(
        &mut self,
        now: Instant,
        Report { ticket, result }: Report,
        broker: &mut Broker,
    ) -> Option<Finished<C>> {
        let result = match result.map(|(stage, event)| (self.plan.route(stage), event)) {
            Ok((Step::Stage(stage), event)) => {
                self.runs.get_mut(&ticket)?.stage = stage;
                broker.publish(Message { ticket, stage, since: now, event });
                return None;
            }
            Ok((Step::End, event)) => Ok(event),
            Err(failure) => Err(failure),
        };
        self.finish(now, ticket, result)
    }

    /// Forgets a run whose caller has gone, unless it has begun: half a chain is worse than all.
    pub fn abandon(&mut self, ticket: Ticket, broker: &mut Broker) {
        if broker.withdraw(ticket, 0).is_some() {
            self.runs.remove(&ticket);
        }
    }

    /// When the next run times out.
    pub fn next_timeout(&self) -> Option<Instant> {
        self.runs.first_key_value().map(|(_, run)| run.expires)
    }

    /// Ends a run whose time is up, if there is one.
    ///
    /// `stop` is given the run and the stage that it was sent to. It takes the run from the worker
    /// that holds it, if any does, and returns the stage that it had to interrupt.
    pub fn expire(
        &mut self,
        now: Instant,
        broker: &mut Broker,
        stop: impl FnOnce(Ticket, StageId, &mut Broker) -> Option<StageId>,
    ) -> Option<Finished<C>> {
        let (&ticket, run) = self.runs.first_key_value().filter(|(_, run)| run.expires <= now)?;
        let interrupted = stop(ticket, run.stage, broker);
        let waited = broker.withdraw(ticket, run.stage).is_some();
        let detail = format!(
            "the run passed its timeout of {}{}",
            show_time(self.plan.timeout),
            if waited { " while it waited for a worker" } else { "" },
        );
        let failure = Failure::at(interrupted.unwrap_or(run.stage), Cause::TimedOut, detail);
        self.finish(now, ticket, Err(failure))
    }

    fn finish(
        &mut self,
        now: Instant,
        ticket: Ticket,
        result: Result<Event, Failure>,
    ) -> Option<Finished<C>> {
        let caller = self.runs.remove(&ticket)?.caller;
        Some(Finished { caller, result, late: self.plan.deadline.is_some() && now > ticket.due })
    }
}

#[cfg(test)]
mod tests;
