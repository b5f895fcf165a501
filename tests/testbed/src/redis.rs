//! A Redis server: the `redis-server` on the PATH.

use std::net::SocketAddr;
use std::process::Command;

use crate::site::{Site, free_ports};

/// One on loopback, with its default limits. What it has answered outlasts a kill.
pub struct Redis {
    site: Site,
    address: SocketAddr,
}

impl Redis {
    /// Returns once it serves.
    pub fn start() -> Self {
        let mut redis = Self { site: Site::new(), address: free_ports(1)[0] };
        redis.restart();
        redis
    }

    /// With its scheme.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// As a crash would. Its files stay.
    pub fn kill(&mut self) {
        self.site.daemon = None;
    }

    /// Starts it again on the same port and files, and returns once it serves.
    pub fn restart(&mut self) {
        let mut command = Command::new("redis-server");
        command.args(["--bind", &self.address.ip().to_string()]);
        command.args(["--port", &self.address.port().to_string()]);
        command.args(["--appendonly", "yes", "--appendfsync", "no"]);
        // Either would fork a child, which a kill would leave behind.
        command.args(["--save", "", "--auto-aof-rewrite-percentage", "0"]);
        self.site.start(command, "Ready to accept connections");
    }
}
