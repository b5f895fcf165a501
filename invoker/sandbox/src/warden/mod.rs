//! The node's thread that watches every worker from outside.
//!
//! It counts, where a cgroup would cap, because a node can seldom make cgroups, and because a worker
//! that an rlimit has refused some memory cannot say which limit it met.

mod gate;
mod usage;

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::process::Pid;
use tactus_model::Quota;
use tokio::sync::watch;

use self::usage::Strays;

/// The least and the most time between two counts of a worker. Between those, it is counted as soon
/// as it could have used up its memory, at about the speed at which a core can touch new pages.
const SOONEST: Duration = Duration::from_millis(10);
const LATEST: Duration = Duration::from_millis(200);
const BYTES_PER_SECOND: f64 = 3e9;

/// A worker that keeps asking for what it may not have is kept waiting this long each time.
const PENALTY: Duration = Duration::from_millis(2);
/// After its calls and its count have taken some time, a worker waits this many times as long for the next.
const REST: u32 = 10;

/// Why a worker must die, once it must. Whoever holds the receiver kills it.
pub type Verdict = watch::Sender<Option<String>>;

/// One worker.
pub struct Ward {
    /// Its process.
    pub pid: Pid,
    /// Its own user id, if it has one.
    pub user: Option<u32>,
    /// The warden's end of its filter.
    pub listener: Option<OwnedFd>,
    /// Its limits.
    pub quota: Quota,
    /// The bytes of its arena that hold events now, and so do not count as its memory.
    pub events: Box<dyn Fn() -> usize + Send>,
    /// The folders beneath which it may write.
    pub writable: Vec<PathBuf>,
    /// It is watched until this has no receiver.
    pub verdict: Verdict,
    /// Adds a line to its log.
    pub note: Arc<dyn Fn(String) + Send + Sync>,
}

/// The way to that thread, which ends when the last of these is dropped.
#[derive(Debug, Clone)]
pub struct Warden {
    wards: mpsc::Sender<Ward>,
    doorbell: Arc<OwnedFd>,
}

struct Watched {
    ward: Ward,
    next_count: Instant,
    pause: Duration,
    muted_until: Instant,
    /// Each kind of denial is explained once.
    explained: HashSet<&'static str>,
}

impl Warden {
    /// Starts the thread.
    pub fn start() -> io::Result<Self> {
        let (wards, new) = mpsc::channel();
        let doorbell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let rung = doorbell.clone();
        thread::Builder::new().name("warden".into()).spawn(move || run(&new, &rung))?;
        Ok(Self { wards, doorbell })
    }

    /// It does not block.
    pub fn watch(&self, ward: Ward) {
        drop(self.wards.send(ward));
        // It fails only if the count is full, and the thread then has a ring to answer anyway.
        let _ = rustix::io::write(&*self.doorbell, &1u64.to_ne_bytes());
    }
}

fn run(new: &mpsc::Receiver<Ward>, doorbell: &OwnedFd) {
    let mut all: Vec<Watched> = Vec::new();
    loop {
        let now = Instant::now();
        let watched = |ward| Watched {
            ward,
            next_count: now + SOONEST,
            pause: SOONEST,
            muted_until: now,
            explained: HashSet::new(),
        };
        if all.is_empty() {
            let Ok(first) = new.recv() else { return };
            all.push(watched(first));
        }
        let _ = rustix::io::read(doorbell, &mut [0; 8]);
        all.extend(new.try_iter().map(watched));
        all.retain(|one| !one.ward.verdict.is_closed());
        let strays = Strays::default();
        // Those that are past half their pause go too, so that all soon share one wake-up.
        if all.iter().any(|one| one.next_count <= now) {
            all.iter_mut()
                .filter(|one| one.next_count <= now + one.pause / 2)
                .for_each(|one| one.count(&strays, now));
        }
        for (index, events) in wait(&all, doorbell) {
            all[index].answer(events);
        }
    }
}

/// Until the next count. Returns the workers whose listeners are ready.
fn wait(all: &[Watched], doorbell: &OwnedFd) -> Vec<(usize, PollFlags)> {
    let now = Instant::now();
    let times = all
        .iter()
        .flat_map(|one| [Some(one.next_count), Some(one.muted_until).filter(|&until| until > now)]);
    let timeout = times.flatten().min().map_or(Duration::ZERO, |time| time - now);
    let listening = all.iter().enumerate().filter(|(_, one)| one.muted_until <= now);
    let (indexes, mut polled): (Vec<_>, Vec<_>) = listening
        .filter_map(|(index, one)| {
            Some((index, PollFd::new(one.ward.listener.as_ref()?, PollFlags::IN)))
        })
        .unzip();
    polled.push(PollFd::new(doorbell, PollFlags::IN));
    // An interruption only brings the next round forward.
    let _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
    indexes
        .into_iter()
        .zip(polled.iter().map(PollFd::revents))
        .filter(|(_, events)| !events.is_empty())
        .collect()
}

impl Watched {
    fn count(&mut self, strays: &Strays, now: Instant) {
        let began = Instant::now();
        let headroom = usage::check(&self.ward, strays).unwrap_or_else(|why| {
            self.ward.verdict.send_replace(Some(why));
            usize::MAX
        });
        let safe = Duration::from_secs_f64(headroom as f64 / BYTES_PER_SECOND);
        self.pause = safe.max(began.elapsed() * REST).clamp(SOONEST, LATEST);

        self.next_count = now + self.pause;
    }

    fn answer(&mut self, events: PollFlags) {
        if !events.contains(PollFlags::IN) {
            return self.ward.listener = None;
        }
        let began = Instant::now();
        let denial = gate::answer(&self.ward);
        self.muted_until = began + (began.elapsed() * REST).min(SOONEST);
        if let Some(denial) = denial {
            self.muted_until += PENALTY;
            if self.explained.insert(denial) {
                (self.ward.note)(denial.into());
            }
        }
    }
}
