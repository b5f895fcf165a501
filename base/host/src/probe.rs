//! What this host lets the node do, and so what each class really gets.

use std::os::fd::AsFd;
use std::{io, thread};

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, getpriority_process, getrlimit, setrlimit};
use rustix::thread::CpuSet;

use crate::policy::{Heirs, Policy, Schedule, cpus_of, pin};

/// A class's loop runs one priority above its workers, so that it can time them out. The
/// supervisor and the watchdog need one more, to kill or demote both.
const HEADROOM: u8 = 2;
/// With no real-time scheduling, the other classes step back by this much: a ninth of the share.
const STEP_BACK: i8 = 10;

/// Grows the table of descriptors now. The kernel would otherwise do it at each power of two, and
/// stall whichever loop had just accepted a connection for tens of milliseconds.
pub fn reserve_descriptors(any: impl AsFd) -> io::Result<()> {
    Ok(fcntl_dupfd_cloexec(any, limit(Resource::Nofile).min(1 << 15) as i32 - 1).map(drop)?)
}

/// Lets this process open as many files as it may: the usual soft limit of 1,024 is too few.
pub fn raise_descriptor_limit() -> io::Result<()> {
    raise(Resource::Nofile)
}

fn raise(resource: Resource) -> io::Result<()> {
    let maximum = getrlimit(resource).maximum;
    Ok(setrlimit(resource, Rlimit { current: maximum, maximum })?)
}

/// The findings of one probe.
#[derive(Debug, Clone)]
pub struct Host {
    /// The highest real-time priority that it may use; 0 if none.
    pub highest_priority: u8,
    /// Whether it may use `SCHED_DEADLINE`.
    pub deadline: bool,
    /// The cores that it may use, isolated ones included.
    pub cpus: Vec<usize>,
    /// The most open descriptors.
    pub descriptors: usize,
    /// The most bytes that it may lock, without privilege.
    pub lockable: usize,
    /// The bytes of RAM.
    pub memory: usize,
    /// The niceness that the node was started with, below which it asks for nothing.
    nice: i8,
}

/// What a class gets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    /// For its workers.
    pub workers: Schedule,
    /// For its loop.
    pub the_loop: Schedule,
    /// What was withheld, and how to get it.
    pub shortfall: Option<String>,
}

impl Host {
    /// Takes what the hard limits already allow, then finds out what that is by trying.
    pub fn probe() -> io::Result<Self> {
        [Resource::Nofile, Resource::Rtprio, Resource::Memlock].into_iter().try_for_each(raise)?;
        // Before any thread is confined to a class's cores.
        crate::cores();
        let allows = |policy: Policy| trial(move || policy.apply(None, Heirs::Reset)).is_ok();
        let priorities = [99, limit(Resource::Rtprio).min(99) as u8].into_iter();
        let mut priorities = priorities.filter(|&priority| priority > HEADROOM);
        let everywhere = Vec::from_iter(0..CpuSet::MAX_CPU);
        let system = rustix::system::sysinfo();
        Ok(Self {
            highest_priority: priorities
                .find(|&priority| allows(Policy::Fifo { priority }))
                .unwrap_or(0),
            deadline: allows(Policy::Deadline { runtime_us: 1000, period_us: 100_000 }),
            cpus: trial(move || pin(None, &everywhere).and_then(|()| cpus_of(None)))?,
            descriptors: limit(Resource::Nofile),
            lockable: limit(Resource::Memlock),
            memory: system.totalram as usize * system.mem_unit as usize,
            nice: getpriority_process(None)? as i8,
        })
    }

    /// For threads that are in no class, such as the controller's.
    pub fn ordinary(&self) -> Policy {
        Policy::Other { nice: self.nice }
    }

    /// For the supervisor and the watchdog: above every class, if this host allows real time.
    pub fn above_all(&self) -> Option<Policy> {
        (self.highest_priority > 0).then_some(Policy::Fifo { priority: self.highest_priority })
    }

    /// The nearest to `asked` that this host allows.
    pub fn grant(&self, asked: &Schedule) -> Grant {
        let ceiling = self.highest_priority.saturating_sub(HEADROOM);
        let step_back = if ceiling == 0 { STEP_BACK } else { 0 };
        let lowered = |nice: i8| (self.nice + nice + step_back).min(19);
        let policy = match asked.policy {
            Policy::Other { nice } => Policy::Other { nice: lowered(nice) },
            Policy::Batch { nice } => Policy::Batch { nice: lowered(nice) },
            Policy::Idle => Policy::Idle,
            Policy::Deadline { .. } if self.deadline => asked.policy,
            _ if ceiling == 0 => self.ordinary(),
            Policy::Deadline { .. } => Policy::Fifo { priority: ceiling },
            fixed => fixed.with_priority(fixed.priority().map_or(0, |asked| asked.min(ceiling))),
        };
        let on_its_cores = |policy| Schedule { policy, cpus: asked.cpus.clone() };
        Grant {
            workers: on_its_cores(policy),
            the_loop: on_its_cores(policy.with_priority(policy.priority().unwrap_or(0) + 1)),
            shortfall: (asked.policy.is_realtime() && policy != asked.policy)
                .then(|| remedy(asked.policy)),
        }
    }
}

/// Whether a thread could go from one schedule to another. Without privilege, none may take back
/// the niceness that it has given up.
pub fn rehearse(from: Schedule, to: Schedule) -> io::Result<()> {
    trial(move || from.apply(None, Heirs::Reset).and_then(|()| to.apply(None, Heirs::Reset)))
}

fn remedy(asked: Policy) -> String {
    let Some(needed) = asked.priority().map(|priority| priority + HEADROOM) else {
        return "this host denies SCHED_DEADLINE, which needs CAP_SYS_NICE and every core; set \
                `AmbientCapabilities=CAP_SYS_NICE` in the systemd unit, or start the container \
                with `--cap-add SYS_NICE`"
            .into();
    };
    format!(
        "this host denies {asked}; to allow it, add `USER - rtprio {needed}` to \
         /etc/security/limits.conf and log in again, set `LimitRTPRIO={needed}` in the systemd \
         unit, or start the container with `--ulimit rtprio={needed}`"
    )
}

/// Tries something on a thread that is then thrown away.
fn trial<T: Send + 'static>(
    attempt: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let outcome = thread::Builder::new().spawn(attempt)?.join();
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn limit(resource: Resource) -> usize {
    getrlimit(resource).current.map_or(usize::MAX, |limit| limit as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(highest_priority: u8, asked: Policy) -> (Policy, Policy, bool) {
        let host = Host { highest_priority, deadline: false, nice: 0, ..Host::probe().unwrap() };
        let grant = host.grant(&Schedule::anywhere(asked));
        (grant.workers.policy, grant.the_loop.policy, grant.shortfall.is_some())
    }

    #[test]
    fn a_class_stays_below_its_loop_and_the_watchdog() {
        let rr = |priority| Policy::Rr { priority };
        assert_eq!(granted(52, rr(50)), (rr(50), rr(51), false));
        assert_eq!(granted(20, rr(50)), (rr(18), rr(19), true));
    }

    #[test]
    fn without_real_time_the_other_classes_step_back() {
        let nice = |nice| Policy::Other { nice };
        assert_eq!(granted(0, Policy::Fifo { priority: 40 }), (nice(0), nice(0), true));
        assert_eq!(granted(0, nice(0)), (nice(10), nice(10), false));
        assert_eq!(granted(42, nice(0)), (nice(0), nice(0), false));
    }
}
