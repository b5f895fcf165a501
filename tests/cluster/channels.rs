//! Workflows over each adapter: the choice of one, and what happens when it dies.

use serde_json::{Value, json};
use tactus_testbed::{Network, channel};

use crate::harness::{Cluster, Kind, Node, doing, eventually, noise, under_load};

/// One stage on `n1`, which adds one to the first byte.
pub fn deploy(node: &Node, keys: &str) -> crate::harness::Ran {
    node.deploy(keys, &[&format!("{}\non = {{ node = 'n1' }}", doing(Kind::Dlf, "/next"))])
}

#[track_caller]
pub fn go_and_return(node: &Node, size: usize) {
    let mut body = noise(size);
    let reply = node.post("", &body).bytes();
    body.iter_mut().take(1).for_each(|first| *first = first.wrapping_add(1));
    assert!(reply == body, "a body of {size} bytes came back changed");
}

pub fn troubles(node: &Node) -> Value {
    node.cli(&["nodes", "--json"]).json()[0]["troubles"].clone()
}

/// Two nodes with these adapters, which listen on 7400, 7500 and so on.
fn pair(adapters: [&[&str]; 2]) -> Cluster {
    let mut cluster = Cluster::apart(1, &[]);
    for adapters in adapters {
        cluster.add_with(|host| {
            adapters
                .iter()
                .zip((7400..).step_by(100))
                .map(|(one, port)| channel(one, host, port))
                .collect()
        });
    }
    cluster.network().split_batches();
    cluster
}

/// Checks that a megabyte each way goes to these ports.
#[track_caller]
fn goes_by(network: &Network, node: &Node, ports: &str) {
    eventually(&format!("bodies go to {ports}"), || {
        network.spoil(ports, 0);
        [0, 1, 5000, 1 << 20].into_iter().for_each(|size| go_and_return(node, size));
        network.counted().seen > 2 << 20
    });
}

/// Cuts a channel under load and mends it. No run may fail.
fn survives(network: &Network, node: &Node, adapter: &str, ports: &str) {
    under_load(&node.url(""), || {
        network.spoil(ports, 100);
        eventually("it is down", || troubles(node) == json!([format!("{adapter}: down to n1")]));
        go_and_return(node, 100_000);
        network.spoil(ports, 0);
        eventually("it is up", || troubles(node) == json!([]));
    });
    goes_by(network, node, ports);
}

#[test]
fn each_wish_gets_its_channel_and_outlives_it() {
    let cluster = pair([&["udp", "xdp", "dpdk"]; 2]);
    cluster.on(0, |node| {
        for (keys, adapter, reason, ports) in [
            ("", "udp", "no acceleration was asked for", "7400"),
            ("channel.accelerated = true", "xdp", "dpdk counts only with `busy_poll`", "7500"),
            (
                "qos = 'strict'\nchannel.accelerated = true",
                "xdp",
                "dpdk counts only with `busy_poll`",
                "7501",
            ),
            (
                "channel = { accelerated = true, busy_poll = true }",
                "dpdk",
                "the best that both offer",
                "7600",
            ),
        ] {
            assert_eq!(deploy(node, keys).stderr, "");
            let described = node.cli(&["describe", "w"]).ok();
            assert!(described.contains(&format!("{adapter} for n0 ↔ n1: {reason}")), "{described}");
            goes_by(cluster.network(), node, ports);
        }
        survives(cluster.network(), node, "dpdk", "7600");
    });
}

#[test]
fn a_fallback_is_a_warning_unless_the_channel_is_required() {
    let cluster = pair([&["udp", "xdp"]; 2]);
    cluster.on(0, |node| {
        let reason = "the two share no channel that has gates";
        let warning = deploy(node, "channel.time_sensitive = true").stderr;
        assert!(warning.contains("falls back on udp") && warning.contains(reason), "{warning}");
        deploy(node, "channel.time_sensitive = true\nrequire = ['channel']")
            .fails_with(&["`n0` and `n1`", reason]);

        deploy(node, "channel.accelerated = true\nrequire = ['channel']").ok();
        goes_by(cluster.network(), node, "7500");
        cluster.network().spoil("7500", 100);
        eventually("it is down", || troubles(node) != json!([]));
        node.call("").problem(503, "the channel that the workflow requires is not up");
        cluster.network().spoil("7500", 0);
        eventually("it is up", || troubles(node) == json!([]));
        go_and_return(node, 10);
    });
}

#[test]
fn a_node_with_only_dpdk_works_with_one_that_has_only_udp_and_holds_no_socket_out_to_functions() {
    let mut cluster = pair([&["udp"], &["dpdk"]]);
    cluster.on(0, |node| deploy(node, "qos = 'strict'").ok());
    for _ in 0..2 {
        cluster.on(0, |node| {
            eventually("it answers", || node.call("").status == 200);
            goes_by(cluster.network(), node, "7401");
            assert_eq!(node.describe()["hops"][0]["adapter"], "udp to dpdk");
        });
        let sockets = |pid: u32| {
            let open = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
            let packet = std::fs::read_to_string(format!("/proc/{pid}/net/packet")).unwrap();
            let targets = open.filter_map(|entry| std::fs::read_link(entry.path()).ok());
            let inodes = targets
                .filter_map(|to| Some(to.to_str()?.strip_prefix("socket:[")?.replace(']', "")));
            inodes
                .map(|inode| (packet.split_whitespace().any(|word| word == inode), inode))
                .collect::<Vec<_>>()
        };
        let (_, raw) = sockets(cluster[1].pid()).into_iter().find(|socket| socket.0).unwrap();
        assert!(sockets(cluster[1].workers()[0]).iter().all(|socket| socket.1 != raw));
        cluster.restart(1);
    }
}

#[test]
#[ignore = "NOT RUN HERE: it needs the guest kernel, where tests/guest/channels.sh runs it"]
fn rdma_writes_bodies_into_the_arena_and_is_outlived() {
    let (network, mut cluster) = (Network::new(), Cluster::start(&[]));
    for host in network.rdma_pair() {
        cluster.add_with(|own| channel("udp", own, 7400) + &channel("rdma", host.address(), 7500));
    }
    let node = &cluster[0];
    deploy(node, "channel.accelerated = true").ok();
    assert_eq!(node.describe()["hops"][0]["adapter"], "rdma");
    eventually("it answers", || node.call("").status == 200);
    goes_by(&network, node, "4791");
    // The blocks that they landed in are kept for a while.
    eventually("each node has a block", || {
        go_and_return(node, 1 << 20);
        node.describe()["runs"]["bytes_held"].as_u64() >= Some(2 << 20)
    });
    survives(&network, node, "rdma", "4791");
    node.until_arena_is_empty();
}
