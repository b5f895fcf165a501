//! Classes from the node file, and reloading it.

use std::io::Read;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use crate::harness::{
    Kind, Node, REPORT, eventually, host_allows_realtime, probe, send, without_realtime,
};

const CPUS: &str =
    "spawn = ['sh', '-c', 'cat; grep Cpus_allowed_list /proc/self/status | cut -f 2']";

fn reload(node: &Node, node_file: &str) -> crate::harness::Ran {
    node.write("node.toml", node_file);
    node.cli(&["reload"])
}

#[test]
fn every_policy_reaches_the_loop_and_the_children_of_workers() {
    // Each as `nice priority policy`: for the children, and for the loop.
    let cases = if host_allows_realtime() {
        [
            ("0 20 1", "0 21 1"),
            ("0 50 2", "0 51 2"),
            ("3 0 0", "3 0 0"),
            ("0 0 3", "0 0 3"),
            ("0 0 5", "0 0 5"),
        ]
    } else {
        [
            ("0 0 0", "0 0 0"),
            ("0 0 0", "0 0 0"),
            ("13 0 0", "13 0 0"),
            ("10 0 3", "10 0 3"),
            ("0 0 5", "0 0 5"),
        ]
    };
    let policies =
        ["'fifo'\npriority = 20", "'rr'\npriority = 50", "'other'\nnice = 3", "'batch'", "'idle'"];
    for (policy, (children, the_loop)) in policies.into_iter().zip(cases) {
        let node = Node::configured(&format!("[class.own]\npolicy = {policy}\ncpus = [0]"));
        node.deploy("qos = 'own'", &[REPORT, CPUS]).ok();
        assert_eq!(node.call("").text(), format!("{children}\n0\n"));
        assert_eq!(node.thread_policy("own"), the_loop);
    }
}

#[test]
fn a_deadline_class_has_reservations_and_can_still_spawn() {
    let node =
        Node::configured("[class.own]\npolicy = 'deadline'\nruntime = '2ms'\nperiod = '10ms'");
    node.deploy("qos = 'own'", &[&probe(Kind::Wasm), "spawn = ['cat']"]).ok();
    assert_eq!(node.post("/next", "a").text(), "b");
    let workflow = node.describe();
    let granted = workflow["segments"][0]["in_force"]["policy"] == "deadline";
    assert!(granted || std::env::var_os("CI").is_none(), "CI must be allowed SCHED_DEADLINE");
    assert_eq!(workflow["shortfall"].is_null(), granted);
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", node.workers()[0])).unwrap();
    assert_eq!(
        [stat.split(' ').nth(40) == Some("6"), node.thread_policy("own").ends_with('6')],
        [granted; 2]
    );
}

#[test]
fn a_class_has_a_port_of_its_own_and_a_stage_may_only_lower_it() {
    let node =
        Node::configured("[class.own]\npolicy = 'rr'\npriority = 30\nlisten = 'localhost:0'");
    let raised = format!("{REPORT}\nqos = 'strict'");
    node.deploy("qos = 'own'", &[&raised]).fails_with(&["line 7", "cannot raise"]);
    node.cli(&["check", ".", "--config", "node.toml"]).fails_with(&["cannot raise"]);
    assert!(node.cli(&["check", "."]).stderr.contains("must have a class `own`"));
    node.deploy("qos = 'onw'", &[REPORT]).fails_with(&["no class `onw`"]);

    let url = node.deploy_as("other", "qos = 'own'", "spawn = ['echo', 'own']");
    assert!(!url.starts_with(&node.listen) && !url.starts_with(&node.strict_listen));
    assert_eq!(send("GET", &url, &[], ()).text(), "own\n");
    node.deploy("qos = 'strict'", &[REPORT, &format!("{REPORT}\nqos = 'own'")]).ok();
    send("GET", &url.replace("other", "w"), &[], ()).problem(404, "not of the class");
    assert_eq!(
        node.call("").text(),
        if host_allows_realtime() { "0 40 1\n0 30 2\n" } else { "0 0 0\n0 0 0\n" }
    );
}

