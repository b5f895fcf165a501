//! Keeping the supervisor running, and the line to it.

use std::convert::Infallible;
use std::io;
use std::os::fd::BorrowedFd;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, getpgid};
use tactus_host::{Schedule, children};
use tactus_protocol::{Socket, TITLE_ROOM};
use tokio::process::{Child, Command};
use tokio::time::sleep;

/// Asks the supervisor for workers, from any thread.
#[derive(Debug, Clone)]
pub struct Launcher(Arc<Socket>);

impl Launcher {
    /// Returns a launcher, and a future that keeps the supervisor running. Poll it on the main thread.
    /// The supervisor exits by itself once the node is gone.
    pub fn new() -> io::Result<(Self, impl Future<Output = io::Result<Infallible>>)> {
        let (ours, theirs) = Socket::pair()?;
        let inherited = children::list()?;
        children::adopt_orphans(true)?;
        let keep_running = async move {
            loop {
                let mut supervisor = start(&theirs)?;
                let group = supervisor.id().and_then(|id| Pid::from_raw(id.cast_signed()));
                eprintln!("the supervisor ended ({}); starting another", supervisor.wait().await?);
                sleep(Duration::from_millis(100)).await;
                // Its workers have died with it, and what they had started is now the node's. That may
                // be hogging every core, so the watchdog, which is in the supervisor's group, goes last.
                children::sweep(|pid| {
                    inherited.contains(&pid) || getpgid(Some(pid)).ok() == group
                })?;
                children::sweep(|pid| inherited.contains(&pid))?;
            }
        };
        Ok((Self(Arc::new(ours)), keep_running))
    }

    pub(crate) async fn send(
        &self,
        schedule: &Schedule,
        with: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        loop {
            match self.0.send(schedule, with) {
                // Hundreds of requests are ahead, as when a node with many workflows starts.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    sleep(Duration::from_millis(5)).await;
                }
                result => return result,
            }
        }
    }
}

fn start(line: &Socket) -> io::Result<Child> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("tactus").args(["supervisor", &" ".repeat(TITLE_ROOM)]);
    command.stdin(line.duplicate()?).stdout(Stdio::null());
    // Workers are forks of the supervisor, and have all that was ever in its memory.
    command.env_clear();
    // Ctrl-C in a terminal is for the node alone, which then drains.
    command.process_group(0).spawn()
}
