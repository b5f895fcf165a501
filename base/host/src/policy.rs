//! Scheduling policies, and the ladder of real-time priorities.

use std::{fmt, io};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

/// The parts of a node that may run in real time, from the lowest priority to the highest.
///
/// A loop must preempt a worker to time it out, and the supervisor must preempt both to kill it.
/// All stay below 50, where a PREEMPT_RT kernel runs its interrupt threads.
#[derive(Debug, Clone, Copy)]
pub enum Role {
    /// Runs functions.
    Worker = 40,
    /// Runs a class's trigger, engine and queues.
    Loop = 41,
    /// Starts and kills workers.
    Supervisor = 42,
}

/// How the kernel schedules a thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "policy", rename_all = "lowercase")]
pub enum Policy {
    /// As any other program.
    Other,
    /// Ahead of every ordinary thread, until it blocks.
    Fifo {
        /// From 1 to 99.
        priority: u8,
    },
}

impl Policy {
    /// Schedules another process, and the threads and processes that it will start.
    pub fn apply_to(self, process: Pid) -> io::Result<()> {
        self.set(process.as_raw_pid(), 0)
    }

    /// Schedules the calling thread alone: what it starts is ordinary.
    pub fn apply(self) -> io::Result<()> {
        self.set(0, libc::SCHED_RESET_ON_FORK)
    }

    #[expect(unsafe_code, reason = "rustix does not wrap sched_setscheduler")]
    fn set(self, thread: libc::pid_t, flags: libc::c_int) -> io::Result<()> {
        // Nothing inherits a real-time policy from the node, so there is none to undo.
        let Self::Fifo { priority } = self else { return Ok(()) };
        let parameters = libc::sched_param { sched_priority: priority.into() };
        // SAFETY: the call only reads `parameters`, which outlives it.
        match unsafe { libc::sched_setscheduler(thread, libc::SCHED_FIFO | flags, &parameters) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Other => write!(f, "SCHED_OTHER"),
            Self::Fifo { priority } => write!(f, "SCHED_FIFO at priority {priority}"),
        }
    }
}