#[test]
fn a_reload_changes_adds_and_removes_classes_and_no_request_fails() {
    let node = Node::configured("[class.own]\npolicy = 'other'\nnice = 11");
    node.deploy("qos = 'own'", &[CPUS]).ok();
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                node.call("").bytes();
            }
        });
        let reloads = scope.spawn(|| {
            let own = "[class.own]\npolicy = 'batch'\nnice = 19\ncpus = [0]\n";
            let shown = reload(
                &node,
                &format!("{own}[class.new]\npolicy = 'batch'\nlisten = '127.0.0.1:0'"),
            )
            .ok();
            assert!(shown.contains("SCHED_BATCH at nice 19 on cores [0]"), "{shown}");
            assert_eq!(
                (node.call("").text(), node.thread_policy("own")),
                ("0\n".into(), "19 0 3".into())
            );
            let url = node.deploy_as("other", "qos = 'new'", "spawn = ['echo', 'new']");
            assert_eq!(send("GET", &url, &[], ()).text(), "new\n");

            reload(&node, own).fails_with(&["workflow `other` could not run", "no class `new`"]);
            reload(&node, "[class.own]\npolicy = 'bacth'")
                .fails_with(&["line 2", "did you mean `batch`"]);
            reload(&node, &own.replace("[0]", "[999]")).fails_with(&["no core 999"]);
            assert_eq!(send("GET", &url, &[], ()).text(), "new\n");
            node.cli(&["remove", "other"]).ok();
            reload(&node, own).ok();
            let address = url.split('/').nth(2).unwrap();
            eventually("its port closes", || TcpStream::connect(address).is_err());
        });
        let reloads = reloads.join();
        done.store(true, Relaxed);
        reloads.unwrap();
    });
    assert_eq!(node.describe()["version"], 1);
    Node::start().cli(&["reload"]).fails_with(&["without --config"]);
}

#[test]
fn a_reload_that_cannot_be_carried_out_says_so() {
    let mut node = Node::stopped();
    let classes = |a, z| {
        format!("[class.a]\npolicy = 'other'\nnice = {a}\n[class.z]\npolicy = 'other'\nnice = {z}")
    };
    node.write("node.toml", classes(0, 5));
    node.up(&[&["prlimit", "--nice=0"], &*without_realtime()].concat(), &["--config", "node.toml"]);
    reload(&node, &classes(5, 0)).fails_with(&["class `z`", "without a restart"]);
    assert_eq!(node.thread_policy("a"), "10 0 0");

    node.deploy("qos = 'a'", &[&probe(Kind::Dlf)]).ok();
    node.put_state("refuse");
    reload(&node, &classes(1, 5)).fails_with(&["workflow `w`", "`tactus_init` returned 4"]);
    assert_eq!(node.post("/next", "a").text(), "b");
}

#[test]
fn best_effort_cannot_use_up_the_descriptors_or_the_workers_of_strict() {
    let mut node = Node::stopped();
    node.up(&["prlimit", "--nofile=512"], &[]);
    node.deploy("", &[&probe(Kind::Dlf)]).ok();
    node.deploy("warm = 11", &[&probe(Kind::Dlf)]).fails_with(&["room for 10", "ulimit -n"]);
    let strict = node.deploy_as("other", "qos = 'strict'", &probe(Kind::Dlf));
    thread::scope(|scope| {
        for _ in 0..30 {
            scope.spawn(|| node.call("/hold?go").text());
        }
        // Its first worker, and four fifths of the class's 5 seats.
        node.until_holding(5);
        node.until_waiting(25);
        let connect = |address: &str| TcpStream::connect(&address["http://".len()..]).unwrap();
        let mut idle: Vec<_> = (0..500).map(|_| connect(&node.listen)).collect();
        let mut refusal = String::new();
        idle.last_mut().unwrap().read_to_string(&mut refusal).unwrap();

        let crash = send("GET", &format!("{strict}/crash"), &[], ());
        let after = send("POST", &format!("{strict}/next"), &[], "a");
        let workers = node.describe()["segments"][0]["workers"].clone();
        node.put_state("go");
        assert!(
            refusal.contains("503") && refusal.contains("limit of 64 connections"),
            "{refusal}"
        );
        assert_eq!((crash.status, &*after.text(), workers), (502, "b", 5.into()));
    });
}
