//! The node's line to its supervisor.

use std::convert::Infallible;
use std::io;
use std::os::fd::BorrowedFd;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tactus_protocol::{Launch, Socket};
use tokio::process::Command;
use tokio::time::sleep;

/// Asks the supervisor for workers, from any thread.
#[derive(Debug, Clone)]
pub struct Launcher(Arc<Socket>);

impl Launcher {
    /// Returns a launcher, and a future that keeps a supervisor running until it is dropped.
    /// The supervisor exits by itself once every launcher is gone.
    pub fn new() -> io::Result<(Self, impl Future<Output = io::Result<Infallible>>)> {
        let (ours, theirs) = Socket::pair()?;
        let supervise = async move {
            loop {
                let mut supervisor = Command::new("/proc/self/exe")
                    .arg0("tactus")
                    .arg("supervisor")
                    .stdin(theirs.duplicate()?)
                    .stdout(Stdio::null())
                    // Ctrl-C in a terminal is for the node alone, which then drains.
                    .process_group(0)
                    .spawn()?;
                eprintln!("the supervisor ended ({}); starting another", supervisor.wait().await?);
                sleep(Duration::from_millis(100)).await;
            }
        };
        Ok((Self(Arc::new(ours)), supervise))
    }

    pub(crate) async fn send(&self, launch: &Launch, with: &[BorrowedFd<'_>]) -> io::Result<()> {
        loop {
            match self.0.send(launch, with) {
                // Hundreds of requests are ahead, as when a node with many workflows starts.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    sleep(Duration::from_millis(5)).await;
                }
                result => return result,
            }
        }
    }
}
