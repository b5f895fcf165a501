//! A cluster of the nodes that `tests/harness` starts.

#[path = "../harness/mod.rs"]
mod single;

use std::net::Ipv4Addr;
use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};
use std::thread;

use rustix::process::Signal;
use serde_json::Value;
pub use single::*;
use tactus_testbed::{Host, Nats, Network, channel};

/// What each node has in `cluster.key`.
pub const KEY: &str = "a key for tests, of over thirty-two bytes";

/// Its nodes are named `n0`, `n1` and so on, after their index.
///
/// Each is given as the text of its node file, without `name`, `[cluster]` and `[[channel]]`.
pub struct Cluster {
    pub nodes: Vec<Node>,
    pub nats: Nats,
    /// If they are [apart](Self::apart), the host of each node and of each NATS server.
    pub hosts: Vec<Host>,
    pub nats_hosts: Vec<Host>,
    network: Option<Network>,
}

impl Cluster {
    /// On loopback, with one NATS server.
    pub fn start(nodes: &[&str]) -> Self {
        Self::with_servers(1, nodes)
    }

    /// On loopback, with that many.
    pub fn with_servers(servers: usize, nodes: &[&str]) -> Self {
        Self::of(Nats::start(servers), Vec::new(), None, nodes)
    }

    /// Each node and each NATS server in a network namespace of its own. Reach a node by [`Self::on`].
    pub fn apart(servers: usize, nodes: &[&str]) -> Self {
        let network = Network::new();
        let hosts: Vec<_> = (0..servers).map(|_| network.host()).collect();
        Self::of(Nats::start_on(&Vec::from_iter(&hosts)), hosts, Some(network), nodes)
    }

    fn of(nats: Nats, nats_hosts: Vec<Host>, network: Option<Network>, nodes: &[&str]) -> Self {
        let mut cluster = Self { nodes: Vec::new(), nats, hosts: Vec::new(), nats_hosts, network };
        for text in nodes {
            cluster.add(text);
        }
        cluster
    }

    /// Starts one more node, and returns its index once the others know of it.
    pub fn add(&mut self, text: &str) -> usize {
        let index = self.enrol(Node::stopped(), text);
        self.up(index);
        index
    }

    /// The same, for one whose text has its channels, and is made from its address.
    pub fn add_with(&mut self, text: impl FnOnce(Ipv4Addr) -> String) -> usize {
        let index = self.enrol_with(Node::stopped(), text);
        self.up(index);
        index
    }

    /// Writes `node.toml` and `cluster.key` for a node that is not running, and returns its index.
    pub fn enrol(&mut self, node: Node, text: &str) -> usize {
        self.enrol_with(node, |address| format!("{text}\n{}", channel("udp", address, 7400)))
    }

    pub fn enrol_with(&mut self, node: Node, text: impl FnOnce(Ipv4Addr) -> String) -> usize {
        let index = self.nodes.len();
        self.hosts.extend(self.network.as_ref().map(Network::host));
        let address = self.hosts.get(index).map_or_else(unused_loopback, Host::address);
        let cluster = format!("[cluster]\nnats = {:?}\nkey_file = 'cluster.key'", self.nats.urls());
        node.write("node.toml", format!("name = 'n{index}'\n{}\n{cluster}\n", text(address)));
        node.write("cluster.key", KEY);
        self.nodes.push(node);
        index
    }

    /// Starts a node that is not running. Its HTTP ports are new ones.
    pub fn up(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        within(self.hosts.get(index), || node.up(&[], &["--config", "node.toml"]));
    }

    pub fn kill(&mut self, index: usize) {
        self.nodes[index].stop(Signal::KILL);
    }

    /// Kills it, and starts it again.
    pub fn restart(&mut self, index: usize) {
        self.kill(index);
        self.up(index);
    }

    /// Does something on a node's host, where its ports are. So do the threads that `work` starts.
    pub fn on<T: Send>(&self, index: usize, work: impl FnOnce(&Node) -> T + Send) -> T {
        let node = &self.nodes[index];
        within(self.hosts.get(index), || work(node))
    }

    /// What `tactus nodes` says on one node.
    pub fn members(&self, index: usize) -> Vec<Value> {
        self.on(index, |node| node.cli(&["nodes", "--json"])).json().as_array().unwrap().clone()
    }

    pub fn network(&self) -> &Network {
        self.network.as_ref().expect("the nodes are apart")
    }

    /// Cuts a node off from the other nodes and from NATS, until the network is healed.
    pub fn cut_off(&self, index: usize) {
        let others = self.hosts.iter().enumerate().filter(|(other, _)| *other != index);
        let others: Vec<_> = others.map(|(_, host)| host).chain(&self.nats_hosts).collect();
        self.network().partition(&[&self.hosts[index]], &others);
    }
}

impl Index<usize> for Cluster {
    type Output = Node;

    fn index(&self, index: usize) -> &Node {
        &self.nodes[index]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, index: usize) -> &mut Node {
        &mut self.nodes[index]
    }
}

fn within<T: Send>(host: Option<&Host>, work: impl FnOnce() -> T + Send) -> T {
    match host {
        Some(host) => host.run(work),
        None => work(),
    }
}

/// On an address of its own, a node finds its ports free, also when it starts again.
pub fn unused_loopback() -> Ipv4Addr {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let (process, taken) = (std::process::id(), TAKEN.fetch_add(1, Relaxed));
    let number = (process % 1024) << 12 | u32::from(taken % 4096);
    (u32::from(Ipv4Addr::new(127, 192, 0, 0)) | number).into()
}

/// Calls from several threads until `work` is done. Every call must succeed.
pub fn under_load(url: &str, work: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        for _ in 0..4 {
            scope.spawn(|| {
                while !stopped.load(Relaxed) {
                    send("POST", url, &[], "x").bytes();
                }
            });
        }
        work();
    });
}
