//! The node's two helpers: the supervisor, with the line to it, and the watchdog.

use std::cell::Cell;
use std::convert::Infallible;
use std::io;
use std::os::fd::BorrowedFd;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tactus_host::{Host, Schedule, children};
use tactus_protocol::{Socket, TITLE_ROOM};
use tokio::process::{Child, Command};
use tokio::time::sleep;

/// Asks the supervisor for workers, from any thread.
#[derive(Debug, Clone)]
pub struct Launcher(Arc<Socket>);

impl Launcher {
    /// Returns a launcher, and a future that keeps the helpers running. Poll it on the main thread.
    /// They exit by themselves once the node is gone.
    pub fn new(
        host: &Host,
    ) -> io::Result<(Self, impl Future<Output = io::Result<Infallible>> + use<>)> {
        let (ours, theirs) = Socket::pair()?;
        let (realtime, inherited) = (host.above_all().is_some(), children::list()?);
        children::adopt_orphans(true)?;
        let keep_running = async move {
            let watchdog = Cell::new(None);
            let supervise = async {
                loop {
                    outlive(
                        "supervisor",
                        start("supervisor", " ".repeat(TITLE_ROOM), theirs.duplicate()?.into())?,
                    )
                    .await?;
                    // Its workers have died with it, and what they had started is now the node's.
                    let is_watchdog = |pid: i32| watchdog.get() == Some(pid as u32);
                    children::sweep(|pid| {
                        inherited.contains(&pid) || is_watchdog(pid.as_raw_pid())
                    })?;
                }
            };
            let watch = async {
                loop {
                    let child = start("watchdog", std::process::id().to_string(), Stdio::null())?;
                    watchdog.set(child.id());
                    outlive("watchdog", child).await?;
                }
            };
            tokio::select! {
                failure = supervise => failure,
                failure = watch, if realtime => failure,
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

fn start(helper: &str, argument: String, stdin: Stdio) -> io::Result<Child> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("tactus").arg(helper).arg(argument).stdin(stdin).stdout(Stdio::null());
    // Workers are forks of the supervisor, and have all that was ever in its memory.
    command.env_clear();
    // Ctrl-C in a terminal is for the node alone, which then drains.
    command.process_group(0).spawn()
}

async fn outlive(helper: &str, mut child: Child) -> io::Result<()> {
    eprintln!("the {helper} ended ({}); starting another", child.wait().await?);
    sleep(Duration::from_millis(100)).await;
    Ok(())
}
