//! Feeding a child and reading it at once, so that neither side ever waits on a full pipe.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{ioctl_fionbio, retry_on_intr};
use rustix::pipe::fcntl_setpipe_size;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::command::Assignments;
use crate::event::Event;
use crate::log::Log;

/// Once the program has exited, how long a child of its own may keep the output open in silence.
const STRAGGLER: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// What a new pipe holds, and the most that an ordinary user may ask for.
const PIPE_SIZE: usize = 64 << 10;
const LARGE_PIPE_SIZE: usize = 1 << 20;

/// The child's standard input, until it has had all of the body or stops reading.
struct Feed {
    pipe: Option<PipeWriter>,
    written: usize,
}

impl Feed {
    fn advance(&mut self, body: &[u8]) {
        let Some(pipe) = &mut self.pipe else { return };
        match pipe.write(&body[self.written..]) {
            Ok(count) => self.written += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.written = body.len(),
        }
        if self.written == body.len() {
            self.pipe = None;
        }
    }
}

/// Runs `command` on the event. After an error the child may be alive: sweep it up.
pub(super) fn exchange(
    mut command: Command,
    event: &mut Event,
    mut fifo: &File,
    log: &mut Log,
) -> Result<ExitStatus> {
    let ((its_input, stdin), (stdout, its_output)) = (io::pipe()?, io::pipe()?);
    let (stderr, its_log) = io::pipe()?;
    if event.input().len() > PIPE_SIZE {
        // Fewer switches between the two processes; past the user's quota they stay as they are.
        let _ = fcntl_setpipe_size(&stdin, LARGE_PIPE_SIZE);
        let _ = fcntl_setpipe_size(&stdout, LARGE_PIPE_SIZE);
    }
    ioctl_fionbio(&stdin, true)?;
    let mut feed = Feed { pipe: Some(stdin), written: 0 };
    feed.advance(event.input());

    let child = command.stdin(its_input).stdout(its_output).stderr(its_log).spawn();
    drop(command);
    let mut child = child.context("cannot start the program")?;
    let exit = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;

    let (mut stdout, mut stderr, mut status) = (Some(stdout), Some(stderr), None);
    let mut assignments = Assignments::default();
    let mut chunk = [0; 4096];
    loop {
        let patience = match (status, &stdout) {
            (None, _) => None,
            (Some(_), Some(_)) => Some(STRAGGLER),
            (Some(_), None) => Some(Timespec::default()),
        };
        let watched = [
            feed.pipe.as_ref().map(|pipe| (pipe.as_fd(), PollFlags::OUT)),
            stdout.as_ref().map(readable),
            stderr.as_ref().map(readable),
            Some(readable(fifo)),
            status.is_none().then(|| readable(&exit)),
        ];
        let ready @ [to_feed, output, logged, assigned, exited] = wait(watched, patience)?;
        if to_feed {
            feed.advance(event.input());
        }
        if output {
            drain(&mut stdout, |pipe| event.append_from(|room| Ok(pipe.read(room)?)))?;
        }
        if logged {
            drain(&mut stderr, |pipe| {
                Ok(pipe.read(&mut chunk).inspect(|&n| log.write(&chunk[..n]))?)
            })?;
        }
        if assigned {
            let count = fifo.read(&mut chunk)?;
            assignments.write(&chunk[..count])?;
        }
        if exited {
            status = Some(child.wait()?);
        }
        if let Some(status) = status.filter(|_| !ready.contains(&true)) {
            assignments.apply(event);
            return Ok(status);
        }
    }
}

fn readable(file: &impl AsFd) -> (BorrowedFd<'_>, PollFlags) {
    (file.as_fd(), PollFlags::IN)
}

/// Reads once from a pipe that is ready, and closes it at its end.
fn drain(
    pipe: &mut Option<PipeReader>,
    read: impl FnOnce(&mut PipeReader) -> Result<usize>,
) -> Result<()> {
    if pipe.as_mut().map(read).transpose()? == Some(0) {
        *pipe = None;
    }
    Ok(())
}

/// Which of `watched` are ready. None is, if `timeout` passes first.
fn wait<const N: usize>(
    watched: [Option<(BorrowedFd, PollFlags)>; N],
    timeout: Option<Timespec>,
) -> io::Result<[bool; N]> {
    let mut polled: Vec<PollFd> =
        watched.iter().flatten().map(|&(fd, flags)| PollFd::from_borrowed_fd(fd, flags)).collect();
    retry_on_intr(|| poll(&mut polled, timeout.as_ref()))?;
    let mut ready = polled.iter().map(|fd| !fd.revents().is_empty());
    Ok(watched.map(|entry| entry.is_some() && ready.next() == Some(true)))
}
