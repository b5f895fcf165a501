//! Hops through each kind of backend. The cases share its server, as Kafka is slow to start.

use std::thread;

use rustix::process::Signal;
use tactus_testbed::{Kafka, Nats, Redis};

use crate::harness::{Cluster, KEY, Kind, Node, doing, eventually, noise, probe, send, shell};

const VIA: &str = "via = 'plant'\ntimeout = '60s'";

fn backend(kind: &str, url: &str) -> String {
    format!("[backend.plant]\nkind = '{kind}'\nurl = '{url}'")
}

/// A server that has just started may take too long over its first topics.
fn deploy(node: &Node, stages: &[String]) {
    let stages: Vec<_> = stages.iter().map(String::as_str).collect();
    let deploy = || node.deploy(VIA, &stages);
    let first = deploy();
    if first.code != Some(0) {
        first.fails_with(&["in time"]);
        deploy().ok();
    }
}

/// With a key of its own, and so with topics of its own.
fn cluster(name: &str, nodes: &[&str]) -> Cluster {
    let mut cluster = Cluster::start(&[]);
    for text in nodes {
        let index = cluster.enrol(Node::stopped(), text);
        cluster[index].write("cluster.key", format!("{KEY}: {name}"));
        cluster.up(index);
    }
    cluster
}

fn suite(backend: &str) {
    thread::scope(|scope| {
        scope.spawn(|| another_node_finishes_a_killed_nodes_stage(backend));
        a_chain_crosses_nodes(backend);
        a_graph_runs_on_a_lone_node(backend);
    });
}

fn a_chain_crosses_nodes(backend: &str) {
    let cluster = cluster("chain", &[backend; 2]);
    let next = |node| doing(Kind::Dlf, "/next") + &format!("on = {{ node = 'n{node}' }}");
    deploy(&cluster[0], &[1, 0, 1].map(next));
    for size in [0, 1, 100_000, 3 << 20] {
        let body = noise(size);
        let mut expected = body.clone();
        expected.iter_mut().take(1).for_each(|first| *first = first.wrapping_add(3));
        for node in &cluster.nodes {
            assert!(node.post("", &body).bytes() == expected, "{size} bytes came back changed");
        }
    }
    assert_eq!(cluster[0].output(&cluster[0].store("", "a")).text(), "d");
    cluster.nodes.iter().for_each(Node::until_arena_is_empty);

    // A key keeps its order, even where the backend does not.
    deploy(&cluster[0], &[probe(Kind::Dlf) + "\non = { node = 'n1' }"]);
    let offer = |n| cluster[0].offer(&format!("/state?{n},"), &[("tactus-key", "k")], "").run();
    let runs: Vec<_> = (0..30).map(offer).collect();
    cluster[0].output(&runs[29]).bytes();
    assert_eq!(cluster[1].state("notes"), (0..30).map(|n| format!("{n},")).collect::<String>());
}

fn a_graph_runs_on_a_lone_node(backend: &str) {
    let node = Node::configured(backend);
    let fails_once =
        r#"test -e "$TACTUS_STATE/tried" && exec cat; : >"$TACTUS_STATE/tried"; false"#;
    let rules = "next = [{ when = 'size(output.s2) > 0', to = 'end' }, { to = 's5' }]";
    let stages = [
        shell("cat") + "next = { all = ['s2', 's3'], join = 's4' }",
        doing(Kind::Dlf, "/next") + "each = true",
        shell(fails_once) + "retry = { attempts = 2, backoff = '10ms' }",
        shell("cat") + rules,
        shell("false"),
    ];
    deploy(&node, &stages);
    assert_eq!(node.post("", "[1,2,3]").text(), r#"{"s2":[2,3,4],"s3":[1,2,3]}"#);
    assert_eq!(node.post("", "[]").problem(502, "")["stage"], "s5");
}

fn another_node_finishes_a_killed_nodes_stage(backend: &str) {
    let trigger = format!("roles = ['controller', 'trigger', 'mom']\n{backend}");
    let mut cluster = cluster("kill", &[&trigger, backend, backend]);
    deploy(&cluster[0], &[shell("cat"), doing(Kind::Dlf, "/hold?go"), shell("echo done")]);
    let url = cluster[0].url("");
    let caller = thread::spawn(move || send("POST", &url, &[], "").text());
    let holds = |node: usize| !cluster[node].state("holding").is_empty();
    eventually("the second stage has begun", || holds(1) || holds(2));
    let (victim, heir) = if holds(1) { (1, 2) } else { (2, 1) };
    cluster.kill(victim);
    cluster[heir].until_holding(1);
    cluster[heir].put_state("go");
    assert_eq!(caller.join().unwrap(), "done\n");
}

#[test]
fn nats() {
    let server = Nats::start(1);
    suite(&backend("nats", &server.urls()[0]));
}

#[test]
fn redis() {
    let server = Redis::start();
    suite(&backend("redis", &server.url()));
}

#[test]
fn kafka() {
    let server = Kafka::start();
    suite(&backend("kafka", &server.url()));
}

#[test]
fn a_backend_that_is_down_is_named_and_used_again_once_it_is_back() {
    let mut server = Redis::start();
    let mut node = Node::configured(&backend("redis", &server.url()));
    node.deploy("via = 'other'", &[&shell("cat")]).fails_with(&["[backend.other]"]);
    deploy(&node, &[shell("echo old")]);
    server.kill();
    thread::scope(|scope| {
        scope.spawn(|| node.call("").problem(503, "Connection refused"));
        node.deploy(VIA, &[&shell("echo new")]).fails_with(&["Redis", "Connection refused"]);
    });
    // A node starts without it.
    node.stop(Signal::KILL);
    node.up(&[], &["--config", "node.toml"]);
    server.restart();
    assert_eq!(node.call("").text(), "old\n");
}
