//! Stages on other nodes: where they go, and what holds when nodes and packets are lost.

use std::collections::{BTreeMap, BTreeSet};

use std::thread;

use rustix::process::Signal;

use crate::harness::{
    Cluster, Kind, Node, doing, eventually, noise, probe, send, shell, under_load,
};

const TRIGGER: &str = "roles = ['controller', 'trigger', 'mom']";

fn on(node: usize, stage: &str) -> String {
    format!("{stage}\non = {{ node = 'n{node}' }}")
}

/// Three stages that each add one to the first byte, on `n1`, `n2` and `n0`.
fn deploy_ring(node: &Node, keys: &str) {
    let stages = [1, 2, 0].map(|at| on(at, &doing(Kind::Dlf, "/next")));
    node.deploy(keys, &stages.each_ref().map(|stage| &**stage)).ok();
}

#[track_caller]
fn go_round(node: &Node, size: usize) {
    let mut body = noise(size);
    let reply = node.post("", &body).bytes();
    body.iter_mut().take(1).for_each(|first| *first = first.wrapping_add(3));
    assert!(reply == body, "a body of {size} bytes came back changed");
}

/// Which node has the worker whose process id a reply gives.
fn node_of(cluster: &Cluster, pid: &str) -> usize {
    cluster.nodes.iter().position(|node| node.workers().contains(&pid.parse().unwrap())).unwrap()
}

#[test]
fn a_chain_crosses_nodes_with_any_body_its_attributes_and_its_trace() {
    let cluster = Cluster::start(&[""; 3]);
    deploy_ring(&cluster[0], "");
    for size in [0, 1, 5000, 100_000, 3 << 20] {
        cluster.nodes.iter().for_each(|node| go_round(node, size));
    }
    go_round(&cluster[0], 64 << 20);
    assert!(cluster.nodes.iter().all(|node| !node.workers().is_empty()));
    cluster[0].until_arena_is_empty();

    let relay = [1, 2].map(|at| on(at, &doing(Kind::Dlf, "/relay")));
    cluster[0].deploy("qos = 'strict'", &[&relay[0], &relay[1]]).ok();
    let reply = send("POST", &cluster[0].url(""), &[("tactus-trace", "1")], "");
    let timing = reply.header("server-timing").concat();
    assert!(timing.contains("s1;dur=") && timing.contains("s2;dur="), "{timing}");
    assert_eq!(reply.text(), "from the first");
    let run = cluster[0].store("", "");
    assert_eq!(cluster[0].output(&run).text(), "from the first");
}

#[test]
fn a_failure_or_a_timeout_on_another_node_names_its_stage() {
    let cluster = Cluster::start(&[""; 3]);
    let stages = [on(1, &doing(Kind::Dlf, "/")), on(2, &shell("cat")), on(2, &probe(Kind::Dlf))];
    cluster[0].deploy("timeout = '2s'\nwarm = 1", &stages.each_ref().map(|stage| &**stage)).ok();
    assert_eq!(cluster[0].call("/fail").problem(502, "as asked")["stage"], "s3");
    assert_eq!(cluster[0].call("/crash").problem(502, "SIG")["stage"], "s3");
    let run = cluster[0].store("/hold?never", "");
    cluster[0].call("/hold?never").problem(504, "timeout");
    assert_eq!(cluster[0].output(&run).problem(504, "timeout")["stage"], "s3");
    assert_eq!(cluster[0].post("", "well").text(), "well");
    cluster[0].until_arena_is_empty();
}

#[test]
fn only_the_nodes_that_a_workflow_selects_need_its_class() {
    let cluster = Cluster::start(&["", "[class.bulk]\npolicy = 'batch'"]);
    let stage = probe(Kind::Dlf);
    cluster[0].deploy("qos = 'bulk'", &[&stage]).fails_with(&["n0", "no class `bulk`"]);
    cluster[0].deploy("qos = 'bulk'", &[&on(1, &stage)]).ok();
    assert_eq!(cluster[1].post("", "well").text(), "well");
    cluster[0].call("").problem(503, "no class `bulk`");
}

#[test]
fn a_chain_stays_on_its_node_until_that_is_busy() {
    let cluster = Cluster::start(&[""; 2]);
    cluster[0].deploy("", &[&probe(Kind::Dlf)]).ok();
    assert!((0..20).all(|_| node_of(&cluster, &cluster[0].call("/pid").text()) == 0));
    // Starting takes a worker far less time than this.
    let has_worked = |&pid: &u32| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap_or_default();
        stat.split(' ').next().and_then(|ns| ns.parse::<u64>().ok()) > Some(500_000_000)
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                under_load(&cluster[0].url("/burn?20"), || {
                    eventually("n1 gets work", || cluster[1].workers().iter().any(has_worked));
                });
            });
        }
    });
}

