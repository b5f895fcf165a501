//! A Kafka broker, run by the `kafka-java` that tests/setup.sh puts on the PATH.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use crate::site::{Site, free_ports};

/// One on loopback that is its own controller, with the default limits and timeouts for clients.
/// It takes seconds to start, so share it.
pub struct Kafka {
    site: Site,
    address: SocketAddr,
}

impl Kafka {
    /// Returns once it serves.
    pub fn start() -> Self {
        let (site, ports) = (Site::new(), free_ports(2));
        let (address, controller) = (ports[0], ports[1]);
        // The last four only save time: at the first group's start, and after a kill.
        let settings = format!(
            "process.roles=broker,controller
             node.id=1
             listeners=PLAINTEXT://{address},CONTROLLER://{controller}
             controller.listener.names=CONTROLLER
             controller.quorum.voters=1@{controller}
             log.dirs=data
             offsets.topic.replication.factor=1
             offsets.topic.num.partitions=1
             group.initial.rebalance.delay.ms=0
             broker.heartbeat.interval.ms=250
             broker.session.timeout.ms=3000"
        );
        fs::write(site.folder.path().join("settings"), settings).expect("the folder is writable");
        let mut format = java("kafka.tools.StorageTool");
        format.args(["format", "--config", "settings", "--cluster-id", "dGFjdHVzLXRlc3RiZWQtMQ"]);
        let format = format.current_dir(site.folder.path()).output();
        let format = format.expect("`kafka-java` is on the PATH; see tests/setup.sh");
        assert!(format.status.success(), "cannot format Kafka's storage: {format:?}");
        let mut kafka = Self { site, address };
        kafka.restart();
        kafka
    }

    /// Its host and port.
    pub fn url(&self) -> String {
        self.address.to_string()
    }

    /// As a crash would. Its files stay.
    pub fn kill(&mut self) {
        self.site.daemon = None;
    }

    /// Starts it again on the same ports and files, and returns once it serves.
    pub fn restart(&mut self) {
        let mut command = java("kafka.Kafka");
        command.arg("settings");
        self.site.start(command, "Kafka Server started");
    }
}

/// Tuned for a short life, with the heap that Kafka's own scripts give it.
fn java(class: &str) -> Command {
    let mut command = Command::new("kafka-java");
    command.args(["-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
    command.arg(class);
    command
}
