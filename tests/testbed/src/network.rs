//! Hosts on a private switch. Each, and the switch too, is a network namespace with no name, which
//! lasts only while a file or a process holds it. It needs root.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::process::{self, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{panic, thread};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::switch::RdmaDevice;

/// A switch, and the hosts on it.
pub struct Network {
    // These go before the switch, which takes their interfaces with it.
    pub(crate) rdma: Mutex<Vec<RdmaDevice>>,
    pub(crate) switch: Host,
    pub(crate) hosts: Mutex<Vec<Host>>,
}

/// A machine with `lo`, and `eth0` on the switch.
#[derive(Clone)]
pub struct Host {
    namespace: Arc<File>,
    address: Ipv4Addr,
}

/// Packets are dropped as they arrive, so that their sender learns nothing.
const RULES: &str = "
    add table ip faults
    add chain ip faults loss { type filter hook input priority 0; }
    add chain ip faults cuts { type filter hook input priority 1; }
";

impl Default for Network {
    fn default() -> Self {
        Self::new()
    }
}

impl Network {
    /// With no hosts yet.
    pub fn new() -> Self {
        let switch = Host::new(Ipv4Addr::UNSPECIFIED);
        switch.ip("link add switch type bridge\nlink set switch up");
        Self { rdma: Mutex::default(), switch, hosts: Mutex::default() }
    }

    /// Adds a host. The first is 10.77.0.1.
    pub fn host(&self) -> Host {
        let mut hosts = self.hosts.lock().expect("no test has panicked");
        let number = u8::try_from(hosts.len() + 1).expect("the subnet has room");
        let host = Host::new(Ipv4Addr::new(10, 77, 0, number));
        self.switch.ip(&format!(
            "link add port{number} type veth peer name eth0 numtxqueues 4 netns {}
             link set port{number} master switch up",
            host.path()
        ));
        host.ip(&format!(
            "link set lo up\naddress add {}/24 dev eth0\nlink set eth0 up",
            host.address
        ));
        hosts.push(host.clone());
        host
    }

    /// Lets no packet pass between the two sides, until [`heal`](Self::heal).
    pub fn partition(&self, one: &[&Host], other: &[&Host]) {
        for (side, strangers) in [(one, other), (other, one)] {
            let rule =
                |host: &&Host| format!("add rule ip faults cuts ip saddr {} drop\n", host.address);
            let rules: String = strangers.iter().map(rule).collect();
            side.iter().for_each(|host| host.nft(&rules));
        }
    }

    /// Ends every partition. Loss stays as it is.
    pub fn heal(&self) {
        let hosts = self.hosts.lock().expect("no test has panicked");
        hosts.iter().for_each(|host| host.nft("flush chain ip faults cuts"));
    }
}

impl Host {
    fn new(address: Ipv4Addr) -> Self {
        let mut holder = Command::new("unshare")
            .args(["--net", "sh", "-c", "echo; read _"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("`unshare` is installed");
        let inside = holder.stdout.take().expect("it is piped").read_exact(&mut [0]);
        let namespace = inside.and_then(|()| File::open(format!("/proc/{}/ns/net", holder.id())));
        holder.wait().expect("it ends with its input");
        Self { namespace: namespace.expect("network namespaces need root").into(), address }
    }

    /// The namespace that the test is in.
    pub(crate) fn here(address: Ipv4Addr) -> Self {
        Self {
            namespace: File::open("/proc/thread-self/ns/net").expect("it has one").into(),
            address,
        }
    }

    /// Gives `eth0` four queues for sending, as `taprio` needs one for each window.
    pub fn widen(&self) {
        let done = self.command("ethtool").args(["-L", "eth0", "tx", "4"]).status();
        assert!(done.is_ok_and(|status| status.success()), "ethtool failed");
    }

    /// Joins it to another host by a link of their own, which has this name at both ends.
    pub fn cable(&self, name: &str, other: &Self) {
        self.ip(&format!("link add {name} type veth peer name {name} netns {}", other.path()));
        [self, other].into_iter().for_each(|host| host.ip(&format!("link set {name} up")));
    }

    /// That of `eth0`.
    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    /// A command that runs here. The child's id is that of `program`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.path())).arg("--").arg(program);
        command
    }

    /// Moves the calling thread here for good, with the threads and processes that it starts later.
    pub fn enter(&self) {
        move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Network))
            .expect("root may enter a namespace");
    }

    /// Does something here, on a thread of its own. A socket stays where it was made.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let entered = || {
            self.enter();
            work()
        };
        thread::scope(|scope| scope.spawn(entered).join())
            .unwrap_or_else(|p| panic::resume_unwind(p))
    }

    /// Loses this share, at random, of the packets that come from other hosts. 0 ends that.
    pub fn lose(&self, percent: u8) {
        let rule = format!("iifname eth0 numgen random mod 100 < {percent} counter drop");
        self.nft(&format!("flush chain ip faults loss\nadd rule ip faults loss {rule}"));
    }

    /// How many it has lost since the last call of [`lose`](Self::lose).
    pub fn lost(&self) -> u64 {
        let rule = self.script("nft", "-f", "list chain ip faults loss");
        let count = rule.split_whitespace().skip_while(|&word| word != "packets").nth(1);
        count.and_then(|count| count.parse().ok()).expect("the rule has a counter")
    }

    pub(crate) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.namespace.as_raw_fd())
    }

    pub(crate) fn ip(&self, lines: &str) {
        self.script("ip", "-batch", lines);
    }

    fn nft(&self, lines: &str) {
        self.script("nft", "-f", &format!("{RULES}{lines}"));
    }

    pub(crate) fn script(&self, program: &str, flag: &str, lines: &str) -> String {
        let mut command = self.command(program);
        command.args([flag, "-"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::piped()).spawn().expect("`nsenter` is installed");
        // If it has already failed, its own words say why.
        let _ = writeln!(child.stdin.take().expect("it is piped"), "{lines}");
        let output = child.wait_with_output().expect("it ends with its input");
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{program} failed on `{lines}`: {complaint}");
        String::from_utf8_lossy(&output.stdout).into()
    }
}