#[test]
fn a_key_has_one_worker_whichever_node_is_called_and_its_events_stay_in_order() {
    let cluster = Cluster::start(&[""; 3]);
    cluster[0].deploy("", &[&probe(Kind::Dlf)]).ok();
    let mut homes = BTreeMap::<usize, String>::new();
    for key in (0..24).map(|key| format!("sensor-{key}")) {
        let ask = |node: &Node| send("POST", &node.url("/pid"), &[("tactus-key", &key)], "").text();
        let workers: BTreeSet<_> = cluster.nodes.iter().map(ask).collect();
        assert_eq!(workers.len(), 1, "{key}");
        homes.insert(node_of(&cluster, workers.first().unwrap()), key);
    }
    assert_eq!(homes.len(), 3);
    let key = [("tactus-key", &*homes[&2])];
    let runs: Vec<_> =
        (0..30).map(|n| cluster[0].offer(&format!("/state?{n},"), &key, "").run()).collect();
    cluster[0].output(&runs[29]).bytes();
    assert_eq!(cluster[2].state("notes"), (0..30).map(|n| format!("{n},")).collect::<String>());
}

#[test]
fn a_broker_relays_between_a_trigger_and_invokers() {
    let roles = ["'controller', 'trigger'", "'mom'", "'invoker'", "'invoker'"];
    let mut cluster = Cluster::start(
        &roles.map(|roles| format!("roles = [{roles}]")).each_ref().map(|text| &**text),
    );
    let next = doing(Kind::Dlf, "/next");
    cluster[0].deploy("", &[&on(2, &next), &on(3, &next), &next]).ok();
    [0, 64, 1 << 20].into_iter().for_each(|size| go_round(&cluster[0], size));
    assert!(cluster[0].workers().is_empty() && cluster[1].workers().is_empty());
    cluster.kill(1);
    eventually("the broker is missed", || {
        let reply = cluster[0].call("");
        assert_eq!(reply.status, 503);
        String::from_utf8_lossy(&reply.body).contains("`n1`: it does not answer")
    });
    cluster.up(1);
    eventually("the broker is back", || cluster[0].call("").status == 200);
}

#[test]
fn the_runs_of_a_killed_node_fail_or_retry_as_their_workflow_says() {
    let mut cluster = Cluster::start(&[TRIGGER, "", ""]);
    let (hold, forward) = (doing(Kind::Dlf, "/hold?go"), doing(Kind::Dlf, "/"));
    for (retry, expected) in [("", 503), ("retry = { attempts = 2 }", 200)] {
        cluster[0].deploy("", &[&format!("{hold}{retry}")]).ok();
        let begun = |cluster: &Cluster| [1, 2].map(|at| cluster[at].state("holding").len());
        let (before, url) = (begun(&cluster), cluster[0].url(""));
        let call = thread::spawn(move || send("POST", &url, &[], ""));
        eventually("the stage begins", || begun(&cluster) != before);
        let (victim, other) = if begun(&cluster)[0] > before[0] { (1, 2) } else { (2, 1) };
        cluster[other].put_state("go");
        cluster.kill(victim);
        let reply = call.join().unwrap();
        assert_eq!(reply.status, expected);
        if expected == 503 {
            reply.problem(503, &format!("node `n{victim}` was lost"));
            assert_eq!(begun(&cluster)[other - 1], before[other - 1], "it ran twice");
        }
        (0..10).for_each(|_| drop(cluster[0].call("").bytes()));
        std::fs::remove_file(cluster[other].home("state/w/go")).unwrap();
        cluster.up(victim);
    }

    // The node that is lost is one that the run's own never sent anything to.
    cluster[0].deploy("", &[&on(1, &forward), &on(2, &hold)]).ok();
    let (before, url) = (cluster[2].state("holding").len(), cluster[0].url(""));
    let (stored, call) =
        (cluster[0].store("", ""), thread::spawn(move || send("POST", &url, &[], "")));
    cluster[2].until_holding(before + 2);
    cluster.kill(2);
    assert_eq!(call.join().unwrap().problem(503, "was lost")["stage"], "s2");
    cluster[2].put_state("go");
    cluster.up(2);
    assert_eq!(cluster[0].output(&stored).text(), "1");
}

