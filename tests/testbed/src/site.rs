//! Where a lone server lives: its ports, its files and its log, which all outlast a restart.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::thread;

use tempfile::TempDir;

use crate::{Daemon, wait_for};

/// Free ports on a loopback address of their own, so that nothing takes one while its server is down.
pub fn free_ports(count: usize) -> Vec<SocketAddr> {
    static TAKEN: AtomicU8 = AtomicU8::new(0);
    let [.., high, low] = process::id().to_be_bytes();
    let address = Ipv4Addr::new(127, 250 - TAKEN.fetch_add(1, Relaxed) % 250, high, low);
    let bind = |_| TcpListener::bind((address, 0)).expect("loopback has a free port");
    let held: Vec<_> = (0..count).map(bind).collect();
    held.into_iter().flat_map(|port| port.local_addr()).collect()
}

pub(crate) struct Site {
    pub daemon: Option<Daemon>,
    pub folder: TempDir,
}

impl Site {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().expect("there is a folder for temporary files");
        Self { daemon: None, folder }
    }

    /// Runs the server in its folder, and returns once it has said that it is `ready`.
    pub fn start(&mut self, mut command: Command, ready: &str) {
        self.daemon = None;
        let log = File::create(self.folder.path().join("log")).expect("the folder is writable");
        command.stdout(log.try_clone().expect("a file can be shared")).stderr(log);
        command.current_dir(self.folder.path());
        let mut daemon = Daemon::spawn(command);
        wait_for(ready, || {
            assert!(matches!(daemon.child.try_wait(), Ok(None)), "the server has exited");
            self.log().contains(ready).then_some(())
        });
        self.daemon = Some(daemon);
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.log();
            let last: Vec<_> = log.lines().rev().take(15).collect();
            last.iter().rev().for_each(|line| eprintln!("the server said: {line}"));
        }
    }
}
