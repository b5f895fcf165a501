//! The workers of one segment: dealing them events, and growing and shrinking their number.

use std::time::{Duration, Instant};

use tactus_model::{Cause, Failure, StageId};
use tactus_mom::{Report, Ticket};

use crate::growth::Growth;
use crate::pools::{Change, Context, Turn};
use crate::seats::Seat;
use crate::sizing::{PATIENCE, Usage, hold_limit, prefetches};
use crate::worker::{Phase, Worker};

/// The pause before replacing a worker that could not start, or died with nothing to do. It
/// doubles each time, until a worker stays up.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Whether a pool, or a whole version, can serve. The worst is the greatest.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// Its workers start.
    Serving,
    /// Its first are on their way.
    Starting,
    /// The last that it tried could not, for this reason.
    Failing(String),
}

pub(crate) struct Pool {
    segment: usize,
    /// Events go to the first with room, so that the last ones idle and can stop.
    pub workers: Vec<Worker>,
    pub usage: Usage,
    pub health: Health,
    growth: Growth,
    pause: Duration,
    /// No worker starts before this, unless events wait and there is none at all.
    next_start: Instant,
}

impl Pool {
    pub fn new(segment: usize, health: Health, now: Instant) -> Self {
        let (workers, usage, growth) = Default::default();
        Self { segment, workers, usage, health, growth, pause: FIRST_PAUSE, next_start: now }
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
        let usual = turn.broker.service(self.segment);
        // With fewer waiting, a new worker or the next free one might get to an event sooner.
        let standing = 4 * self.workers.len();
        let prefetch = prefetches(&context.site.plan.queue, usual);
        let least =
            |turn: &Turn| 1 + usize::from(prefetch && turn.broker.backlog(self.segment) > standing);
        for worker in &mut self.workers {
            let mut posted = false;
            while worker.has_room(self.usage.batch().max(least(turn)), hold_limit(usual), turn.now)
                && let Some(message) = turn.broker.take(self.segment, turn.now)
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
        let site = &context.site;
        let keep = match self.health {
            _ if retire => 0,
            Health::Serving => site.warm,
            // Only a worker can show that the pool is able to serve.
            _ => site.warm.max(1),
        };
        let idle = if retire { Duration::ZERO } else { site.plan.idle };
        let mut ready = self.count(Phase::Ready);
        for worker in self.workers.iter_mut().rev() {
            let is_spare = ready > keep && worker.phase == Phase::Ready && !worker.is_busy();
            if is_spare && turn.has_come(worker.since + idle) {
                worker.enter(Phase::Leaving, turn.now);
                worker.watch(context, &mut self.usage, turn);
                ready -= 1;
            }
        }
        // Workers on their way out count too: a singleton is one process, ever.
        if self.workers.len() >= site.plan.max_workers(self.segment) {
            return;
        }
        let Some(seat) = self.wants_worker(keep, context, turn) else { return };
        if !site.claim() {
            return turn.wake_at(turn.now + PATIENCE * 2);
        }
        match Worker::start(context, self.segment, seat, turn.now) {
            Ok(worker) => self.workers.push(worker),
            Err(why) => self.start_failed(None, &why, context, turn),
        }
        turn.wake_at(turn.now);
    }

    /// If it does, this holds the seat for that worker, if it needs one.
    fn wants_worker(
        &mut self,
        keep: usize,
        context: &Context,
        turn: &mut Turn,
    ) -> Option<Option<Seat>> {
        let (ready, starting) = (self.count(Phase::Ready), self.count(Phase::Starting));
        let waiting = turn.broker.waiting_since(self.segment);
        if waiting.is_some() && ready + starting == 0 {
            return Some(None);
        }
        if ready + starting < keep {
            return turn.has_come(self.next_start).then_some(None);
        }
        let waiting = waiting.filter(|_| {
            starting == 0
                && !turn.broker.is_held_back(self.segment)
                && self.is_bottleneck(turn)
                && !self
                    .workers
                    .iter()
                    .any(|worker| worker.phase == Phase::Ready && !worker.is_busy())
                && turn.has_come(self.next_start)
        });
        let (posting, usual) =
            (&context.site.postings[self.segment], turn.broker.service(self.segment));
        let seat = waiting.and_then(|_| {
            posting.seats.take(self.workers.iter().filter(|w| w.seat.is_some()).count())
        });
        if waiting.is_some() && seat.is_none() {
            // Another pool gives up its seats unannounced.
            turn.wake_at(turn.now + FIRST_PAUSE);
        }
        let waiting = waiting.filter(|_| seat.is_some());
        self.growth
            .is_due(waiting, &self.workers, posting.schedule.cores(), usual, turn)
            .then_some(seat)
    }

    /// Tiny jobs also wait when the loop is what is busy, or their worker has lost its core for a
    /// moment. Another worker helps them only if there are very many, or one is not tiny after all.
    fn is_bottleneck(&self, turn: &mut Turn) -> bool {
        let is_held_up = |worker: &Worker| {
            worker.link.progress().is_some_and(|progress| progress.elapsed >= PATIENCE * 10)
        };
        let is = !self.usage.is_quick()
            || self.usage.work(turn.broker.backlog(self.segment)) >= PATIENCE
            || self.workers.iter().any(is_held_up);
        if !is {
            turn.wake_at(turn.now + PATIENCE * 2);
        }
        is
    }

    pub fn notice(&mut self, id: u64, change: Change, context: &Context, turn: &mut Turn) {
        let Some(index) = self.workers.iter().position(|worker| worker.id == id) else { return };
        let (how, cpu) = match change {
            Change::Ended { how, cpu } => (how, cpu),
            Change::Ready(pid) => {
                self.workers[index].pid = pid;
                self.workers[index].enter(Phase::Ready, turn.now);
                if self.health != Health::Starting || self.count(Phase::Ready) >= context.site.warm
                {
                    self.set_health(Health::Serving, context);
                }
                return;
            }
        };
        let mut worker = self.workers.remove(index);
        match worker.phase {
            Phase::Starting => {
                let stage = worker.link.progress().map(|_| worker.stage(context));
                self.start_failed(stage, &how, context, turn);
            }
            Phase::Ready if !worker.is_busy() && turn.now < worker.since + LONGEST_PAUSE => {
                self.back_off(turn.now);
            }
            _ => self.pause = FIRST_PAUSE,
        }
        worker.recall(context, &mut self.usage, turn);
        worker.charge(cpu, context);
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

    fn start_failed(
        &mut self,
        stage: Option<StageId>,
        why: &str,
        context: &Context,
        turn: &mut Turn,
    ) {
        let helpless = self.count(Phase::Ready) == 0;
        while helpless && let Some(message) = turn.broker.take_oldest(self.segment) {
            let failure = Failure::at(stage.unwrap_or(message.stage), Cause::Unavailable, why);
            turn.reports.push(Report { ticket: message.ticket, result: Err(failure) });
        }
        if helpless || self.health == Health::Starting {
            let stage =
                stage.map(|stage| format!("stage `{}`: ", context.site.plan.stages[stage].name));
            self.set_health(Health::Failing(stage.unwrap_or_default() + why), context);
        }
        self.back_off(turn.now);
    }

    fn set_health(&mut self, health: Health, context: &Context) {
        if self.health != health {
            self.health = health;
            context.health_changed.set(true);
        }
    }

    fn back_off(&mut self, now: Instant) {
        self.next_start = now + self.pause;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
    }

    fn count(&self, phase: Phase) -> usize {
        self.workers.iter().filter(|worker| worker.phase == phase).count()
    }
}
