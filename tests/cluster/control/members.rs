//! Joining, roles, and draining.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::json;
use tactus_testbed::{Daemon, Network};

use super::{assert_all_say, deploy_saying, deploy_telling_pin, states, try_up};
use crate::harness::{Cluster, KEY, Kind, Node, TACTUS, eventually, kill, probe, send};

#[test]
fn a_node_that_is_down_is_listed_until_it_is_forgotten() {
    let mut cluster = Cluster::start(&["", "roles = ['invoker']\nlabels.site = 'a'"]);
    let node = &cluster.members(0)[1];
    let facts = ["name", "state", "load", "roles", "labels"].map(|key| &node[key]);
    assert_eq!(json!(facts), json!(["n1", "up", 0, ["invoker"], { "site": "a" }]));
    cluster[0].cli(&["nodes", "--forget", "n1"]).fails_with(&["`n1` is up"]);

    cluster.kill(1);
    let table = cluster[0].cli(&["nodes"]).ok();
    let row: Vec<_> = table.lines().nth(2).unwrap().split_whitespace().take(5).collect();
    assert_eq!(row, ["n1", "down", "-", "invoker", "site=a"]);
    cluster[0].cli(&["nodes", "--forget", "n1"]).ok();
    cluster[0].cli(&["nodes", "--forget", "n1"]).fails_with(&["no node is named `n1`"]);
    assert_eq!(states(&cluster, 0), ["up"]);
    cluster.up(1);
    assert_eq!(states(&cluster, 0), ["up", "up"]);
}

#[test]
fn a_node_with_the_wrong_key_or_a_name_in_use_is_refused() {
    let mut cluster = Cluster::start(&[""]);
    deploy_saying(&cluster[0], "private").ok();
    let other = cluster.enrol(Node::stopped(), "");
    cluster[other].write("cluster.key", KEY.to_uppercase());
    try_up(&cluster[other]).fails_with(&["wrong key", "fingerprint"]);

    cluster[other].write("cluster.key", format!("{KEY}\r\n"));
    let file = fs::read_to_string(cluster[other].path("node.toml")).unwrap();
    cluster[other].write("node.toml", file.replace("'n1'", "'n0'"));
    try_up(&cluster[other]).fails_with(&["another node that is up is named `n0`"]);
    assert_eq!(states(&cluster, 0), ["up"]);

    // A node that does not answer can be replaced, and gives way if it then comes back.
    kill(cluster[0].pid(), Signal::STOP);
    cluster.up(other);
    kill(cluster[0].pid(), Signal::CONT);
    assert_eq!(cluster[0].wait().code(), Some(1));
    assert_eq!(cluster[other].call("").text(), "private");
}

#[test]
fn a_node_does_only_what_its_roles_say() {
    let cluster =
        Cluster::start(&["roles = ['controller']", "roles = ['trigger', 'mom', 'invoker']"]);
    assert_eq!((&*cluster[0].listen, &*cluster[0].strict_listen), ("", ""));
    assert!(deploy_saying(&cluster[0], "yes").ok().contains(&cluster[1].url("")));
    assert_eq!(cluster[1].call("").text(), "yes");

    let refusal = ["`n1` takes no changes", "ask one that has it: `n0`"];
    deploy_saying(&cluster[1], "no").fails_with(&refusal);
    for change in [&["remove", "w"][..], &["secret", "set", "A", "b"], &["drain", "n1"]] {
        cluster[1].cli(change).fails_with(&refusal);
    }
    assert_eq!(cluster[1].describe()["version"], 1);

    cluster[0].cli(&["reload"]).ok();
    let file = fs::read_to_string(cluster[0].path("node.toml")).unwrap();
    cluster[0].write("node.toml", file.replace("roles = ['controller']", "labels.site = 'a'"));
    cluster[0].cli(&["reload"]).fails_with(&["`roles`, `labels` takes a restart"]);
}

