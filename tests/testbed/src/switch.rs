//! What the switch does to packets. Unlike a host's own firewall, it holds for adapters that go around the kernel.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::{env, fs};

use crate::{Host, Network};

/// Since the last call of [`Network::spoil`].
#[derive(Debug)]
pub struct Counted {
    /// The bytes of the packets for those ports.
    pub seen: u64,
    /// Those of them that were dropped.
    pub lost: u64,
}

/// A software RDMA device. While one is left without its interface, the kernel makes no network namespace.
pub(crate) struct RdmaDevice {
    host: Host,
    name: String,
}

impl RdmaDevice {
    fn on(host: &Host, name: String) -> Self {
        host.script("rdma", "-b", &format!("link add {name} type rxe netdev {name}"));
        Self { host: host.clone(), name }
    }
}

impl Drop for RdmaDevice {
    /// Waits for the programs that have it open.
    fn drop(&mut self) {
        self.host.script("rdma", "-b", &format!("link delete {}", self.name));
    }
}

impl Network {
    /// Has the hosts send packets as a wire would carry them, where veth would pass a batch on whole, to be
    /// counted and lost as one.
    pub fn split_batches(&self) {
        let hosts = self.hosts.lock().expect("no test has panicked");
        hosts.iter().for_each(|host| host.ip("link set eth0 gso_max_segs 1"));
    }

    /// Loses this share of the packets for some UDP ports, which are listed as nftables does.
    pub fn spoil(&self, ports: &str, percent: u8) {
        let chance = if percent < 100 {
            format!("numgen random mod 100 < {percent}")
        } else {
            String::new()
        };
        let rules = format!(
            "add table bridge wire
             add chain bridge wire spoil {{ type filter hook forward priority 0; }}
             flush chain bridge wire spoil
             add rule bridge wire spoil udp dport {{ {ports} }} counter {chance} counter drop"
        );
        self.switch.script("nft", "-f", &rules);
    }

    /// What that has come to.
    pub fn counted(&self) -> Counted {
        let rule = self.switch.script("nft", "-f", "list chain bridge wire spoil");
        let mut counts =
            rule.split("bytes ").skip(1).filter_map(|rest| rest.split(' ').next()?.parse().ok());
        let mut next = || counts.next().expect("the rule has two counters");
        Counted { seen: next(), lost: next() }
    }

    /// Two addresses on the switch, each with a software RDMA device.
    ///
    /// Those work only in the first namespace, so both are there, and rules send their packets out to each other.
    /// That changes the machine's own network, which only the guest may have done to it.
    pub fn rdma_pair(&self) -> [Host; 2] {
        static PAIRS: AtomicU8 = AtomicU8::new(0);
        assert!(
            env::var_os("EMULATED").is_some(),
            "this needs the guest kernel; see tests/guest/channels.sh"
        );
        let pair = PAIRS.fetch_add(1, Relaxed);
        let subnet = 1 + u32::from(pair) + std::process::id() % 8 * 30;
        let hosts = [1, 2]
            .map(|end| Host::here(Ipv4Addr::from_bits(10 << 24 | 78 << 16 | subnet << 8 | end)));
        if hosts[0].script("ip", "-batch", "rule list priority 100").is_empty() {
            hosts[0].ip("rule add priority 100 lookup local\nrule delete priority 0");
        }
        for (end, host) in hosts.iter().enumerate() {
            let (name, table) =
                (format!("roce{subnet}{}", ["a", "b"][end]), 1000 + 2 * subnet + end as u32);
            let (own, other) = (host.address(), hosts[1 - end].address());
            host.ip(&format!(
                "link add {name} type veth peer name port{end} netns {}
                 address add {own}/24 dev {name}
                 link set {name} up
                 route add {other} dev {name} table {table}
                 rule add priority 10 iif lo from {own} to {other} lookup {table}",
                self.switch.path()
            ));
            self.switch.ip(&format!("link set port{end} master switch up"));
            for setting in ["accept_local", "arp_ignore"] {
                fs::write(format!("/proc/sys/net/ipv4/conf/{name}/{setting}"), "1")
                    .expect("root may set it");
            }
            self.rdma.lock().expect("no test has panicked").push(RdmaDevice::on(host, name));
        }
        hosts
    }
}
