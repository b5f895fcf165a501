//! Starting one worker.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{
    Pid, PidfdFlags, Signal, kill_process, pidfd_open, set_parent_process_death_signal,
};
use tactus_host::Heirs;
use tactus_protocol::{Launch, News, Socket};

/// Gives up the node's terminal, so that a function which prompts there fails, and is not stopped.
/// `setsid` would do it too, but would put the workers in a scheduling group apart from the node.
#[expect(unsafe_code, reason = "this ioctl has no safe wrapper")]
pub(crate) fn leave_terminal() {
    if let Ok(terminal) = File::open("/dev/tty") {
        // SAFETY: `TIOCNOTTY` takes no argument, and the descriptor is open.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
    }
}

/// Keeps from the workers whatever the node's own parent left open.
#[expect(unsafe_code, reason = "no value owns these descriptors")]
pub(crate) fn keep_descriptors() -> io::Result<()> {
    let open = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in open.filter(|&descriptor| descriptor > 2) {
        // SAFETY: this only sets a flag, and fails harmlessly on one that has been closed.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}

/// Forks a worker. `Command::spawn` would wait until the child has been scheduled and has exec'd.
#[expect(unsafe_code, reason = "fork has no safe wrapper")]
pub(crate) fn worker(launch: &Launch, socket: &Socket, log: OwnedFd) -> io::Result<(Pid, OwnedFd)> {
    let (scheduled, held) = io::pipe()?;
    // SAFETY: the supervisor has one thread, so the child may allocate and lock as it likes.
    let pid = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        pid => Pid::from_raw(pid),
    };
    let Some(pid) = pid else {
        drop(held);
        let Err(error) = become_worker(launch, socket, log, scheduled);
        report_failure(socket, &error);
        std::process::exit(1);
    };
    let pidfd = launch
        .schedule
        .apply(Some(pid), Heirs::Inherit)
        .and_then(|()| Ok(pidfd_open(pid, PidfdFlags::empty())?));
    if pidfd.is_err() {
        kill_process(pid, Signal::KILL)?;
    }
    Ok((pid, pidfd?))
}

fn become_worker(
    launch: &Launch,
    socket: &Socket,
    log: OwnedFd,
    mut scheduled: PipeReader,
) -> io::Result<Infallible> {
    // Once it is another user's, the supervisor may no longer be allowed to schedule it.
    scheduled.read_to_end(&mut Vec::new())?;
    // So that a function can open `/dev/stderr`.
    std::os::unix::fs::fchown(&log, launch.sandbox.user, None)?;
    // Before `exec`, as a stage's variables can make the loader run its code.
    let listener = launch.sandbox.enter(&launch.folder, &launch.scratch)?;
    set_parent_process_death_signal(Some(Signal::KILL))?;
    socket.send(
        &News::Confined { pid: std::process::id() as i32, listens: listener.is_some() },
        &[],
    )?;
    listener.map_or(Ok(()), |listener| socket.send(&(), &[listener.as_fd()]))?;
    // This path names the running binary even after an upgrade has replaced the file.
    Err(Command::new("/proc/self/exe")
        .arg0("tactus")
        .args(["worker", &launch.title])
        // A function's `kill 0` must reach nothing of anyone else's.
        .process_group(0)
        .env_clear()
        .envs(&launch.env)
        .stdin(socket.duplicate()?)
        .stdout(log.try_clone()?)
        .stderr(log)
        .exec())
}

pub(crate) fn report_failure(socket: &Socket, error: &io::Error) {
    // If this fails too, the node still sees the socket close.
    let _ = socket.send(&News::Failed(format!("cannot start a worker: {error}")), &[]);
}
