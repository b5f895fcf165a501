//! Scheduling policies and CPU sets.

#![expect(unsafe_code, reason = "neither rustix nor libc wraps sched_setattr and sched_getattr")]

use std::time::Duration;
use std::{fmt, io};

use rustix::process::{Pid, getpid};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How the kernel schedules a thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "policy", rename_all = "lowercase")]
#[expect(missing_docs, reason = "the fields are the kernel's, as in sched(7)")]
pub enum Policy {
    /// Only when a core has nothing else to do.
    Idle,
    /// As `Other`, but it preempts nothing when it wakes.
    Batch { nice: i8 },
    /// As any other program.
    Other { nice: i8 },
    /// Ahead of every ordinary thread, until it blocks.
    Fifo { priority: u8 },
    /// As `Fifo`, but it takes turns with threads of its priority.
    Rr { priority: u8 },
    /// Ahead of all the above, for `runtime_us` in each `period_us`.
    Deadline { runtime_us: u64, period_us: u64 },
}

/// Whether the threads and processes that a thread starts get its real-time policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Heirs {
    /// They do, unless it is `Deadline`, under which the kernel would refuse to start them.
    Inherit,
    /// They are ordinary.
    Reset,
}

impl Policy {
    /// As any other program.
    pub const ORDINARY: Self = Self::Other { nice: 0 };

    /// Whether it runs ahead of every ordinary thread.
    pub fn is_realtime(self) -> bool {
        self.rank() > Self::Other { nice: -20 }.rank()
    }

    /// Greater for a policy that is served first.
    pub fn rank(self) -> impl Ord {
        match self {
            Self::Idle => (0, 0, false),
            Self::Batch { nice } => (1, -i16::from(nice), false),
            Self::Other { nice } => (1, -i16::from(nice), true),
            Self::Fifo { priority } | Self::Rr { priority } => (2, priority.into(), false),
            Self::Deadline { .. } => (3, 0, false),
        }
    }

    /// Its fixed real-time priority, if it has one.
    pub fn priority(self) -> Option<u8> {
        let (Self::Fifo { priority } | Self::Rr { priority }) = self else { return None };
        Some(priority)
    }

    /// The same policy at another priority, if it has one.
    pub fn with_priority(self, priority: u8) -> Self {
        match self {
            Self::Fifo { .. } => Self::Fifo { priority },
            Self::Rr { .. } => Self::Rr { priority },
            other => other,
        }
    }

    /// Schedules `thread`, or the calling one.
    pub fn apply(self, thread: Option<Pid>, heirs: Heirs) -> io::Result<()> {
        let mut wanted = blank();
        let policy = match self {
            Self::Idle => libc::SCHED_IDLE,
            Self::Batch { .. } => libc::SCHED_BATCH,
            Self::Other { .. } => libc::SCHED_OTHER,
            Self::Fifo { .. } => libc::SCHED_FIFO,
            Self::Rr { .. } => libc::SCHED_RR,
            Self::Deadline { runtime_us, period_us } => {
                wanted.sched_runtime = runtime_us * 1000;
                (wanted.sched_deadline, wanted.sched_period) = (period_us * 1000, period_us * 1000);
                libc::SCHED_DEADLINE
            }
        };
        wanted.sched_policy = policy as u32;
        wanted.sched_priority = self.priority().unwrap_or(0).into();
        if let Self::Batch { nice } | Self::Other { nice } = self {
            wanted.sched_nice = nice.into();
        }
        if heirs == Heirs::Reset || policy == libc::SCHED_DEADLINE {
            wanted.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
        }
        // SAFETY: the call only reads `wanted`, whose size is in its first field.
        check(unsafe { libc::syscall(libc::SYS_sched_setattr, Pid::as_raw(thread), &wanted, 0) })
    }

    /// How `thread`, or the calling one, is scheduled now.
    pub fn of(thread: Option<Pid>) -> io::Result<(Self, Heirs)> {
        let mut found = blank();
        let (thread, size) = (Pid::as_raw(thread), found.size);
        // SAFETY: the call writes at most `size` bytes, which is the size of `found`.
        check(unsafe { libc::syscall(libc::SYS_sched_getattr, thread, &mut found, size, 0) })?;
        let (nice, priority) = (found.sched_nice as i8, found.sched_priority as u8);
        let policy = match found.sched_policy as libc::c_int {
            libc::SCHED_IDLE => Self::Idle,
            libc::SCHED_BATCH => Self::Batch { nice },
            libc::SCHED_FIFO => Self::Fifo { priority },
            libc::SCHED_RR => Self::Rr { priority },
            libc::SCHED_DEADLINE => Self::Deadline {
                runtime_us: found.sched_runtime / 1000,
                period_us: found.sched_period / 1000,
            },
            _ => Self::Other { nice },
        };
        let reset = found.sched_flags & libc::SCHED_FLAG_RESET_ON_FORK as u64 != 0;
        Ok((policy, if reset { Heirs::Reset } else { Heirs::Inherit }))
    }
}

