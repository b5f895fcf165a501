//! The task that turns a version's engine, broker and pools, and sleeps when they have no work.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use tactus_engine::{Engine, Finished};
use tactus_host::Linger;
use tactus_model::{Cause, Failure, Plan, RunId};
use tactus_mom::{Admission, Broker, Event, Report};
use tactus_pool::{Health, Pools, Signals, Turn};
use tactus_telemetry::Counters;
use tokio::sync::{oneshot, watch};
use tokio::time::sleep_until;

use crate::journal::Journal;

/// How long the arena keeps pages that no run needs.
const TRIM_EVERY: Duration = Duration::from_secs(1);

/// Fewer would cost more in wake-ups than they gain.
const EARLY_BATCH: usize = 8;

pub(crate) struct Caller {
    pub run: RunId,
    pub reply: oneshot::Sender<Result<Event, Failure>>,
}

/// What the handle and the pump share.
pub(crate) struct State {
    pub engine: Engine<Caller>,
    pub broker: Broker,
    pub pools: Pools,
    /// What the engine has yet to hear.
    pub reports: Vec<Report>,
    pub retired: bool,
    /// Whether the last run was refused, and so the next may well be.
    pub refusing: bool,
    /// Taken to wake the pump, so that a batch of requests wakes it once.
    pub sleeping: Option<Waker>,
}

impl State {
    /// The pump runs after all the connections that are ready, and deals their events as one batch.
    /// When there are many, a worker may as well be on the first while the loop reads the rest.
    pub fn deal_early(&mut self, now: Instant) {
        if self.broker.backlog(0).is_multiple_of(EARLY_BATCH) {
            let mut turn =
                Turn { now, broker: &mut self.broker, reports: &mut self.reports, next: None };
            self.pools.deal(false, &mut turn);
        }
    }

    pub fn retire(&mut self) {
        self.retired = true;
        self.wake();
    }

    pub fn wake(&mut self) {
        self.sleeping.take().into_iter().for_each(Waker::wake);
    }
}

pub(crate) struct Pump {
    pub plan: Arc<Plan>,
    pub admission: Admission,

    pub signals: Signals,
    pub counters: Arc<Counters>,
    pub journal: Journal,
    pub health: watch::Sender<Health>,

    pub next_trim: Option<Instant>,
}

impl Pump {
    pub async fn run(mut self, state: Rc<RefCell<State>>, mut linger: Linger) {
        let mut timer = pin!(sleep_until(Instant::now().into()));
        loop {
            let now = Instant::now();
            let (next, stays_awake) = {
                let state = &mut *state.borrow_mut();
                let next = self.turn(now, state);
                if state.retired
                    && state.engine.is_idle()
                    && state.pools.sizes().all(|size| size == 0)
                {
                    return;
                }
                let lingers = state.pools.expects_reply(now) && linger.pause(Instant::now());
                (next, lingers || !state.pools.may_sleep())
            };
            if stays_awake || next.is_some_and(|next| next <= now) {
                // The loop polls its sockets without blocking, serves them, and comes back here.
                tokio::task::yield_now().await;
                continue;
            }
            // A timer that is set too early costs one turn; moving it for each run would cost more.
            if let Some(next) =
                next.filter(|&at| timer.is_elapsed() || at < timer.deadline().into())
            {
                timer.as_mut().reset(next.into());
            }
            // Whatever wakes the task is worth a turn: a request, a permit, a worker or the time.
            let mut polled = false;
            poll_fn(|cx| {
                let mut state = state.borrow_mut();
                state.sleeping = Some(cx.waker().clone());
                state.broker.set_waker(cx.waker());
                let woken = std::mem::replace(&mut polled, true);
                let signalled = self.signals.poll(cx).is_ready();
                let due = next.is_some() && timer.as_mut().poll(cx).is_ready();
                if woken || signalled || due { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
        }
    }

    /// Does all that there is to do at `now`, and returns when there will next be more.
    fn turn(&mut self, now: Instant, state: &mut State) -> Option<Instant> {
        let State { engine, broker, pools, reports, retired, .. } = state;
        let mut turn = Turn { now, broker, reports, next: None };
        pools.collect(&mut self.signals, &mut turn);
        loop {
            for report in turn.reports.drain(..) {
                engine.settle(now, report, turn.broker);
            }
            engine.expire(now, turn.broker, |ticket, stage, broker| {
                let mut turn = Turn { now, broker, reports: turn.reports, next: None };
                pools.stop(ticket, stage, &mut turn)
            });
            engine.finished().for_each(|run| self.answer(run));
            pools.deal(*retired && engine.is_idle(), &mut turn);
            if turn.reports.is_empty() {
                break;
            }
        }
        engine.next_expiry(turn.broker).into_iter().for_each(|time| turn.wake_at(time));
        self.counters.waiting.set(turn.broker.waiting() as u64);
        self.trim(&mut turn);
        self.publish(pools);
        turn.next
    }

    fn answer(&self, Finished { caller, result }: Finished<Caller>) {
        // Refusals come in floods, and are only counted.
        if let Err(Failure { cause, stage, detail }) = &result
            && !matches!(cause, Cause::Busy { .. })
        {
            let stage = &self.plan.stages[stage.unwrap_or(0)].name;
            self.journal.note(stage, format!("run {} failed: {detail}", caller.run));
        }
        // The caller may have gone.
        drop(caller.reply.send(result));
    }

    /// An idle version sets no timer at all, once its arena has given back what it can.
    fn trim(&mut self, turn: &mut Turn) {
        let at = *self.next_trim.get_or_insert(turn.now + TRIM_EVERY);
        if turn.has_come(at) {
            self.next_trim = self.admission.arena().trim().then_some(turn.now + TRIM_EVERY);
            self.next_trim.into_iter().for_each(|at| turn.wake_at(at));
        }
    }

    fn publish(&self, pools: &Pools) {
        for (gauge, size) in self.counters.workers.iter().zip(pools.sizes()) {
            gauge.set(size as u64);
        }
        self.counters.cpu.set(pools.cpu_time().as_nanos() as u64);
        if let Some(health) = pools.new_health() {
            self.health.send_replace(health);
        }
    }
}
