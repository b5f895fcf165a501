//! The parent of every worker, and of the watchdog.
//!
//! It is a process apart from the node so that it outlives a `kill -9` of the node, and can then
//! end the workers and all that they started. It never waits for a child: one that is starved of
//! CPU must not keep it from killing the one that hogs it.

mod fork;
mod start;
mod title;
mod watchdog;

use std::io;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::OwnedFd;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, getpgid, getppid, kill_process, wait};
use tactus_host::{Heirs, Host, Schedule, children, cpu_time_of_children};
use tactus_protocol::{News, Socket};

use crate::start::Spare;
use crate::watchdog::Watchdog;

/// How soon to look again while descendants of a dead worker are still dying.
const SWEEP_AGAIN: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

/// How long after a launch to fork the next spare, which would slow that worker's start.
const SPARE_AFTER: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// How often to reap the orphans of libraries, which exit unannounced.
const REAP_EVERY: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

struct Worker {
    pid: Pid,
    /// Readable once it has exited.
    pidfd: OwnedFd,
    socket: Socket,
    killed: bool,
    /// Keeps a singleton's next version from starting, even under another node.
    _lock: OwnedFd,
}

struct Supervisor {
    /// Until the node is gone.
    node: Option<Socket>,
    workers: Vec<Worker>,
    spare: Option<Spare>,
    watchdog: Option<Watchdog>,
    /// Reaped, with their wait status and CPU time. The node is told once their descendants are gone too.
    dead: Vec<(Worker, i32, Duration)>,
}

/// Serves the node on standard input until it is gone, and every worker with it. A worker is
/// a fork of this process that calls `work`, and exits with what that returns.
pub fn run(work: fn() -> i32) -> io::Result<()> {
    rustix::thread::set_name(c"tactus-super")?;
    children::adopt_orphans(true)?;
    start::leave_terminal();

    let above_all = Host::probe()?.above_all();
    above_all.map_or(Ok(()), |policy| policy.apply(None, Heirs::Reset))?;
    let node = Some(Socket::take_stdin()?);
    let watchdog = getppid().zip(above_all).map(|(node, policy)| Watchdog::new(node, policy));
    let mut supervisor =
        Supervisor { node, workers: Vec::new(), spare: None, watchdog, dead: Vec::new() };
    while supervisor.node.is_some() || !supervisor.workers.is_empty() || !supervisor.dead.is_empty()
    {
        supervisor.watchdog.iter_mut().for_each(Watchdog::keep);
        supervisor.wait_and_kill()?;
        if !supervisor.launch(work) {
            supervisor.keep_spare(work);
        }
        supervisor.reap()?;
    }
    Ok(())
}

impl Supervisor {
    /// Sleeps until something happens, and kills the workers that the node has hung up on.
    fn wait_and_kill(&mut self) -> io::Result<()> {
        let live = || self.workers.iter().filter(|worker| !worker.killed);
        let mut watched: Vec<PollFd> = live()
            .map(|worker| PollFd::new(&worker.socket, PollFlags::RDHUP))
            .chain(self.workers.iter().map(|worker| PollFd::new(&worker.pidfd, PollFlags::IN)))
            .chain(self.node.iter().map(|node| PollFd::new(node, PollFlags::IN)))
            .collect();
        let timeout = match self.spare {
            _ if !self.dead.is_empty() => SWEEP_AGAIN,
            None => SPARE_AFTER,
            Some(_) => REAP_EVERY,
        };
        retry_on_intr(|| poll(&mut watched, Some(&timeout)))?;
        let hung_up: Vec<bool> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        for (worker, hung_up) in self.workers.iter_mut().filter(|w| !w.killed).zip(hung_up) {
            if hung_up {
                worker.killed = true;
                kill_process(worker.pid, Signal::KILL)?;
            }
        }
        Ok(())
    }

    /// If it cannot fork one now, the next launch tries again and says why.
    fn keep_spare(&mut self, work: fn() -> i32) {
        if self.spare.is_none() && self.node.is_some() {
            self.spare = Spare::fork(work).ok();
        }
    }

    /// Says whether the node asked for a worker.
    fn launch(&mut self, work: fn() -> i32) -> bool {
        let Some(node) = &self.node else { return false };
        let (schedule, [socket, log, lock]) = match node.receive::<Schedule, 3>() {
            Ok(request) => request,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                (self.node, self.spare, self.watchdog) = (None, None, None);
                return false;
            }
            // Nothing came; or a request was lost, whose sender then sees its socket close.
            Err(_) => return false,
        };
        let socket = Socket::from(socket);
        let employ = |spare: Spare| Ok((spare.pid, spare.employ(&schedule, &socket, &log)?));
        // The spare may have been killed.
        let employed = self.spare.take().map(employ).filter(io::Result::is_ok);
        match employed.unwrap_or_else(|| Spare::fork(work).and_then(employ)) {
            Ok((pid, pidfd)) => {
                self.workers.push(Worker { pid, pidfd, socket, killed: false, _lock: lock });
            }
            Err(error) => start::report_failure(&socket, &error),
        }
        true
    }

    fn reap(&mut self) -> io::Result<()> {
        let mut before = cpu_time_of_children();
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            self.spare.take_if(|spare| spare.pid == pid);
            self.watchdog.iter_mut().for_each(|watchdog| watchdog.reaped(pid, status));
            if let Some(index) = self.workers.iter().position(|worker| worker.pid == pid) {
                self.dead.push((self.workers.swap_remove(index), status.as_raw(), Duration::ZERO));
            }
            // One that is no worker is taken for a descendant of the last that died.
            let after = cpu_time_of_children();
            self.dead.last_mut().into_iter().for_each(|(_, _, cpu)| *cpu += after - before);
            before = after;
        }
        // What is in no live worker's process group is left from a dead one, or is a library's orphan that
        // the warden could no longer count.
        let is_live = |pid| {
            let group = getpgid(Some(pid)).ok();
            self.spare.as_ref().is_some_and(|spare| spare.pid == pid)
                || self.watchdog.as_ref().is_some_and(|watchdog| watchdog.is(pid))
                || self.workers.iter().any(|worker| worker.pid == pid || Some(worker.pid) == group)
        };
        if children::kill_all_but(is_live)?.is_empty() {
            for (Worker { socket, .. }, status, cpu) in self.dead.drain(..) {
                // The node may be gone, and closing the socket tells it enough in any case.
                let _ = socket.send(&News::Exited { status, cpu }, &[]);
            }
        }
        Ok(())
    }
}