#[test]
fn an_async_run_outwaits_its_key_a_dead_host_and_a_restart_of_its_own_node() {
    let mut cluster = Cluster::start(&[""; 2]);
    let stages = [on(0, &doing(Kind::Dlf, "/")), on(1, &doing(Kind::Dlf, "/hold?go"))];
    let slow = on(1, &shell("sleep 0.5; echo done"));
    cluster[0].deploy("timeout = '2s'", &[&slow]).ok();
    let runs = [(); 6].map(|()| cluster[0].offer("", &[("tactus-key", "k")], "").run());
    runs.iter().for_each(|run| assert_eq!(cluster[0].output(run).text(), "done\n"));

    cluster[0].deploy("", &[&stages[0], &stages[1]]).ok();
    cluster[1].put_state("go");
    assert!(cluster[1].stop(Signal::TERM).success());
    let run = cluster[0].store("", "");
    eventually("it begins", || cluster[0].record(&run)["status"] == "running");
    assert!(cluster[0].stop(Signal::TERM).success());
    (0..2).for_each(|node| cluster.up(node));
    assert_eq!(cluster[0].output(&run).text(), "1");
}

#[test]
fn a_mistake_in_the_node_file_shows_no_password() {
    let node = Node::stopped();
    node.write("node.toml", "[cluster]\nnats = 'nats://tactus:SEKRET@127.0.0.1:4222'");
    let ran = node.cli(&["up", "--config", "node.toml"]);
    assert!(!ran.stderr.contains("SEKRET"), "{}", ran.stderr);
    ran.fails_with(&["***@127.0.0.1"]);
}

#[test]
fn no_run_fails_through_deploys_a_drain_and_an_orderly_stop() {
    let mut cluster = Cluster::start(&[TRIGGER, "", "", ""]);
    let stages = [format!("{}isolate = true", doing(Kind::Dlf, "/burn?1")), doing(Kind::Wasm, "/")];
    cluster[0].deploy("", &[&stages[0], &stages[1]]).ok();
    under_load(&cluster[0].url(""), || {
        (0..5).for_each(|_| drop(cluster[0].deploy("", &[&stages[0], &stages[1]]).ok()));
        cluster[0].cli(&["drain", "n1"]).ok();
        cluster.kill(1);
        assert!(cluster[2].stop(Signal::TERM).success());
        assert_eq!(cluster[0].call("").text(), "burnt");
    });
}

#[test]
fn every_reply_is_right_when_one_packet_in_twenty_is_lost() {
    let cluster = Cluster::apart(1, &[""; 3]);
    cluster.on(0, |node| deploy_ring(node, ""));
    cluster.network().split_batches();
    cluster.hosts.iter().for_each(|host| host.lose(5));
    cluster.on(0, |node| {
        thread::scope(|scope| {
            for size in [0, 64, 3000, 20_000] {
                scope.spawn(move || (0..100).for_each(|_| go_round(node, size)));
            }
            (0..3).for_each(|_| go_round(node, 1 << 20));
        });
    });
    assert!(cluster.hosts.iter().all(|host| host.lost() > 10));
}

#[test]
fn a_node_that_is_cut_off_is_routed_around_until_the_network_heals() {
    let cluster = Cluster::apart(1, &[TRIGGER, "", ""]);
    let stage = format!("{}\nretry = {{ attempts = 5 }}", probe(Kind::Dlf));
    cluster.on(0, |node| node.deploy("", &[&stage]).ok());
    let homes = || {
        let ask = |node: &Node, key| {
            send("POST", &node.url("/pid"), &[("tactus-key", &format!("{key}"))], "").text()
        };
        let pids: Vec<_> = cluster.on(0, |node| (0..16).map(|key| ask(node, key)).collect());
        pids.iter().map(|pid| node_of(&cluster, pid)).collect::<BTreeSet<_>>()
    };
    assert_eq!(homes(), [1, 2].into());
    cluster.cut_off(1);
    assert_eq!(homes(), [2].into());
    cluster.network().heal();
    eventually("its keys come back", || homes() == [1, 2].into());
}

#[test]
fn each_class_has_its_own_port_and_mark_on_the_wire() {
    let cluster = Cluster::apart(1, &[TRIGGER, ""]);
    let capture = cluster.hosts[1].capture();
    for qos in ["strict", "best-effort"] {
        cluster.on(0, |node| {
            node.deploy(&format!("qos = '{qos}'"), &[&probe(Kind::Dlf)]).ok();
            assert_eq!(node.post("", qos).text(), qos);
        });
    }
    let flows = capture.finish().into_keys().filter(|flow| flow.is_udp);
    let marks: BTreeSet<_> = flows.map(|flow| (flow.to.port(), flow.dscp)).collect();
    assert_eq!(marks, [(7400, 0), (7401, 46)].into());
}
