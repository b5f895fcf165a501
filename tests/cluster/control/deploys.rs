//! Changes reach every node, or none.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{assert_all_say, blobs, deploy_saying, deploy_telling_pin, entries, try_up};
use crate::harness::{Cluster, Kind, Node, TACTUS, compile, eventually, kill, noise, probe, shell};

#[test]
fn any_controller_changes_what_every_node_serves() {
    let mut cluster = Cluster::start(&["", ""]);
    let large = noise(3 << 20);
    cluster[0].write("large", &large);
    cluster[0].deploy("", &["spawn = ['cat', 'large']"]).ok();
    assert!(cluster[1].call("").bytes() == large);
    deploy_saying(&cluster[1], "two").ok();
    cluster.add("");
    assert_all_say(&cluster, "two");

    cluster[0].write("word", "three");
    cluster[0].write_workflow("", &["spawn = ['cat', 'word']"]);
    cluster[0].cli(&["deploy", ".", "--canary", "10"]).ok();
    assert_eq!(cluster[2].describe()["canary"]["version"], 3);
    cluster[1].cli(&["promote", "w"]).ok();
    assert_all_say(&cluster, "three");
    assert_eq!(blobs(&cluster), 3 + 1);

    cluster[2].cli(&["rollback", "w", "--to", "1"]).ok();
    assert!(cluster.nodes.iter().all(|node| node.call("").bytes() == large));
    assert_eq!(blobs(&cluster), 1 + 1);
    assert!(deploy_saying(&cluster[0], "four").ok().contains("version 4"));

    cluster[1].cli(&["remove", "w"]).ok();
    for node in &cluster.nodes {
        node.call("").problem(404, "no workflow");
        assert_eq!(entries(node, "artifacts"), 0);
    }
    assert_eq!(blobs(&cluster), 0);
}

#[test]
fn controllers_that_deploy_at_once_each_get_a_version() {
    let cluster = Cluster::start(&["", "", ""]);
    let deployed: Vec<_> = thread::scope(|scope| {
        let deploys = cluster
            .nodes
            .iter()
            .zip(["a", "b", "c"])
            .map(|(node, word)| scope.spawn(move || (deploy_saying(node, word).ok(), word)));
        deploys.collect::<Vec<_>>().into_iter().map(|deploy| deploy.join().unwrap()).collect()
    });
    let word = |version| deployed.iter().find(|(said, _)| said.contains(version)).unwrap().1;
    assert_all_say(&cluster, word("version 3"));
    for version in ["version 2", "version 1"] {
        cluster[0].cli(&["rollback", "w"]).ok();
        assert_all_say(&cluster, word(version));
    }
}

#[test]
fn a_deploy_that_some_node_cannot_take_names_it_and_changes_nothing() {
    let cluster = Cluster::start(&["labels.site = 'a'\n[class.slow]\npolicy = 'idle'", "", ""]);
    deploy_saying(&cluster[0], "old").ok();
    cluster[0].write("word", "new");
    let stage = "spawn = ['cat', 'word']";
    cluster[0].deploy("qos = 'slow'", &[stage]).fails_with(&["nodes `n1`, `n2`: ", "`slow`"]);
    cluster[0].deploy("", &[stage, &format!("{stage}\non.site = 'b'")]).fails_with(&[
        r#"stage `s2` asks for { site = "b" }, which selects no invoker"#,
        r#"node = "n2", site = "a""#,
    ]);
    cluster[2].put_state("refuse");
    cluster[0].deploy("", &[&probe(Kind::Dlf)]).fails_with(&["node `n2`: ", "device is missing"]);
    assert_all_say(&cluster, "old");
    assert_eq!((blobs(&cluster), entries(&cluster[1], "artifacts")), (2, 1));
    eventually("what was prepared has gone", || entries(&cluster[0], "run") == 1);
}

#[test]
fn a_node_that_is_dead_or_frozen_holds_up_no_deploy_and_catches_up() {
    let mut cluster = Cluster::start(&["", "", "labels.site = 'a'"]);
    deploy_saying(&cluster[0], "old").ok();
    cluster[0].deploy_as("other", "", "spawn = ['cat']");
    cluster.kill(2);
    kill(cluster[1].pid(), Signal::STOP);
    let deploy = deploy_saying(&cluster[0], "new");
    assert!(deploy.stderr.contains("no answer from n1, n2"), "{deploy:?}");
    cluster[0].cli(&["remove", "other"]).ok();
    let placed = cluster[0].deploy("", &["spawn = ['cat']\non.site = 'a'"]);
    placed.fails_with(&["stage `s1` can run only on nodes that are down: `n2`"]);

    kill(cluster[1].pid(), Signal::CONT);
    eventually("the frozen node catches up", || cluster[1].call("").text() == "new");
    cluster.up(2);
    assert_all_say(&cluster, "new");
    cluster[2].cli(&["describe", "other"]).fails_with(&["no workflow"]);
}

