//! An MQTT broker: the `mosquitto` on the PATH.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use rustix::process::Signal;

use crate::site::{Site, free_ports};

/// One on loopback, with its default limits. Sessions outlast a [`stop`](Self::stop).
pub struct Mosquitto {
    site: Site,
    /// Where it listens.
    pub address: SocketAddr,
}

impl Mosquitto {
    /// Returns once it serves. `settings` are more lines for its listener.
    pub fn start(settings: &str) -> Self {
        let (site, address) = (Site::new(), free_ports(1)[0]);
        let (port, host) = (address.port(), address.ip());
        let settings = format!(
            "user root\npersistence true\nallow_anonymous true\nlistener {port} {host}\n{settings}\n"
        );
        fs::write(site.folder.path().join("settings"), settings).expect("the folder is writable");
        let mut broker = Self { site, address };
        broker.restart();
        broker
    }

    /// `mosquitto_pub` or `mosquitto_sub`, for a topic of this broker.
    pub fn client(&self, program: &str, topic: &str) -> Command {
        let mut command = Command::new(program);
        command.args([
            "-h",
            &self.address.ip().to_string(),
            "-p",
            &self.address.port().to_string(),
        ]);
        command.args(["-V", "5", "-q", "1", "-t", topic]);
        command
    }

    /// In order, so that it saves its sessions.
    pub fn stop(&mut self) {
        let mut daemon = self.site.daemon.take().expect("it is up");
        daemon.signal(Signal::TERM);
        daemon.child.wait().expect("it is a child");
    }

    /// Starts it again on the same port and files, and returns once it serves.
    pub fn restart(&mut self) {
        let mut command = Command::new("mosquitto");
        command.args(["-c", "settings"]);
        self.site.start(command, " running");
    }
}
