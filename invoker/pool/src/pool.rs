//! The workers of one segment: dealing them events, and growing and shrinking their number.

use std::time::{Duration, Instant};

use tactus_model::{Cause, StageId};
use tactus_mom::{Key, Stop, Ticket};
use tactus_protocol::WAKE_UP;

use crate::affinity::{Affinity, SPREAD};
use crate::growth::Growth;
use crate::lease::refuse;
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
    affinity: Affinity,
    pause: Duration,
    /// No worker starts before this, unless events wait and there is none at all.
    next_start: Instant,
}

impl Pool {
    pub fn new(segment: usize, health: Health, now: Instant) -> Self {
        let (workers, usage, growth, affinity) = Default::default();
        Self {
            segment,
            workers,
            usage,
            health,
            growth,
            affinity,
            pause: FIRST_PAUSE,
            next_start: now,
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
        let segment = self.segment;
        let usual = turn.broker.service(segment);
        // With fewer waiting, a new worker or the next free one might get to an event sooner.
        let standing = 4 * self.workers.len();
        let prefetch = prefetches(&context.site.plan.queue, usual);
        let least =
            |turn: &Turn| 1 + usize::from(prefetch && turn.broker.backlog(segment) > standing);
        let (batch, hold) = (self.usage.batch(), hold_limit(usual));
        let has_room =
            |worker: &Worker, turn: &Turn| worker.has_room(batch.max(least(turn)), hold, turn.now);
        for worker in &mut self.workers {
            worker.post_claimed(context, &self.usage, turn);
            while worker
                .pinned
                .front()
                .is_some_and(|&next| has_room(worker, turn) && turn.broker.may_begin(next))
            {
                let message =
                    worker.pinned.pop_front().and_then(|ticket| turn.broker.unpin(ticket));
                message
                    .into_iter()
                    .for_each(|message| worker.post(message, context, &self.usage, turn));
            }
        }
        for free in 0..self.workers.len() {
            while has_room(&self.workers[free], turn)
                && let Some(message) = turn.broker.take(segment, turn.now)
            {
                let index = message.key.map_or(free, |key| self.owner(key, free, context, turn));
                let worker = &mut self.workers[index];
                if index == free || has_room(worker, turn) {
                    worker.post(message, context, &self.usage, turn);
                } else {
                    worker.pinned.push_back(message.ticket);
                    turn.broker.pin(message);
                }
            }
            self.workers[free].wake(context, &mut self.usage, turn);
        }
        // Those that were given a keyed message after their own turn.
        self.workers.iter_mut().for_each(|worker| worker.wake(context, &mut self.usage, turn));
    }

    /// The worker of a key. For a new key that is one with no other, started for it if need be;
    /// or else, of those that are idle, the one with the fewest.
    fn owner(&mut self, key: Key, free: usize, context: &Context, turn: &mut Turn) -> usize {
        if let Some(index) = self.affinity.owner(key, &self.workers) {
            return index;
        }
        let site = &context.site;
        let spread = SPREAD.max(site.postings[self.segment].schedule.cores());
        let is_unclaimed = |worker: &Worker| worker.is_staying() && worker.keys == 0;
        if !self.workers.iter().any(is_unclaimed)
            && self.workers.len() < spread.min(site.plan.max_workers(self.segment))
            && turn.now >= self.next_start
            && let Some(seat) = self.seat(context)
        {
            self.start(Some(seat), context, turn);
        }
        let staying = self.workers.iter().enumerate().filter(|(_, worker)| worker.is_staying());
        let best = staying.min_by_key(|(_, w)| (!w.is_free(), w.keys));
        let index = best.map_or(free, |(index, _)| index);
        self.affinity.assign(key, &mut self.workers[index]);
        index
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
            let is_spare = ready > keep && worker.phase == Phase::Ready && worker.is_free();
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
        if let Some(seat) = self.wants_worker(keep, context, turn) {
            self.start(seat, context, turn);
        }
    }

    fn seat(&self, context: &Context) -> Option<Seat> {
        let held = self.workers.iter().filter(|worker| worker.seat.is_some()).count();
        context.site.postings[self.segment].seats.take(held)
    }

    fn start(&mut self, seat: Option<Seat>, context: &Context, turn: &mut Turn) {
        if !context.site.claim() {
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
            // Stored runs can wait for a worker that is able to start; a caller is told at once.
            return (turn.broker.is_awaited(self.segment) || turn.has_come(self.next_start))
                .then_some(None);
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
        let seat = waiting.and_then(|_| self.seat(context));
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
        let is = !self.usage.is_under(WAKE_UP)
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
                self.workers[index].pid = Some(pid);
                self.workers[index].enter(Phase::Ready, turn.now);
                if self.health != Health::Starting || self.count(Phase::Ready) >= context.site.warm
                {
                    self.set_health(Health::Serving, context);
                }
                return;
            }
        };
        let mut worker = self.workers.remove(index);
        worker.unpin_all(turn);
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
        if worker.phase != Phase::Leaving {
            context.arena.scrub();
        }
        worker.bury(&how, context, turn);
    }

    /// Takes a message away from the worker that holds it. If the worker has begun it, this returns
    /// the stage that it is in.
    pub fn stop(
        &mut self,
        ticket: Ticket,
        how: Stop,
        context: &Context,
        turn: &mut Turn,
    ) -> Option<StageId> {
        let worker = self.workers.iter_mut().find(|worker| worker.holds(ticket))?;
        worker.recall(context, &mut self.usage, turn);
        worker.holds(ticket).then(|| {
            worker.interrupt(how, turn.now);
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
        while helpless && let Some(message) = turn.broker.take_awaited(self.segment) {
            turn.reports.push(refuse(*message, stage, Cause::Unavailable, why));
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

    pub fn count(&self, phase: Phase) -> usize {
        self.workers.iter().filter(|worker| worker.phase == phase).count()
    }
}
