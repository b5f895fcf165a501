//! One worker of a pool: its process, its link, and the jobs that it holds.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::process::Pid;
use tactus_host::threads::{Thread, family};
use tactus_model::{Cause, Failure, StageId, attributes, show_time, tables};
use tactus_mom::{Message, Stop, Ticket};
use tactus_protocol::{Link, Orders, Outcome, Reply};
use tactus_shm::Shared;

use crate::lease::{Lease, refuse};
use crate::pools::{Change, Context, Notice, Turn};
use crate::process::{Process, cannot_start};
use crate::rouser::Rouser;
use crate::seats::Seat;
use crate::sizing::{Usage, hold_limit};

/// The time for loading a segment's functions and running their init hooks.
const START_LIMIT: Duration = Duration::from_secs(60);
/// The time for running their stop hooks.
const STOP_LIMIT: Duration = Duration::from_secs(5);

/// How long it may go on with a job that no run needs. Replacing it costs about as much.
const GRACE: Duration = Duration::from_millis(5);
/// One that sleeps on this long after it was given a job never will begin it.
const DEAF: Duration = Duration::from_secs(5);
/// The largest block that it may need for anything but a body.
const MAX_TABLE: usize = tables::MAX_ELEMENTS * tables::ELEMENT_SIZE;

/// Enough for a shell and its pipeline, and few enough for a real-time loop.
const THREADS_LOOKED_AT: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Starting,
    Ready,
    /// Running its stop hooks.
    Leaving,
    /// Killed, but not yet reaped: it may still write to what it holds.
    Dying,
}

pub(crate) struct Worker {
    pub id: u64,
    pub phase: Phase,
    /// When it last changed phase, ended a job, or was given one while idle.
    pub since: Instant,
    pub link: Shared<Link>,
    pub seat: Option<Seat>,
    /// Once it is ready.
    pub pid: Option<Pid>,
    /// How many keys it has been given, and the messages for them that wait in the broker.
    pub keys: usize,
    pub pinned: VecDeque<Ticket>,
    /// The messages for which it keeps room while their runs are claimed.
    reserved: VecDeque<Ticket>,
    rouser: Rouser,
    /// When it is killed, unless its one job has ended.
    doom: Option<Instant>,
    /// The stage for whose timeout it was killed.
    overran: Option<StageId>,
    /// Whether it was killed for spoiling its link, in which nothing can then be believed.
    spoilt: bool,
    /// What its workflow has been charged for it.
    cpu: Duration,
    segment: usize,
    process: Rc<Process>,
    /// In the order posted. The first may be at work.
    leases: VecDeque<Lease>,
}

impl Worker {
    /// Asks for a process, whose progress then arrives as [`Notice`]s.
    pub fn start(
        context: &Context,
        segment: usize,
        seat: Option<Seat>,
        now: Instant,
    ) -> Result<Self, String> {
        let id = context.next_id();
        let (link, link_file) = Shared::create("tactus-link").map_err(cannot_start)?;
        let (serve, launch) = context.site.brief(segment, id);
        // Events and their outputs, but not the whole of the sparse arena.
        let (resident, most) = (
            context.arena.gauge(),
            2 * context.site.plan.queue.bytes.max(context.site.plan.max_body * 2),
        );
        let events = move || resident().min(most);

        let memory = [context.arena.as_fd(), link_file.as_fd(), context.doorbell.as_fd()];
        let schedule = serve.schedule.clone();
        let (process, request) =
            Process::prepare(&Orders::Serve(serve.into()), Some(memory), launch, schedule)?;
        let process = Rc::new(process);

        let (watched, site, notices) =
            (process.clone(), context.site.clone(), context.notices.clone());
        tokio::task::spawn_local(async move {
            // Nobody listens once the pools are gone.
            let tell = |change| drop(notices.send(Notice { segment, worker: id, change }));
            match watched.start(request, &site, site.author(segment), events, START_LIMIT).await {
                Ok(pid) => {
                    tell(Change::Ready(pid));
                    let (how, cpu) = watched.ended().await;
                    tell(Change::Ended { how, cpu });
                }
                Err(how) => {
                    // It counts as the pool's until it is gone, or a singleton could be two.
                    watched.kill();
                    tell(Change::Ended { how, cpu: watched.ended().await.1 });
                }
            }
        });
        let (pid, cpu, leases, keys, pinned, reserved, rouser, doom, overran, spoilt) =
            Default::default();
        Ok(Self {
            id,
            phase: Phase::Starting,
            since: now,
            link,
            seat,
            pid,
            keys,
            pinned,
            reserved,
            rouser,
            doom,
            overran,
            spoilt,
            cpu,
            segment,
            process,
            leases,
        })
    }

