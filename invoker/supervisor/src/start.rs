//! Starting one worker, from a child that is forked before it is needed.

#![expect(unsafe_code, reason = "changes to a whole process have no safe wrappers")]

use std::env;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, PidfdFlags, Signal, pidfd_open, set_parent_process_death_signal, setpgid,
};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use tactus_host::{Heirs, Schedule};
use tactus_protocol::{Launch, News, Socket};

use crate::fork::fork;
use crate::title::Title;

/// The start of the variables that the loader and libc read only as a program starts.
const READ_AT_START: [&str; 3] = ["LD_", "GLIBC_", "MALLOC_"];

/// Gives up the node's terminal, so that a function which prompts there fails, and is not stopped.
/// `setsid` would do it too, but would put the workers in a scheduling group apart from the node.
pub(crate) fn leave_terminal() {
    if let Ok(terminal) = File::open("/dev/tty") {
        // SAFETY: `TIOCNOTTY` takes no argument, and the descriptor is open.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
    }
}

/// A child that waits to become the next worker. It exits when this is dropped.
pub(crate) struct Spare {
    pub pid: Pid,
    line: Socket,
}

impl Spare {
    pub fn fork(work: fn() -> i32) -> io::Result<Self> {
        let (line, theirs) = Socket::pair()?;
        let keep = Some(theirs.as_raw_fd());
        let pid = fork(c"tactus-spare", keep, || if wait(theirs).is_ok() { work() } else { 1 })?;
        Ok(Self { pid, line })
    }

    /// Makes it a worker, and does not wait for it to be scheduled. Returns its `pidfd`.
    pub fn employ(
        self,
        schedule: &Schedule,
        socket: &Socket,
        log: &OwnedFd,
    ) -> io::Result<OwnedFd> {
        // First, as the supervisor may not be allowed to schedule it once it is another user's.
        schedule.apply(Some(self.pid), Heirs::Inherit)?;
        let pidfd = pidfd_open(self.pid, PidfdFlags::empty())?;
        self.line.send(&(), &[socket.as_fd(), log.as_fd()])?;
        Ok(pidfd)
    }
}

/// The life of a spare, until it is a confined worker.
fn wait(line: Socket) -> io::Result<()> {
    // A function's `kill 0` must reach nothing of anyone else's.
    setpgid(None, None)?;
    let title = Title::find().inspect(|title| title.set(&["spare"]));
    retry_on_intr(|| poll(&mut [PollFd::new(&line, PollFlags::IN)], None))?;
    let ((), [socket, log]) = line.receive()?;
    drop(line);
    let socket = Socket::from(socket);
    become_worker(&socket, log, title).inspect_err(|error| report_failure(&socket, error))
}

fn become_worker(socket: &Socket, log: OwnedFd, room: Option<Title>) -> io::Result<()> {
    let (Launch { title, folder, env, sandbox, scratch }, []) = socket.receive()?;
    room.into_iter().for_each(|room| room.set(&["worker", &title]));
    // So that a function can open `/dev/stderr`.
    std::os::unix::fs::fchown(&log, sandbox.user, None)?;
    dup2_stdin(socket)?;
    dup2_stdout(&log)?;
    dup2_stderr(&log)?;
    drop(log);

    let listener = sandbox.enter(&folder, &scratch)?;
    set_parent_process_death_signal(Some(Signal::KILL))?;
    socket.send(&News::Confined { pid: process::id() as i32, listens: listener.is_some() }, &[])?;
    listener.map_or(Ok(()), |listener| socket.send(&(), &[listener.as_fd()]))?;
    if env.keys().any(|name| READ_AT_START.iter().any(|start| name.starts_with(start))) {
        // This path names the running binary even after an upgrade has replaced the file.
        return Err(Command::new("/proc/self/exe")
            .arg0("tactus")
            .args(["worker", &title])
            .envs(env)
            .exec());
    }
    // SAFETY: this process has one thread.
    env.iter().for_each(|(name, value)| unsafe { env::set_var(name, value) });
    Ok(())
}

pub(crate) fn report_failure(socket: &Socket, error: &io::Error) {
    // If this fails too, the node still sees the socket close.
    let _ = socket.send(&News::Failed(format!("cannot start a worker: {error}")), &[]);
}
