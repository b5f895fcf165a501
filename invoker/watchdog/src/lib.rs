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
use tactus_host::{Heirs, Host, runnable_threads};

use crate::canary::Canaries;
use crate::hogs::{Census, Probation};

const TICK: Duration = Duration::from_millis(50);

/// Watches the process `node` and its descendants, for as long as that is its parent. A node that
/// has already gone is never mistaken for the process that adopts its orphans.
pub fn run(node: i32) -> io::Result<()> {
    rustix::thread::set_name(c"tactus-watchdog")?;
    let (Some(node), Some(policy)) = (Pid::from_raw(node), Host::probe()?.above_all()) else {
        return Ok(());
    };
    let canaries = Canaries::release()?;
    policy.apply(None, Heirs::Reset)?;
    let mut probation = Probation::default();
    while getppid() == Some(node) {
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