    pub fn enter(&mut self, phase: Phase, now: Instant) {
        (self.phase, self.since) = (phase, now);
        match phase {
            Phase::Leaving => self.link.dismiss(),
            Phase::Dying => self.process.kill(),
            Phase::Starting | Phase::Ready => {}
        }
    }

    /// For one that has written nonsense to its link.
    fn condemn(&mut self, now: Instant) {
        self.spoilt = true;
        self.enter(Phase::Dying, now);
    }

    pub fn is_busy(&self) -> bool {
        !self.leases.is_empty()
    }

    /// Whether it was dealt a job at `now`, and could begin that at once.
    pub fn began_at(&self, now: Instant) -> bool {
        self.rouser.was_awake && self.is_busy() && self.since == now
    }

    /// Whether it will take more jobs, now or once it has started.
    pub fn is_staying(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Ready)
    }

    /// Whether it has no job, and none waits for it in particular.
    pub fn is_free(&self) -> bool {
        !self.is_busy() && self.pinned.is_empty() && self.reserved.is_empty()
    }

    /// Hands it the messages that it kept room for, as their runs are claimed.
    pub fn post_claimed(&mut self, context: &Context, usage: &Usage, turn: &mut Turn) {
        while self.phase == Phase::Ready
            && self.doom.is_none()
            && let Some(ticket) =
                self.reserved.pop_front_if(|ticket| !turn.broker.is_unclaimed(*ticket))
        {
            turn.broker
                .unpin(ticket)
                .into_iter()
                .for_each(|message| self.post(message, context, usage, turn));
        }
    }

    /// Gives the messages that waited for it back to their topic.
    pub fn unpin_all(&mut self, turn: &mut Turn) {
        for ticket in self.pinned.drain(..).chain(self.reserved.drain(..)) {
            turn.broker.unpin(ticket).into_iter().for_each(|message| turn.broker.publish(message));
        }
    }

    /// Deals with the one job that it is on, which no run needs any more.
    pub fn interrupt(&mut self, how: Stop, now: Instant) {
        match how {
            Stop::Unbegun => {}
            Stop::Soon => self.doom = self.doom.or(Some(now + GRACE)),
            Stop::Now => self.enter(Phase::Dying, now),
        }
    }

    /// Whether it is in a stage, and asleep there.
    pub fn is_blocked(&self) -> bool {
        self.is_asleep() && self.link.progress().is_some()
    }

    /// Whether neither it nor the first that it started want a core.
    fn is_asleep(&self) -> bool {
        let is_runnable = |thread: Thread| thread.activity().is_none_or(|now| now.runnable);
        self.pid.is_some_and(|pid| !family(pid).take(THREADS_LOOKED_AT).any(is_runnable))
    }

    /// Charges its workflow for the part of its `total` CPU time that is new.
    pub fn charge(&mut self, total: Duration, context: &Context) {
        context.cpu.update(|cpu| cpu.saturating_add(total.saturating_sub(self.cpu)));
        self.cpu = self.cpu.max(total);
    }

    /// Whether it could take one more job and soon begin it.
    pub fn has_room(&self, batch: usize, hold: Duration, now: Instant) -> bool {
        self.phase == Phase::Ready
            && self.doom.is_none()
            && self.leases.len() + self.reserved.len() < batch
            && (!self.is_busy() || now < self.since + hold)
    }

    /// Hands it a job. It may be asleep: [`wake`](Self::wake) it after the last.
    pub fn post(
        &mut self,
        message: Box<Message>,
        context: &Context,
        usage: &Usage,
        turn: &mut Turn,
    ) {
        if message.unclaimed {
            self.reserved.push_back(message.ticket);
            return turn.broker.reserve(message);
        }
        // Spares only save a request, so they must not crowd out bodies.
        let (arena, size) = (&context.arena, usage.spare_size);
        let spare =
            |_| (arena.used() + size <= arena.capacity() / 4).then(|| arena.allocate(size))?;
        let lease = Lease::new(message, (0..usage.spares).map_while(spare));
        if !self.link.post(lease.job(turn.now, context.site.plan.timeout)) {
            turn.broker.publish(lease.message);
            return self.condemn(turn.now);
        }
        if !self.is_busy() {
            self.since = turn.now;
        }
        turn.broker.hand_over(&lease.message);
        self.leases.push_back(lease);
        self.rouser.unrung += 1;
    }

    /// Rings its bell, if it has been handed jobs since the last time.
    pub fn wake(&mut self, context: &Context, usage: &mut Usage, turn: &mut Turn) {
        if self.rouser.ring(&self.link, self.pid, context.is_early, turn.now) {
            // For the limits that the new jobs bring.
            self.watch(context, usage, turn);
        }
    }

    /// Acts on its replies.
    pub fn collect(&mut self, context: &Context, usage: &mut Usage, turn: &mut Turn) {
        let plan = &context.site.plan;
        while let Some(lease) = self.leases.front_mut()
            && !self.spoilt
            && let Some(reply) = self.link.take_reply()
        {
            match reply {
                Reply::Need(size) if size <= plan.max_body.max(MAX_TABLE) => {
                    let block = context.arena.allocate(size).and_then(|new| lease.extend(new));
                    if !self.link.grant(block) {
                        return self.condemn(turn.now);
                    }
                    // It will say no more until it has the block.
                    self.link.worker_bell.ring();
                    return;
                }
                Reply::Done(done)
                    if plan
                        .stages
                        .get(done.stage)
                        .is_some_and(|stage| stage.segment == self.segment)
                        && done.attributes.len <= 2 * attributes::MAX_SIZE
                        && (matches!(done.outcome, Outcome::Failed { .. })
                            || done.body.len <= plan.max_body) =>
                {
                    self.doom = None;
                    usage.record(&done, plan.max_body);
                    self.charge(done.cpu, context);
                    // Behind another job it was still waiting, whenever it was posted.
                    let began = std::mem::replace(&mut self.since, turn.now);
                    turn.reports.extend(
                        self.leases
                            .pop_front()
                            .map(|lease| lease.settle(&done, &context.site, began, turn.now)),
                    );
                }
                _ => return self.condemn(turn.now),
            }
        }
    }

    /// Returns the jobs that it has not begun to the broker. It is then on one job at most, and
    /// can begin no other, so killing it costs that run alone.
    pub fn recall(&mut self, context: &Context, usage: &mut Usage, turn: &mut Turn) {
        if self.spoilt {
            return;
        }
        let (recalled, held) = (self.link.recall(), self.leases.len());
        if recalled > held {
            // Which of them it has begun is anyone's guess, and none may run twice.
            return self.condemn(turn.now);
        }
        let begun = held - recalled;
        if begun == 0 && held > 0 && turn.now >= self.since + DEAF && self.is_asleep() {
            self.enter(Phase::Dying, turn.now);
        }
        for lease in self.leases.drain(begun..) {
            turn.broker.take_back(lease.message);
        }
        self.collect(context, usage, turn);
    }

    pub fn holds(&self, ticket: Ticket) -> bool {
        self.leases.iter().any(|lease| lease.message.ticket == ticket)
    }

    /// The stage that it is in, or was about to enter.
    pub fn stage(&self, context: &Context) -> StageId {
        let plan = &context.site.plan;
        let is_own = |&id: &StageId| plan.stages.get(id).is_some_and(|s| s.segment == self.segment);
        let said = self.link.progress().map(|progress| progress.stage).filter(is_own);
        let sent = self.leases.front().map(|lease| lease.message.course.stage);
        said.or(sent).unwrap_or(plan.segments[self.segment].stages[0])
    }

    /// Fails the job that it died on. Only now can the stage be tried again: until it was reaped,
    /// the last attempt might still have been running.
    pub fn bury(mut self, how: &str, context: &Context, turn: &mut Turn) {
        let (plan, stage) = (&context.site.plan, self.stage(context));
        let (cause, why) = match self.overran.and_then(|stage| plan.stages[stage].timeout) {
            Some(limit) => {
                (Cause::TimedOut, format!("the stage passed its timeout of {}", show_time(limit)))
            }
            None => (Cause::Failed, format!("the worker {how}")),
        };
        if self.spoilt {
            let failure = Failure::at(
                stage,
                Cause::Failed,
                "the worker wrote over the memory that it shares with the node",
            );
            return turn
                .reports
                .extend(self.leases.drain(..).map(|lease| lease.salvage(failure.clone(), None)));
        }
        let mut leases = self.leases.drain(..);
        if self.link.progress().is_some() {
            let checkpoint = plan.stages[stage].is_guarded().then(|| self.link.checkpoint());
            let failure = Failure::at(stage, cause, &why);
            turn.reports.extend(leases.next().map(|lease| lease.salvage(failure, checkpoint)));
        }
        turn.reports.extend(leases.map(|lease| refuse(*lease.message, None, cause, &why)));
    }

    /// Enforces the limits on its time, and asks for a turn when the next may be reached.
    pub fn watch(&mut self, context: &Context, usage: &mut Usage, turn: &mut Turn) {
        match self.phase {
            Phase::Leaving if turn.has_come(self.since + STOP_LIMIT) => {
                self.enter(Phase::Dying, turn.now);
            }
            Phase::Ready if self.doom.is_some_and(|doom| turn.has_come(doom)) => {
                self.enter(Phase::Dying, turn.now);
            }
            // It may have spoilt a bell, so that one side does not hear the other.
            Phase::Ready
                if self.is_busy()
                    && turn.now >= self.since + DEAF
                    && self.link.progress().is_none() =>
            {
                self.recall(context, usage, turn);
            }
            Phase::Ready if self.is_busy() => {
                turn.wake_at(turn.now + DEAF);
                let hold = hold_limit(turn.broker.service(self.segment));
                let held_up = self.leases.len() > 1 && turn.has_come(self.since + hold);
                if held_up || self.overrun(context, turn).is_some() {
                    self.recall(context, usage, turn);
                    // It may have ended that stage just before the recall.
                    self.overran = self.overrun(context, turn).filter(|_| self.is_busy());
                    if self.overran.is_some() {
                        self.enter(Phase::Dying, turn.now);
                    }
                }
            }
            _ => {}
        }
    }

    /// The running stage, if it has passed its timeout.
    fn overrun(&self, context: &Context, turn: &mut Turn) -> Option<StageId> {
        let plan = &context.site.plan;
        let shortest = context.shortest_timeouts[self.segment]?;
        // The loop is not told when a stage begins, but none that begins now can be late sooner.
        turn.wake_at(turn.now + shortest);
        let progress = self.link.progress()?;
        let limit = plan.stages.get(progress.stage)?.timeout?;
        turn.has_come(turn.now + limit.saturating_sub(progress.elapsed)).then_some(progress.stage)
    }
}
