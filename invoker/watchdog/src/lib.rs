//! Keeps the node's real-time threads from starving the host, whether or not the kernel would.
//!
//! An ordinary thread on each core is a canary. When one has not been able to run for 100 ms, the
//! threads that hog the machine step aside for 30 ms. They then go on at the lowest real-time
//! priorities until they next sleep: still ahead of ordinary work, so that a long computation ends
//! in good time, but behind every real-time thread that behaves.

mod canary;
mod hogs;

use std::time::Duration;
use std::{io, thread};

use rustix::process::{Pid, getppid};
use tactus_host::{Heirs, Policy, runnable_threads};

use crate::canary::Canaries;
use crate::hogs::{Census, Probation};

const TICK: Duration = Duration::from_millis(50);

/// Watches the process `node` and its descendants, under `policy`. It goes on while its parent is the
/// supervisor or, once that has died, the node. So a process that gets a dead node's id is left alone.
pub fn run(node: Pid, supervisor: Pid, policy: Policy) -> io::Result<()> {
    let canaries = Canaries::release()?;
    policy.apply(None, Heirs::Reset)?;
    let mut probation = Probation::default();
    while getppid().is_some_and(|parent| parent == supervisor || parent == node) {
        probation.review();
        // With nothing else runnable nothing can be starving, and idle cores stay asleep.
        if runnable_threads() != Some(1) {
            canaries.call();
        }
        thread::sleep(TICK);
        if canaries.have_answered() {
            continue;
        }
        let before = Census::take(node);
        thread::sleep(TICK);
        if canaries.have_answered() {
            continue;
        }
        let after = Census::take(node);
        probation.relieve(after.hogs_since(&before));
        // No one thread is to blame: many short ones are, or else another program's.
        if !canaries.have_answered() && after.was_busy_since(&before, TICK) {
            probation.relieve(Census::take(node).all());
        }
    }
    Ok(())
}