#[test]
fn what_a_controller_had_prepared_when_it_died_is_dropped() {
    let mut cluster = Cluster::start(&["", "", ""]);
    deploy_saying(&cluster[0], "old").ok();
    // Its start waits for a file, which only the second node has.
    let source = "#include <stdlib.h>\n#include <unistd.h>\n#include \"tactus.h\"\n\
        int tactus_init(void) {\n\
            if (chdir(getenv(\"TACTUS_STATE\"))) return 1;\n\
            while (access(\"go\", F_OK)) usleep(1000);\n\
            return 0;\n\
        }\n\
        int tactus_handle(tactus_event *e) { return tactus_forward(e), 0; }\n";
    let source = cluster[0].write("slow.c", source);
    compile(Kind::Dlf, &source, &cluster[0].path("slow.so"), &[]);
    cluster[0].write_workflow("", &["dlf = 'slow.so'"]);
    cluster[1].put_state("go");
    let mut deploy = cluster[0].command(&[TACTUS, "deploy", "."]).spawn().unwrap();
    eventually("the nodes prepare", || {
        (1..3).all(|index| {
            entries(&cluster[index], "run") == 2 && entries(&cluster[index], "artifacts") == 2
        })
    });
    cluster.kill(0);
    assert!(!deploy.wait().unwrap().success());

    cluster[2].put_state("go");
    for node in &cluster.nodes[1..] {
        eventually("it is dropped", || {
            (entries(node, "run"), entries(node, "artifacts")) == (1, 1)
        });
        assert_eq!(node.call("").text(), "old");
    }
    assert!(deploy_saying(&cluster[1], "new").ok().contains("version 2"));
    assert_eq!(blobs(&cluster), 2 + 1);
}

#[test]
fn secrets_reach_every_node_and_nats_can_read_nothing() {
    let cluster = Cluster::start(&["", ""]);
    cluster[0].cli(&["secret", "set", "PIN", "first-value"]).ok();
    cluster[1].write("note", "text-of-a-file");
    cluster[1].deploy_as("other", "", "spawn = ['cat', 'note']");
    deploy_telling_pin(&cluster[1]);
    assert_all_say(&cluster, "first-value");
    cluster[1].cli(&["secret", "set", "PIN", "second-value"]).ok();
    assert_all_say(&cluster, "second-value");

    let mut stored = String::new();
    for stream in ["TACTUS_CONTROL", "TACTUS_FILES"] {
        let ask = |api: &str, request: Value| -> Value {
            let answer = cluster.nats.ask(&format!("STREAM.{api}.{stream}"), &request.to_string());
            serde_json::from_str(&answer).unwrap()
        };
        let info = ask("INFO", json!({ "subjects_filter": ">" }));
        for subject in info["state"]["subjects"].as_object().unwrap().keys() {
            let data = &ask("MSG.GET", json!({ "last_by_subj": subject }))["message"]["data"];
            let bytes = BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap();
            stored += &String::from_utf8_lossy(&bytes);
        }
    }
    assert!(stored.contains(r#""format":1"#));
    for words in ["second-value", "text-of-a-file", "[[stage]]", "invoker"] {
        assert!(!stored.contains(words), "NATS has {words}");
    }

    cluster[0].cli(&["secret", "remove", "PIN"]).fails_with(&["needed by `w`"]);
    cluster[0].cli(&["remove", "w"]).ok();
    cluster[0].cli(&["secret", "remove", "PIN"]).ok();
    assert!(!fs::exists(cluster[1].home("secrets/PIN")).unwrap());
}

#[test]
fn a_singleton_has_one_node_and_stays_on_it() {
    let mut cluster = Cluster::start(&["labels.site = 'a'", "labels.site = 'a'"]);
    let deploy = |cluster: &Cluster, index: usize, on: &str| {
        cluster[index].deploy("singleton = true", &[&format!("{}\n{on}", probe(Kind::Dlf))])
    };
    let hosts = |cluster: &Cluster| {
        let nodes = &cluster[0].describe()["segments"][0]["nodes"];
        nodes.as_object().unwrap().keys().cloned().collect::<Vec<_>>()
    };
    deploy(&cluster, 0, "on.site = 'a'").fails_with(&["must select one node", "`n0`, `n1`"]);
    for index in [1, 0] {
        deploy(&cluster, index, "").ok();
        assert_eq!(hosts(&cluster), ["n1"]);
    }
    cluster.kill(1);
    deploy(&cluster, 0, "").ok();
    assert_eq!(hosts(&cluster), ["n0"]);

    cluster[0].cli(&["nodes", "--forget", "n1"]).ok();
    deploy(&cluster, 0, "on.site = 'a'").ok();
    let rival = cluster.enrol(Node::stopped(), "labels.site = 'a'");
    try_up(&cluster[rival]).fails_with(&["the singleton `w` runs on node `n0`"]);
    cluster.restart(0);
    assert_eq!(hosts(&cluster), ["n0"]);
}

#[test]
fn logs_and_counts_are_those_of_the_whole_cluster() {
    let cluster = Cluster::start(&["", ""]);
    cluster[0].deploy("", &[&shell("cat >&2")]).ok();
    // More than one message of NATS can hold.
    let many = format!("{}\n", "\u{1}".repeat(999)).repeat(400);
    cluster[1].post("", many).bytes();
    cluster[0].post("", "first\n").bytes();
    let logs = || cluster[0].cli(&["logs", "w", "--json"]).ok();
    eventually("all is logged", || logs().lines().count() == 401);
    assert_eq!(logs().matches(r#""node":"n1""#).count(), 400);

    let mut follow = cluster[0].command(&[TACTUS, "logs", "w", "-f"]);
    let mut follow = follow.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(
        lines.by_ref().take(401).filter(|line| line.ends_with(" n0 v1 s1: first")).count(),
        1
    );
    cluster[1].post("", "last\n").bytes();
    let last = lines.next().unwrap();
    follow.kill().unwrap();
    follow.wait().unwrap();
    assert!(last.ends_with(" n1 v1 s1: last"), "{last}");

    let workflow = cluster[0].describe();
    let segment = &workflow["segments"][0];
    let workers = ["n0", "n1"].map(|node| segment["nodes"][node].as_u64().unwrap());
    assert!(workers.iter().all(|&workers| workers > 0));
    assert_eq!(segment["workers"], workers.iter().sum::<u64>());
    assert_eq!(workflow["runs"]["succeeded"], 3);
    assert!(cluster[1].cli(&["describe", "w"]).ok().contains(" workers, on n0 ("));
}
