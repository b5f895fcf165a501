//! Starting one worker. It is a fork with no `exec`, which would be half the time of a cold start.

#![expect(
    unsafe_code,
    reason = "fork, and a child's changes to its whole process, have no safe wrappers"
)]

use std::env;
use std::fs::{self, File};
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};

use rustix::process::{
    Pid, PidfdFlags, Signal, kill_process, pidfd_open, set_parent_process_death_signal, setpgid,
};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use tactus_host::{Heirs, Schedule};
use tactus_protocol::{Launch, News, Socket};

use crate::title;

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

/// Forks a worker, and does not wait for it to be scheduled.
pub(crate) fn worker(
    schedule: &Schedule,
    socket: &Socket,
    log: OwnedFd,
    work: fn() -> i32,
) -> io::Result<(Pid, OwnedFd)> {
    let (scheduled, held) = io::pipe()?;
    // SAFETY: the supervisor has one thread, so the child may allocate and lock as it likes.
    let pid = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        pid => Pid::from_raw(pid),
    };
    let Some(pid) = pid else {
        drop(held);
        if let Err(error) = become_worker(socket, log, scheduled) {
            report_failure(socket, &error);
            process::exit(1);
        }
        process::exit(work());
    };
    let pidfd = schedule
        .apply(Some(pid), Heirs::Inherit)
        .and_then(|()| Ok(pidfd_open(pid, PidfdFlags::empty())?));
    if pidfd.is_err() {
        kill_process(pid, Signal::KILL)?;
    }
    Ok((pid, pidfd?))
}

fn become_worker(socket: &Socket, log: OwnedFd, mut scheduled: PipeReader) -> io::Result<()> {
    let (Launch { title, folder, env, sandbox, scratch }, []) = socket.receive()?;
    title::set(&title);
    // A function's `kill 0` must reach nothing of anyone else's.
    setpgid(None, None)?;
    // So that a function can open `/dev/stderr`.
    std::os::unix::fs::fchown(&log, sandbox.user, None)?;
    dup2_stdin(socket)?;
    dup2_stdout(&log)?;
    dup2_stderr(&log)?;
    // Once it is another user's, the supervisor may no longer be allowed to schedule it.
    scheduled.read_to_end(&mut Vec::new())?;
    drop((log, scheduled));

    let listener = sandbox.enter(&folder, &scratch)?;
    set_parent_process_death_signal(Some(Signal::KILL))?;
    socket.send(&News::Confined { pid: process::id() as i32, listens: listener.is_some() }, &[])?;
    listener.map_or(Ok(()), |listener| socket.send(&(), &[listener.as_fd()]))?;
    close_all_but(socket)?;
    if env.keys().any(|name| READ_AT_START.iter().any(|start| name.starts_with(start))) {
        // This path names the running binary even after an upgrade has replaced the file.
        return Err(Command::new("/proc/self/exe")
            .arg0("tactus")
            .args(["worker", &title])
            .envs(env)
            .exec());
    }
    // SAFETY: this process has one thread. It never returns to the code that owns the socket.
    unsafe {
        env.iter().for_each(|(name, value)| env::set_var(name, value));
        libc::close(socket.as_raw_fd());
    }
    Ok(())
}

/// Those of the other workers, and whatever the node's own parent left open.
fn close_all_but(socket: &Socket) -> io::Result<()> {
    let open = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in open.filter(|&one| one > 2 && one != socket.as_raw_fd()).collect::<Vec<_>>() {
        // SAFETY: their owners are in the supervisor's frames, to which a child never returns.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

pub(crate) fn report_failure(socket: &Socket, error: &io::Error) {
    // If this fails too, the node still sees the socket close.
    let _ = socket.send(&News::Failed(format!("cannot start a worker: {error}")), &[]);
}