#[test]
fn a_drain_waits_for_the_runs_in_progress_and_lasts_until_it_is_undone() {
    let mut cluster = Cluster::start(&["", ""]);
    cluster[0].deploy("", &[&format!("{}\non.node = 'n1'", probe(Kind::Dlf))]).ok();
    cluster[0].deploy_as("anywhere", "", "spawn = ['cat']");
    thread::scope(|scope| {
        let run = scope.spawn(|| cluster[1].call("/hold?go").status);
        cluster[1].until_holding(1);
        let drain = scope.spawn(|| cluster[0].cli(&["drain", "n1", "--json"]).json());
        eventually("it drains", || states(&cluster, 1) == ["up", "draining"]);
        let waited = (cluster.members(0)[1]["load"].clone(), drain.is_finished());
        cluster[1].put_state("go");
        assert_eq!(waited, (1.into(), false));
        assert_eq!(drain.join().unwrap()["only_here"], json!({ "w": ["s1"] }));
        assert_eq!(run.join().unwrap(), 200);
    });
    cluster.restart(1);
    assert_eq!(states(&cluster, 0), ["up", "draining"]);
    cluster[0].cli(&["drain", "--undo", "n1"]).ok();
    assert_eq!(states(&cluster, 1), ["up", "up"]);

    // SIGTERM does the same, until the next start.
    thread::scope(|scope| {
        let run = scope.spawn(|| cluster[1].call("/hold?again").status);
        cluster[1].until_holding(2);
        kill(cluster[1].pid(), Signal::TERM);
        eventually("it drains", || states(&cluster, 0) == ["up", "draining"]);
        cluster[1].put_state("again");
        assert_eq!(run.join().unwrap(), 200);
    });
    assert!(cluster[1].wait().success());
    assert_eq!(states(&cluster, 0), ["up", "down"]);
    cluster.up(1);
    assert_eq!(states(&cluster, 0), ["up", "up"]);
}

#[test]
fn a_node_brings_what_it_had_unless_a_name_clashes() {
    let mut cluster = Cluster::start(&[""]);
    for pin in ["1234", "5678"] {
        let mut node = Node::start();
        node.cli(&["secret", "set", "PIN", pin]).ok();
        deploy_saying(&node, "first").ok();
        if pin == "1234" {
            deploy_telling_pin(&node);
        } else {
            deploy_saying(&node, "its own").ok();
        }
        node.deploy_as(&format!("single-{pin}"), "singleton = true", "spawn = ['cat']");
        node.stop(Signal::TERM);
        cluster.enrol(node, "");
    }
    cluster.up(1);
    assert_eq!(cluster[0].call("").text(), "1234");
    let single = cluster[0].cli(&["describe", "single-1234", "--json"]).json();
    assert_eq!(Vec::from_iter(single["segments"][0]["nodes"].as_object().unwrap().keys()), ["n1"]);
    cluster[0].cli(&["rollback", "w"]).ok();
    assert_eq!(cluster[1].call("").text(), "first");

    try_up(&cluster[2]).fails_with(&["did not join", "secret `PIN` and workflow `w`"]);
    assert_eq!(states(&cluster, 0), ["up", "up"]);
    cluster[0].cli(&["describe", "single-5678"]).fails_with(&["no workflow"]);
    cluster[2].up(&[], &[]);
    assert_eq!(cluster[2].call("").text(), "its own");
    cluster[2].cli(&["remove", "w"]).ok();
    cluster[2].cli(&["secret", "remove", "PIN"]).ok();
    cluster[2].stop(Signal::TERM);
    cluster.up(2);
    assert_all_say(&cluster, "first");
    cluster[0].cli(&["describe", "single-5678"]).ok();
}

#[test]
fn the_commands_that_init_prints_take_one_node_to_three() {
    // The usual ports are free there.
    let network = Network::new();
    network.host().run(|| {
        let mut node = Node::start();
        deploy_saying(&node, "carried").ok();
        node.stop(Signal::TERM);
        let report = node.cli(&["cluster", "init", "--json"]).json();
        let start = |line: &serde_json::Value| {
            let line = line["command"].as_str().unwrap().split(' ');
            let words: Vec<_> =
                line.map(|word| if word == "tactus" { TACTUS } else { word }).collect();
            let mut command = node.command(&[&["env"], &*words].concat());
            command.stdout(Stdio::null()).stderr(Stdio::null());
            Daemon::spawn(command)
        };
        let _running: Vec<_> = report["commands"].as_array().unwrap().iter().map(start).collect();
        eventually("all three are up", || node.cli(&["nodes"]).stdout.matches(" up ").count() == 3);
        for (home, port) in [("node-2", 8090), ("node-3", 8100)] {
            eventually("it follows", || {
                let mut list = node.command(&[TACTUS, "describe", "w"]);
                list.env("TACTUS_HOME", home).output().unwrap().status.success()
            });
            let url = format!("http://127.0.0.1:{port}/invoke/w");
            eventually("it serves", || send("POST", &url, &[], "").body == b"carried");
        }

        let key = fs::read(node.path("cluster.key")).unwrap();
        let more = node.cli(&["cluster", "init", "--nodes", "4", "--json"]).json();
        assert_eq!(more["written"], json!(["node-4.toml"]));
        assert_eq!(fs::read(node.path("cluster.key")).unwrap(), key);
        assert_eq!(fs::metadata(node.path("cluster.key")).unwrap().permissions().mode() & 0o77, 0);
    });
}
