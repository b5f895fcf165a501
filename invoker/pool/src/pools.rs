//! All the pools of one version, as their loop drives them.

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::process::Pid;
use tactus_model::StageId;
use tactus_mom::{Broker, Report, Stop, Ticket};
use tactus_protocol::WAKE_UP;
use tactus_shm::Arena;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;

use crate::pool::{Health, Pool};
use crate::site::Site;
use crate::watch;
use crate::worker::{Phase, Worker};

/// How long the loop stays awake for the reply to a quick job.
const LINGER: Duration = Duration::from_micros(60);
/// How long it spins for the reply to a tiny one.
const SPIN: Duration = Duration::from_micros(8);

/// One pass of the loop over its pools.
pub struct Turn<'a> {
    /// When it began.
    pub now: Instant,
    /// The backlog.
    pub broker: &'a mut Broker,
    /// What the engine has yet to hear.
    pub reports: &'a mut Vec<Report>,
    /// When the next is due, if nothing happens before.
    pub next: Option<Instant>,
}

impl Turn<'_> {
    /// Asks for a turn no later than `time`.
    pub fn wake_at(&mut self, time: Instant) {
        self.next = Some(self.next.map_or(time, |next| next.min(time)));
    }

    /// Whether it is `time` yet. If not, asks for a turn when it is.
    pub fn has_come(&mut self, time: Instant) -> bool {
        if time > self.now {
            self.wake_at(time);
        }
        time <= self.now
    }
}

/// A worker's process has changed.
pub(crate) struct Notice {
    pub segment: usize,
    pub worker: u64,
    pub change: Change,
}

pub(crate) enum Change {
    Ready(Pid),
    /// Before it was ready, `how` says why.
    Ended {
        how: String,
        cpu: Duration,
    },
}

/// What every pool of a version shares.
pub(crate) struct Context {
    pub site: Arc<Site>,
    pub arena: Arena,
    /// The `eventfd` by which any worker wakes the loop.
    pub doorbell: Rc<AsyncFd<OwnedFd>>,
    pub notices: mpsc::UnboundedSender<Notice>,
    /// For each segment, the shortest timeout of a stage in it.
    pub shortest_timeouts: Vec<Option<Duration>>,
    /// The CPU time of all their workers.
    pub cpu: Cell<Duration>,
    pub health_changed: Cell<bool>,
    /// Whether the loop deals before it has read all the requests that are there.
    pub is_early: bool,
    started: Cell<u64>,
}

impl Context {
    pub fn next_id(&self) -> u64 {
        self.started.replace(self.started.get() + 1)
    }
}

/// What wakes the loop for its pools.
pub struct Signals {
    doorbell: Rc<AsyncFd<OwnedFd>>,
    notices: mpsc::UnboundedReceiver<Notice>,
    received: Vec<Notice>,
}

