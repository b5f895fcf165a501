//! The task that turns a version's engine, broker and pools, and sleeps when they have no work.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use tactus_connect::Sinks;
use tactus_engine::{Engine, Finished};
use tactus_host::Linger;
use tactus_model::{Cause, Failure, Plan};
use tactus_mom::{Admission, Broker, Milestone, Report};
use tactus_pool::{Health, Pools, Signals, Turn};
use tactus_relay::Relay;
use tactus_telemetry::Counters;
use tokio::sync::watch;
use tokio::time::sleep_until;

use crate::caller::{Caller, Way};
use crate::journal::Journal;
use crate::tempo::Tempo;
use crate::traces::Tracer;

/// How long the arena keeps pages that no run needs.
const TRIM_EVERY: Duration = Duration::from_secs(1);

/// Fewer would cost more in wake-ups than they gain.
const EARLY_BATCH: usize = 8;

/// The most stored runs in progress. Those that wait for their key or a retry count, so this is
/// how far other keys can get ahead of one that is stuck.
const MAX_STORED: usize = 1024;

/// Beyond its timeout, how long a retired version waits for stages of other nodes' last runs.
const LAST_VISITS: Duration = Duration::from_secs(2);

/// What the handle and the pump share.
pub(crate) struct State {
    pub engine: Engine<Caller>,
    pub broker: Broker,
    pub pools: Pools,
    pub sinks: Sinks,
    pub journal: Journal,
    /// In a cluster, or with a backend.
    pub relay: Option<Box<Relay>>,
    /// Whether, once retired, it should wait for other nodes that still have runs of it.
    pub lingers: bool,
    /// What the engine has yet to hear.
    pub reports: Vec<Report>,
    pub retired: bool,
    /// Whether the last run was refused, and so the next may well be.
    pub refusing: bool,
    /// Taken to wake the pump, so that a batch of requests wakes it once.
    pub sleeping: Option<Waker>,
    /// The feeder, while it waits for room, and whether its run may wait.
    pub feeder: Option<(Waker, bool)>,
}

impl State {
    /// The pump runs after all the connections that are ready, and deals their events as one batch.
    /// When there are many, a worker may as well be on the first while the loop reads the rest.
    pub fn deal_early(&mut self, now: Instant) {
        if self.broker.backlog(0).is_multiple_of(EARLY_BATCH) {
            let mut turn =
                Turn { now, broker: &mut self.broker, reports: &mut self.reports, next: None };
            self.pools.deal_early(&mut turn);
            turn.broker.end_turn();
        }
    }

    /// Stored runs leave half of the workflow's bytes to callers. Unless one `may_wait`, there must
    /// also soon be a worker for it.
    pub fn has_room_for_stored(&self, admission: &Admission, may_wait: bool) -> bool {
        let stored = self.engine.stored();
        let has_room = stored < MAX_STORED
            && admission.is_half_empty()
            && (may_wait || self.broker.room_for_stored() > 0);
        (stored == 0 || has_room) && !self.sinks.is_crowded()
    }

    pub fn retire(&mut self) {
        self.retired = true;
        self.wake();
    }

    pub fn stop_lingering(&mut self) {
        self.lingers = false;
        self.wake();
    }

    pub fn wake(&mut self) {
        self.sleeping.take().into_iter().for_each(Waker::wake);
    }
}

/// What follows a turn.
#[derive(Clone, Copy, PartialEq)]
enum Then {
    /// Another, for a reply that has just come.
    Turn,
    /// A look at the sockets, and then another.
    Look,
    Sleep,
}

pub(crate) struct Pump {
    pub plan: Arc<Plan>,
    pub version: u64,
    pub admission: Admission,
    pub signals: Signals,
    pub counters: Arc<Counters>,
    pub tracer: Option<Tracer>,
    pub health: watch::Sender<Health>,
    pub next_trim: Option<Instant>,
    /// When it had retired, and had no run or worker left.
    pub emptied: Option<Instant>,
    pub tempo: Option<Tempo>,
}

