//! One worker of a pool: its process, its link, and the jobs that it holds.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::process::Pid;
use tactus_host::threads::{Thread, family};
use tactus_model::{Cause, Failure, StageId, attributes, show_time};
use tactus_mom::{Message, Ticket};
use tactus_protocol::{Link, Orders, Reply};
use tactus_shm::Shared;

use crate::lease::Lease;
use crate::pools::{Change, Context, Notice, Turn};
use crate::process::{Process, cannot_start};
use crate::seats::Seat;
use crate::sizing::{Usage, hold_limit};

/// The time for loading a segment's functions and running their init hooks.
const START_LIMIT: Duration = Duration::from_secs(60);
/// The time for running their stop hooks.
const STOP_LIMIT: Duration = Duration::from_secs(5);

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
        let scratch = serve.scratch.clone();
        let memory = [context.arena.as_fd(), link_file.as_fd(), context.doorbell.as_fd()];
        let (process, request) = Process::prepare(&Orders::Serve(serve), Some(memory), launch)?;
        let process = Rc::new(process);

        let (watched, site, notices) =
            (process.clone(), context.site.clone(), context.notices.clone());
        tokio::task::spawn_local(async move {
            // Nobody listens once the pools are gone.
            let tell = |change| drop(notices.send(Notice { segment, worker: id, change }));
            match watched.start(request, &site, site.author(segment), scratch, START_LIMIT).await {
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
        let (pid, cpu, leases) = Default::default();
        Ok(Self {
            id,
            phase: Phase::Starting,
            since: now,
            link,
            seat,
            pid,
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

    pub fn is_busy(&self) -> bool {
        !self.leases.is_empty()
    }

    /// Whether it is in a stage, and neither it nor the first that it started want a core.
    pub fn is_blocked(&self) -> bool {
        let is_runnable = |thread: Thread| thread.activity().is_none_or(|now| now.runnable);
        self.pid.is_some_and(|pid| !family(pid).take(THREADS_LOOKED_AT).any(is_runnable))
            && self.link.progress().is_some()
    }

    /// Charges its workflow for the part of its `total` CPU time that is new.
    pub fn charge(&mut self, total: Duration, context: &Context) {
        context.cpu.update(|cpu| cpu.saturating_add(total.saturating_sub(self.cpu)));
        self.cpu = self.cpu.max(total);
    }

    /// Whether it could take one more job and soon begin it.
    pub fn has_room(&self, batch: usize, hold: Duration, now: Instant) -> bool {
        self.phase == Phase::Ready
            && (!self.is_busy() || self.leases.len() < batch && now < self.since + hold)
    }

    /// Hands it a job. It may be asleep: ring its bell after the last.
    pub fn post(&mut self, message: Message, context: &Context, usage: &Usage, turn: &mut Turn) {
        // Spares only save a request, so they must not crowd out bodies.
        let (arena, size) = (&context.arena, usage.spare_size);
        let spare =
            |_| (arena.used() + size <= arena.capacity() / 4).then(|| arena.allocate(size))?;
        let lease = Lease::new(message, (0..usage.spares).map_while(spare));
        if !self.link.post(lease.job()) {
            turn.broker.publish(lease.message);
            return self.enter(Phase::Dying, turn.now);
        }
        if !self.is_busy() {
            self.since = turn.now;
        }
        self.leases.push_back(lease);
    }

    /// Acts on its replies.
    pub fn collect(&mut self, context: &Context, usage: &mut Usage, turn: &mut Turn) {
        let plan = &context.site.plan;
        while let Some(lease) = self.leases.front_mut()
            && let Some(reply) = self.link.take_reply()
        {
            let stages = lease.message.stage..plan.segments[self.segment].stages.end;
            match reply {
                Reply::Need(size) if size <= plan.max_body.max(4 * attributes::MAX_SIZE) => {
                    let block = context.arena.allocate(size).and_then(|new| lease.extend(new));
                    if !self.link.grant(block) {
                        return self.enter(Phase::Dying, turn.now);
                    }
                    // It will say no more until it has the block.
                    return self.link.worker_bell.ring();
                }
                Reply::Done(done)
                    if stages.contains(&done.stage)
                        && (done.failed || done.body.len <= plan.max_body) =>
                {
                    usage.record(&done, plan.max_body);
                    self.charge(done.cpu, context);
                    // Behind another job it was still waiting, whenever it was posted.
                    let began = std::mem::replace(&mut self.since, turn.now);
                    turn.reports.extend(
                        self.leases.pop_front().map(|lease| lease.settle(&done, began, turn.now)),
                    );
                }
                _ => return self.enter(Phase::Dying, turn.now),
            }
        }
    }

    /// Returns the jobs that it has not begun to the broker. It is then on one job at most, and
    /// can begin no other, so killing it costs that run alone.
    pub fn recall(&mut self, context: &Context, usage: &mut Usage, turn: &mut Turn) {
        let begun = self.leases.len().saturating_sub(self.link.recall());
        for lease in self.leases.drain(begun..) {
            turn.broker.publish(lease.message);
        }
        self.collect(context, usage, turn);
    }

    pub fn holds(&self, ticket: Ticket) -> bool {
        self.leases.iter().any(|lease| lease.message.ticket == ticket)
    }

    /// The stage that it is in, or was about to enter.
    pub fn stage(&self, context: &Context) -> StageId {
        let stages = &context.site.plan.segments[self.segment].stages;
        let said = self.link.progress().map(|progress| progress.stage);
        said.filter(|stage| stages.contains(stage)).unwrap_or(stages.start)
    }

    /// Fails the jobs that it holds.
    pub fn fail(&self, cause: Cause, detail: &str, context: &Context, turn: &mut Turn) {
        let failure = Failure::at(self.stage(context), cause, detail);
        turn.reports.extend(self.leases.iter().map(|lease| lease.fail(failure.clone())));
    }

    /// Enforces the limits on its time, and asks for a turn when the next may be reached.
    pub fn watch(&mut self, context: &Context, usage: &mut Usage, turn: &mut Turn) {
        match self.phase {
            Phase::Leaving if turn.has_come(self.since + STOP_LIMIT) => {
                self.enter(Phase::Dying, turn.now);
            }
            Phase::Ready if self.is_busy() => {
                let hold = hold_limit(turn.broker.service(self.segment));
                let held_up = self.leases.len() > 1 && turn.has_come(self.since + hold);
                if held_up || self.overrun(context, turn).is_some() {
                    self.recall(context, usage, turn);
                    // It may have ended that stage just before the recall.
                    if let Some(limit) = self.overrun(context, turn).filter(|_| self.is_busy()) {
                        let detail =
                            format!("the stage passed its timeout of {}", show_time(limit));
                        self.fail(Cause::TimedOut, &detail, context, turn);
                        self.enter(Phase::Dying, turn.now);
                    }
                }
            }
            _ => {}
        }
    }

    /// The timeout that the running stage has passed, if it has.
    fn overrun(&self, context: &Context, turn: &mut Turn) -> Option<Duration> {
        let plan = &context.site.plan;
        let shortest = context.shortest_timeouts[self.segment]?;
        // The loop is not told when a stage begins, but none that begins now can be late sooner.
        turn.wake_at(turn.now + shortest);
        let progress = self.link.progress()?;
        let limit = plan.stages.get(progress.stage)?.timeout?;
        turn.has_come(turn.now + limit.saturating_sub(progress.elapsed)).then_some(limit)
    }
}
