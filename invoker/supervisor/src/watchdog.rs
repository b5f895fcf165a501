//! Keeping a watchdog running, on a host that allows real time.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::{Pid, WaitStatus, getpid};
use tactus_host::Policy;

use crate::fork::fork;
use crate::title::Title;

/// A child, which is swept up with the orphans once this is dropped.
pub(crate) struct Watchdog {
    node: Pid,
    policy: Policy,
    pid: Option<Pid>,
}

impl Watchdog {
    pub fn new(node: Pid, policy: Policy) -> Self {
        Self { node, policy, pid: None }
    }

    pub fn is(&self, pid: Pid) -> bool {
        self.pid == Some(pid)
    }

    /// Starts it, unless it runs. If that fails, the next call tries again.
    pub fn keep(&mut self) {
        if self.pid.is_some() {
            return;
        }
        let supervisor = getpid();
        let watch = || {
            Title::find().inspect(|title| title.set(&["watchdog"]));
            let outcome = tactus_watchdog::run(self.node, supervisor, self.policy);
            outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(1, |()| 0)
        };
        self.pid = fork(c"tactus-watchdog", None, watch).ok();
    }

    /// Hears of each child that has ended.
    pub fn reaped(&mut self, pid: Pid, status: WaitStatus) {
        if self.pid.take_if(|own| *own == pid).is_some() {
            let status = ExitStatus::from_raw(status.as_raw());
            eprintln!("the watchdog ended ({status}); starting another");
        }
    }
}