impl Pump {
    pub async fn run(mut self, state: Rc<RefCell<State>>, mut linger: Linger) {
        let (mut timer, shared) = (pin!(sleep_until(Instant::now().into())), Rc::downgrade(&state));
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        state.borrow().broker.set_waker(&waker);
        state.borrow_mut().relay.iter_mut().for_each(|relay| relay.set_waker(&waker));
        let mut then = Then::Sleep;
        loop {
            let now = Instant::now();
            let next = {
                let state = &mut *state.borrow_mut();
                let mut next = self.turn(now, state, &shared);
                match self.end(now, state) {
                    Some(end) if end <= now => return,
                    end => next = next.into_iter().chain(end).min(),
                }
                then = self.after_turn(now, then, state, &mut linger);
                next
            };
            if then == Then::Turn {
                continue;
            }
            if then == Then::Look || next.is_some_and(|next| next <= now) {
                // The loop polls its sockets without blocking, serves them, and comes back here.
                tokio::task::yield_now().await;
                continue;
            }
            // A timer that is set too early costs one turn; moving it for each run would cost more.
            if let Some(next) =
                next.filter(|&at| timer.is_elapsed() || at < timer.deadline().into_std())
            {
                timer.as_mut().reset(next.into());
            }
            // Whatever wakes the task is worth a turn: a request, a permit, a worker or the time.
            let mut polled = false;
            poll_fn(|cx| {
                let mut state = state.borrow_mut();
                state.sleeping = Some(cx.waker().clone());
                let woken = std::mem::replace(&mut polled, true);
                let signalled = self.signals.poll(cx).is_ready();
                let due = next.is_some() && timer.as_mut().poll(cx).is_ready();
                if woken || signalled || due { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
        }
    }

    /// It stays awake while more is likely to come sooner than the loop could sleep and wake.
    fn after_turn(&mut self, now: Instant, last: Then, state: &State, linger: &mut Linger) -> Then {
        let (runs, relay) = (state.engine.in_progress(), state.relay.as_deref());
        let expects_call = self.tempo.as_mut().is_some_and(|tempo| tempo.expects_call(runs, now));
        // Never twice in a row, or a run of many steps would keep the loop from its sockets.
        if last != Then::Turn && runs == 1 && state.pools.spin_for_reply(now) {
            return Then::Turn;
        }
        let is_soon = expects_call
            || state.pools.expects_reply(now) && !relay.is_some_and(Relay::is_crowded)
            || relay.is_some_and(|relay| relay.expects_frame(now));
        // A frame or a reply goes out before any other thread gets the core.
        let has_output = relay.is_some_and(|relay| relay.has_sent(now))
            || self.tempo.as_ref().is_some_and(|tempo| tempo.has_answered(now));
        let lingers = is_soon && (has_output || linger.pause(Instant::now()));
        if lingers || !state.pools.may_sleep() { Then::Look } else { Then::Sleep }
    }

    /// When it is to end, once it has retired and has nothing left.
    fn end(&mut self, now: Instant, state: &State) -> Option<Instant> {
        if !state.retired || !state.engine.is_idle() || state.pools.sizes().any(|size| size > 0) {
            return None;
        }
        let relay = state.relay.as_ref().filter(|relay| state.lingers && relay.is_open_to_visits());
        let Some(relay) = relay else { return Some(now) };
        state.pools.make_way();
        let quiet = Some(*self.emptied.get_or_insert(now)).max(relay.last_visit());
        quiet.map(|since| since + self.plan.timeout + LAST_VISITS)
    }

    /// Does all that there is to do at `now`, and returns when there will next be more.
    fn turn(
        &mut self,
        now: Instant,
        state: &mut State,
        shared: &Weak<RefCell<State>>,
    ) -> Option<Instant> {
        let State { engine, broker, pools, relay, reports, retired, sinks, journal, .. } = state;
        let mut turn = Turn { now, broker, reports, next: None };
        pools.collect(&mut self.signals, &mut turn);
        let follow = |id, caller: &Caller, milestone| follow(id, caller, milestone, shared);
        loop {
            engine.follow_stored(now, turn.broker, follow);
            for report in turn.reports.drain(..) {
                engine.settle(now, report, turn.broker);
            }
            engine.expire(now, turn.broker, |ticket, stage, how, broker| {
                let mut turn = Turn { now, broker, reports: turn.reports, next: None };
                let stopped = pools.stop(ticket, stage, how, &mut turn);
                stopped.or_else(|| relay.as_mut()?.stop(ticket, how, now))
            });
            engine.finished().for_each(|run| self.answer(run, sinks, journal, shared));
            if let Some(relay) = relay {
                relay.see_off(engine, pools, &mut turn);
                relay.place(*retired, pools, &mut turn);
            }
            pools.deal(*retired && engine.is_idle(), &mut turn);
            if let Some(relay) = relay {
                relay.deal(*retired, pools, &mut turn);
                relay.give_back(engine, &mut turn);
            }
            turn.broker.end_turn();
            if turn.reports.is_empty() {
                break;
            }
        }
        engine.follow_stored(now, turn.broker, follow);
        relay.iter_mut().for_each(|relay| relay.end_turn(pools, &mut turn));
        engine.next_expiry(turn.broker).into_iter().for_each(|time| turn.wake_at(time));
        self.counters.waiting.set(turn.broker.waiting() as u64);
        self.counters.in_progress.set(engine.in_progress() as u64);
        self.trim(&mut turn);
        self.publish(pools);
        let next = turn.next;
        if state
            .feeder
            .as_ref()
            .is_some_and(|&(_, may_wait)| state.has_room_for_stored(&self.admission, may_wait))
        {
            state.feeder.take().into_iter().for_each(|(feeder, _)| feeder.wake());
        }
        next
    }

    fn answer(
        &self,
        finished: Finished<Caller>,
        sinks: &Sinks,
        journal: &Journal,
        state: &Weak<RefCell<State>>,
    ) {
        let Finished { mut caller, mut result, stage } = finished;
        // Refusals come in floods, and are only counted.
        if let Err(Failure { cause, stage, detail }) = &result
            && !matches!(cause, Cause::Busy { .. })
        {
            let stage = &self.plan.stages[stage.unwrap_or(0)].name;
            journal.note(stage, format!("run {} failed: {detail}", caller.run));
        }
        if let Some((tracer, span)) = self.tracer.as_ref().zip(caller.span.take()) {
            tracer.end(*span, (&self.plan, self.version), caller.run, &result);
        }
        let output = result.as_mut().ok().and_then(Option::as_mut);
        let Some(delivery) =
            output.and_then(|output| sinks.deliver(caller.run, stage, output, caller.given))
        else {
            return caller.answer(result, &self.plan, self.version);
        };
        let (plan, version, counters, state) =
            (self.plan.clone(), self.version, self.counters.clone(), state.clone());
        let answer = if caller.waits_for_sinks() {
            Some((caller, result))
        } else {
            caller.answer(result, &plan, version);
            None
        };
        tokio::task::spawn_local(async move {
            // With no answer, its message or its stored run comes again.
            let Some([delivered, undelivered]) = delivery.await else {
                return counters.undelivered.add(1);
            };
            counters.delivered.add(delivered);
            counters.undelivered.add(undelivered);
            answer.into_iter().for_each(|(caller, result)| caller.answer(result, &plan, version));
            // Its feeder may have been waiting for the sinks.
            state.upgrade().into_iter().for_each(|state| state.borrow_mut().wake());
        });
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
        self.counters.starts.set(pools.starts());
        self.counters.cpu.set(pools.cpu_time().as_nanos() as u64);
        self.counters.held.set(self.admission.arena().used() as u64);
        if let Some(health) = pools.new_health() {
            self.health.send_replace(health);
        }
    }
}

/// Tells the backend how far a stored run has come.
fn follow(id: u64, caller: &Caller, milestone: Milestone, state: &Weak<RefCell<State>>) {
    let Way::Stored(receipt) = &caller.way else { return };
    match milestone {
        Milestone::Handed | Milestone::Away => return receipt.set_begun(true),
        Milestone::Back(_) => return,
        Milestone::Recalled { fresh } => return receipt.set_begun(!fresh),
        Milestone::Claimable => {}
    }
    let (claim, state) = (receipt.claim(), state.clone());
    tokio::task::spawn_local(async move {
        if let (Ok(()), Some(state)) = (claim.await, state.upgrade()) {
            let mut state = state.borrow_mut();
            state.broker.claimed(id);
            state.wake();
        }
    });
}