fn blank() -> libc::sched_attr {
    // SAFETY: the struct is made of integers alone.
    let zero: libc::sched_attr = unsafe { std::mem::zeroed() };
    libc::sched_attr { size: size_of::<libc::sched_attr>() as u32, ..zero }
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Idle => write!(f, "SCHED_IDLE"),
            Self::Batch { nice: 0 } => write!(f, "SCHED_BATCH"),
            Self::Batch { nice } => write!(f, "SCHED_BATCH at nice {nice}"),
            Self::Other { nice: 0 } => write!(f, "SCHED_OTHER"),
            Self::Other { nice } => write!(f, "SCHED_OTHER at nice {nice}"),
            Self::Fifo { priority } => write!(f, "SCHED_FIFO at priority {priority}"),
            Self::Rr { priority } => write!(f, "SCHED_RR at priority {priority}"),
            Self::Deadline { runtime_us, period_us } => {
                let [runtime, period] = [runtime_us, period_us].map(Duration::from_micros);
                write!(f, "SCHED_DEADLINE for {runtime:?} in {period:?}")
            }
        }
    }
}

/// A policy, and the cores on which it runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Schedule {
    /// How.
    #[serde(flatten)]
    pub policy: Policy,
    /// Where. None means wherever the node may run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cpus: Vec<usize>,
}

impl Schedule {
    /// On any core.
    pub fn anywhere(policy: Policy) -> Self {
        Self { policy, cpus: Vec::new() }
    }

    /// How many cores it runs on.
    pub fn cores(&self) -> usize {
        if self.cpus.is_empty() { crate::cores() } else { self.cpus.len() }
    }

    /// Schedules `thread`, or the calling one.
    pub fn apply(&self, thread: Option<Pid>, heirs: Heirs) -> io::Result<()> {
        // The kernel lets no deadline thread have a restricted set, even for a moment.
        if matches!(self.policy, Policy::Deadline { .. }) {
            pin(thread, &self.cpus).and_then(|()| self.policy.apply(thread, heirs))
        } else {
            self.policy.apply(thread, heirs).and_then(|()| pin(thread, &self.cpus))
        }
    }
}

/// Confines `thread`, or the calling one, to `cpus`; with none, to those of the main thread.
pub fn pin(thread: Option<Pid>, cpus: &[usize]) -> io::Result<()> {
    let mut set = if cpus.is_empty() { sched_getaffinity(Some(getpid()))? } else { CpuSet::new() };
    cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU).for_each(|&cpu| set.set(cpu));
    Ok(sched_setaffinity(thread, &set)?)
}

/// Has `wake` wake a sleeping `thread` on some other core than the caller's, if it may run on one.
pub fn wake_elsewhere<T>(thread: Pid, wake: impl FnOnce() -> T) -> T {
    let narrowed = sched_getaffinity(Some(thread)).and_then(|own| {
        let mut others = own;
        others.unset(sched_getcpu());
        sched_setaffinity(Some(thread), &others).map(|()| own)
    });
    let woken = wake();
    // It fails only if the thread has died meanwhile.
    let _ = narrowed.and_then(|own| sched_setaffinity(Some(thread), &own));
    woken
}

/// The cores on which `thread`, or the calling one, may run.
pub fn cpus_of(thread: Option<Pid>) -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(thread)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.policy)?;
        if self.cpus.is_empty() { Ok(()) } else { write!(f, " on cores {:?}", self.cpus) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_is_woken_elsewhere_gets_all_its_cores_back() {
        let (thread, all) = (rustix::thread::gettid(), cpus_of(None).unwrap());
        let meanwhile = wake_elsewhere(thread, || cpus_of(None).unwrap());
        assert_eq!(meanwhile.len(), 1.max(all.len() - 1));
        assert_eq!(cpus_of(None).unwrap(), all);
    }
}
