//! The workers of one segment: dealing them events, and growing and shrinking their number.

use std::time::{Duration, Instant};

use tactus_model::{Cause, Failure, StageId};
use tactus_mom::{Report, Ticket};

use crate::pools::{Change, Context, Turn};
use crate::sizing::{PATIENCE, Usage, patience_when_busy};
use crate::worker::{Phase, Worker};

/// The pause before replacing a worker that could not start, or died with nothing to do. It
/// doubles each time, until a worker stays up.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(crate) struct Pool {
    segment: usize,
    /// Events go to the first with room, so that the last ones idle and can stop.
    pub workers: Vec<Worker>,
    pub usage: Usage,
    /// Unknown until `warm` workers, and at least one, have started, or one has failed to.
    pub warmed: Option<Result<(), String>>,
    pause: Duration,
    /// No worker starts before this, unless events wait and there is none at all.
    next_start: Instant,
    /// Since when there has always been an event that has waited too long.
    pressed: Option<Instant>,
}

impl Pool {
    pub fn new(segment: usize, now: Instant) -> Self {
        let (workers, usage) = (Vec::new(), Usage::default());
        Self {
            segment,
            workers,
            usage,
            warmed: None,
            pause: FIRST_PAUSE,
            next_start: now,
            pressed: None,
        }
    }

    pub fn collect(&mut self, context: &Context, turn: &mut Turn) {
        for worker in self.workers.iter_mut().filter(|worker| worker.is_busy()) {
            worker.link.node_bell.disarm();
            worker.collect(context, &mut self.usage, turn);
        }
    }

    pub fn deal(&mut self, context: &Context, turn: &mut Turn) {
        for worker in &mut self.workers {
            worker.watch(context, &mut self.usage, turn);
        }
        for worker in &mut self.workers {
            let mut posted = false;
            while worker.has_room(self.usage.batch(), turn.now)
                && let Some(message) = turn.broker.take(self.segment)
            {
                worker.post(message, context, &self.usage, turn);
                posted = true;
            }
            if posted {
                worker.link.worker_bell.ring();
                // For the limits that the new jobs bring.
                worker.watch(context, &mut self.usage, turn);
            }
        }
    }

    /// Starts and stops workers to suit the backlog. With `retire`, it stops them all.
    pub fn resize(&mut self, retire: bool, context: &Context, turn: &mut Turn) {
        let plan = &context.site.plan;
        let keep = match self.warmed {
            _ if retire => 0,
            None => plan.warm.max(1),
            Some(_) => plan.warm,
        };
        let idle = if retire { Duration::ZERO } else { plan.idle };
        let mut ready = self.count(Phase::Ready);
        for worker in self.workers.iter_mut().rev() {
            let is_spare = ready > keep && worker.phase == Phase::Ready && !worker.is_busy();
            if is_spare && turn.has_come(worker.since + idle) {
                worker.enter(Phase::Leaving, turn.now);
                worker.watch(context, &mut self.usage, turn);
                ready -= 1;
            }
        }
        // Workers on their way out count too: `concurrency = 1` means one process, ever.
        if self.workers.len() < plan.concurrency && self.wants_worker(keep, turn) {
            match Worker::start(context, self.segment, turn.now) {
                Ok(worker) => self.workers.push(worker),
                Err(why) => self.start_failed(why, turn),
            }
            turn.wake_at(turn.now);
        }
    }

    fn wants_worker(&mut self, keep: usize, turn: &mut Turn) -> bool {
        let (ready, starting) = (self.count(Phase::Ready), self.count(Phase::Starting));
        let waiting = turn.broker.peek(self.segment).map(|message| message.since);
        if waiting.is_some() && ready + starting == 0 {
            return true;
        }
        if ready + starting < keep {
            return turn.has_come(self.next_start);
        }
        // The wait counts from when the loop first saw it, as a stall of the whole machine makes
        // every event old without the pool being too small.
        let overdue = waiting.filter(|&since| starting == 0 && turn.has_come(since + PATIENCE));
        self.pressed = overdue.map(|_| self.pressed.unwrap_or(turn.now));
        let (Some(since), Some(pressed)) = (overdue, self.pressed) else { return false };
        if !turn.has_come(self.next_start.max(pressed + PATIENCE)) {
            return false;
        }
        self.next_start = turn.now + PATIENCE;
        turn.wake_at(self.next_start);
        turn.now >= since.max(pressed) + patience_when_busy(ready, tactus_host::cores())
            || tactus_host::has_idle_core()
    }

    pub fn notice(&mut self, id: u64, change: Change, context: &Context, turn: &mut Turn) {
        let Some(index) = self.workers.iter().position(|worker| worker.id == id) else { return };
        let how = match change {
            Change::Ended(how) => how,
            Change::Ready => {
                self.workers[index].enter(Phase::Ready, turn.now);
                if self.count(Phase::Ready) >= context.site.plan.warm {
                    self.warmed.get_or_insert(Ok(()));
                }
                return;
            }
        };
        let mut worker = self.workers.remove(index);
        match worker.phase {
            Phase::Starting => {
                let stage = worker.link.progress().map(|_| worker.stage(context));
                let why = stage.map_or(how.clone(), |stage| {
                    format!("stage `{}`: {how}", context.site.plan.stages[stage].name)
                });
                self.start_failed(why, turn);
            }
            Phase::Ready if !worker.is_busy() && turn.now < worker.since + LONGEST_PAUSE => {
                self.back_off(turn.now);
            }
            _ => self.pause = FIRST_PAUSE,
        }
        worker.recall(context, &mut self.usage, turn);
        worker.fail(Cause::Failed, &format!("the worker {how}"), context, turn);
    }

    /// Takes a run away from the worker that holds it. If the worker has begun it, the worker is
    /// killed, and this returns the stage that it was in.
    pub fn stop(&mut self, ticket: Ticket, context: &Context, turn: &mut Turn) -> Option<StageId> {
        let worker = self.workers.iter_mut().find(|worker| worker.holds(ticket))?;
        worker.recall(context, &mut self.usage, turn);
        worker.holds(ticket).then(|| {
            worker.enter(Phase::Dying, turn.now);
            worker.stage(context)
        })
    }

    fn start_failed(&mut self, why: String, turn: &mut Turn) {
        if self.count(Phase::Ready) == 0 {
            while let Some(message) = turn.broker.take(self.segment) {
                let failure = Failure::at(message.stage, Cause::Unavailable, &why);
                turn.reports.push(Report { ticket: message.ticket, result: Err(failure) });
            }
        }
        self.warmed.get_or_insert(Err(why));
        self.back_off(turn.now);
    }

    fn back_off(&mut self, now: Instant) {
        self.next_start = now + self.pause;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
    }

    fn count(&self, phase: Phase) -> usize {
        self.workers.iter().filter(|worker| worker.phase == phase).count()
    }
}
