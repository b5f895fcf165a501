//! Triggers in a cluster.

use std::collections::BTreeSet;

use rustix::process::Signal;
use tactus_testbed::Mosquitto;

use crate::harness::{Cluster, eventually, run, shell};

/// Each line that any node's stage has written, with that node.
fn lines(cluster: &Cluster) -> Vec<(usize, String)> {
    let of = |node| {
        Vec::from_iter(cluster[node].state("seen").lines().map(|line| (node, line.to_owned())))
    };
    (0..cluster.nodes.len()).flat_map(of).collect()
}

fn stage(trigger: &str) -> String {
    shell(r#"echo "$TACTUS_TICK_DUE$(cat)" | tee -a "$TACTUS_STATE/seen" | grep -v bad"#)
        + "[[trigger]]\n"
        + trigger
}

#[test]
fn a_tick_fires_on_one_node_and_moves_when_that_dies() {
    let mut cluster = Cluster::start(&[""; 3]);
    cluster[0].deploy("", &[&stage("kind = 'cron'\nschedule = '* * * * * *'")]).ok();
    eventually("it ticks", || lines(&cluster).len() >= 3);
    let holder = lines(&cluster)[0].0;
    cluster.kill(holder);
    eventually("another takes over", || {
        lines(&cluster).iter().filter(|(node, _)| *node != holder).count() >= 2
    });
    let all = lines(&cluster);
    assert_eq!(BTreeSet::from_iter(all.iter().map(|(_, due)| due)).len(), all.len(), "{all:?}");
}

#[test]
fn one_that_is_pinned_goes_on_without_the_quorum() {
    let mut cluster = Cluster::start(&[""; 2]);
    let ticking = |node| stage(&format!("kind = 'interval'\nevery = '50ms'\non.node = '{node}'"));
    cluster[0]
        .deploy("", &[&ticking("n9")])
        .fails_with(&["selects no node with the role `trigger`"]);
    cluster[0].deploy("", &[&ticking("n1")]).ok();
    cluster.nats.kill(0);
    // For longer than any lease lasts.
    eventually("it goes on", || lines(&cluster).len() > 100);
    assert!(lines(&cluster).iter().all(|&(node, _)| node == 1));
}

#[test]
fn an_mqtt_message_runs_once_and_its_dead_letter_is_the_clusters() {
    let (mut cluster, broker) = (Cluster::start(&[""; 2]), Mosquitto::start(""));
    cluster[0]
        .deploy("", &[&stage(&format!("kind = 'mqtt'\nurl = '{}'\ntopic = 't'", broker.address))])
        .ok();
    cluster[0].until_logged("listening");
    let publish = |text| run(broker.client("mosquitto_pub", "t").args(["-m", text])).ok();
    publish("bad");
    eventually("it is a dead letter", || {
        cluster.nodes.iter().all(|node| node.stored() == [0, 0, 1])
    });
    let holder = lines(&cluster)[0].0;
    assert!(cluster[holder].stop(Signal::TERM).success());
    publish("next");
    eventually("the other takes over", || lines(&cluster).contains(&(1 - holder, "next".into())));
    assert_eq!(lines(&cluster).len(), 2);
    let other = &cluster[1 - holder];
    other.cli(&["runs", "replay", "--failed", "w"]).ok();
    eventually("it runs and fails again", || {
        lines(&cluster).len() == 3 && other.stored() == [0, 0, 1]
    });
    other.cli(&["runs", "discard", "--failed", "w"]).ok();
    assert_eq!(other.stored(), [0, 0, 0]);
}