impl Signals {
    /// Ready when a worker has rung, started or ended.
    pub fn poll(&mut self, cx: &mut task::Context) -> Poll<()> {
        let _ = self.notices.poll_recv_many(cx, &mut self.received, usize::MAX);
        // Every write to an `eventfd` is a new edge, so there is no need to read it.
        let rung = self.doorbell.poll_read_ready(cx).map_ok(|mut ready| ready.clear_ready());
        if rung.is_ready() || !self.received.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// A pool for each segment of a version.
pub struct Pools {
    context: Context,
    pools: Vec<Pool>,
}

impl Pools {
    /// With no workers; the first turn starts them. Call it on the loop that will drive them.
    /// Pools that are `Starting` each start a worker even if they keep none warm.
    pub fn new(site: Arc<Site>, arena: Arena, health: &Health) -> io::Result<(Self, Signals)> {
        let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let doorbell = Rc::new(watch(doorbell)?);
        let (sender, notices) = mpsc::unbounded_channel();
        let signals = Signals { doorbell: doorbell.clone(), notices, received: Vec::new() };
        let segments = 0..site.plan.segments.len();
        let shortest = |segment| site.plan.stages_of(segment).filter_map(|s| s.timeout).min();
        let context = Context {
            shortest_timeouts: segments.clone().map(shortest).collect(),
            site,
            arena,
            doorbell,
            notices: sender,
            cpu: Cell::default(),
            health_changed: Cell::new(true),
            is_early: false,
            started: Cell::new(0),
        };
        let pool = |segment: usize| {
            let health = if context.site.hosted[segment] { health } else { &Health::Serving };
            Pool::new(segment, health.clone(), Instant::now())
        };
        let pools = segments.map(pool).collect();
        Ok((Self { context, pools }, signals))
    }

    /// Reports what the workers have done, and how any have died.
    pub fn collect(&mut self, signals: &mut Signals, turn: &mut Turn) {
        for pool in &mut self.pools {
            pool.collect(&self.context, turn);
        }
        // A loop that is too busy to sleep must still hear of a death.
        while !signals.notices.is_empty()
            && let Ok(notice) = signals.notices.try_recv()
        {
            signals.received.push(notice);
        }
        for Notice { segment, worker, change } in signals.received.drain(..) {
            self.pools[segment].notice(worker, change, &self.context, turn);
        }
    }

    /// Hands the backlog to the workers, and starts and stops workers to suit it. With `retire`,
    /// it stops them all.
    pub fn deal(&mut self, retire: bool, turn: &mut Turn) {
        let pools = self.pools.iter_mut().zip(&self.context.site.hosted);
        for (pool, _) in pools.filter(|(_, is_hosted)| **is_hosted) {
            pool.deal(&self.context, turn);
            pool.resize(retire, &self.context, turn);
        }
    }

    /// The same between two requests, when the loop has more to read.
    pub fn deal_early(&mut self, turn: &mut Turn) {
        self.context.is_early = true;
        self.deal(false, turn);
        self.context.is_early = false;
    }

    /// Takes a message that was sent to `stage` away from its worker. If the worker has begun it,
    /// this returns the stage that it is in.
    pub fn stop(
        &mut self,
        ticket: Ticket,
        stage: StageId,
        how: Stop,
        turn: &mut Turn,
    ) -> Option<StageId> {
        let segment = self.context.site.plan.stages[stage].segment;
        self.pools[segment].stop(ticket, how, &self.context, turn)
    }

    /// Whether a reply is likely sooner than the loop could sleep and wake again.
    pub fn expects_reply(&self, now: Instant) -> bool {
        let fresh = |worker: &Worker| worker.is_busy() && now < worker.since + LINGER;
        self.pools.iter().any(|pool| pool.usage.is_under(WAKE_UP) && pool.workers.iter().any(fresh))
    }

    /// Waits for the reply to a tiny job that was dealt at `now` to a worker that was awake, and says
    /// whether it came. That takes less time than a look at the sockets would.
    pub fn spin_for_reply(&self, now: Instant) -> bool {
        let tiny = self.pools.iter().filter(|pool| pool.usage.is_under(SPIN));
        let mut workers = tiny.flat_map(|pool| &pool.workers);
        let Some(worker) = workers.find(|one| one.began_at(now)) else { return false };
        let until = Instant::now() + SPIN;
        while !worker.link.has_reply() && Instant::now() < until {
            std::hint::spin_loop();
        }
        worker.link.has_reply()
    }

    /// Asks the workers to ring for their next reply. False if one has replied already.
    pub fn may_sleep(&self) -> bool {
        self.pools.iter().flat_map(|pool| &pool.workers).filter(|w| w.is_busy()).all(|worker| {
            worker.link.node_bell.arm();
            worker.phase == Phase::Dying || !worker.link.has_reply()
        })
    }

    /// The worst of the pools' health.
    pub fn health(&self) -> Health {
        self.pools.iter().map(|pool| &pool.health).max().cloned().unwrap_or(Health::Serving)
    }

    /// That, if any has changed since the last call.
    pub fn new_health(&self) -> Option<Health> {
        self.context.health_changed.take().then(|| self.health())
    }

    /// Why a segment's workers cannot start, if they cannot.
    pub fn fault(&self, segment: usize) -> Option<&str> {
        let Health::Failing(why) = &self.pools[segment].health else { return None };
        Some(why)
    }

    /// How many of a segment's workers can take jobs.
    pub fn ready(&self, segment: usize) -> usize {
        self.pools[segment].count(Phase::Ready)
    }

    /// Whether a segment has a worker at work for each core, or all that it may have, or can start none.
    pub fn is_saturated(&self, segment: usize) -> bool {
        let (site, workers) = (&self.context.site, &self.pools[segment].workers);
        let most = site.postings[segment].schedule.cores().min(site.plan.max_workers(segment));
        workers.iter().filter(|worker| worker.is_busy()).count() >= most
            || self.fault(segment).is_some()
    }

    /// Lets a singleton start while this version, which has no worker, is still about.
    pub fn make_way(&self) {
        // At worst the singleton waits until this version has gone.
        let _ = self.context.site.lock.unlock();
    }

    /// The CPU time of all their workers, and of all that those started.
    pub fn cpu_time(&self) -> Duration {
        self.context.cpu.get()
    }

    /// How many workers it has started.
    pub fn starts(&self) -> u64 {
        self.context.started.get()
    }

    /// The number of processes in each pool.
    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        self.pools.iter().map(|pool| pool.workers.len())
    }
}
