//! NATS goes away, loses its quorum, or loses or spoils its data.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use super::{assert_all_say, deploy_saying, deploy_telling_pin, states, try_up};
use crate::harness::{Cluster, Node, eventually, send};

#[test]
fn without_nats_nodes_serve_and_restart_but_take_no_change() {
    let mut cluster = Cluster::start(&["", ""]);
    cluster[0].cli(&["secret", "set", "PIN", "1234"]).ok();
    deploy_telling_pin(&cluster[0]);
    cluster.nats.kill(0);
    cluster.restart(1);
    assert_all_say(&cluster, "1234");
    deploy_saying(&cluster[0], "new").fails_with(&["NATS cannot be reached"]);
    assert_eq!(states(&cluster, 1), ["unknown", "up"]);
    assert_eq!(cluster[1].describe()["unreached"][0], "n0");

    cluster.nats.restart(0);
    eventually("the nodes find each other", || {
        (0..2).all(|it| states(&cluster, it) == ["up", "up"])
    });
    assert!(deploy_saying(&cluster[0], "new").ok().contains("version 2"));
    assert_all_say(&cluster, "new");
}

#[test]
fn changes_outlast_one_server_of_three_and_are_refused_without_two() {
    let mut cluster = Cluster::with_servers(3, &["", ""]);
    deploy_saying(&cluster[0], "old").ok();
    let leader = cluster.nats.leader("TACTUS_CONTROL");
    cluster.nats.kill(leader);
    eventually("a deploy gets through", || deploy_saying(&cluster[1], "new").code == Some(0));
    eventually("it reaches the other node", || cluster[0].call("").text() == "new");

    cluster.nats.kill((leader + 1) % 3);
    let token = format!("Bearer {}", std::fs::read_to_string(cluster[0].home("token")).unwrap());
    let url = format!("{}/v1/workflows/w", cluster[0].control);
    send("DELETE", &url, &[("authorization", token.trim())], ()).problem(503, "NATS");
    assert_all_say(&cluster, "new");
}

#[test]
fn nodes_fill_a_wiped_nats_with_the_newest_that_any_of_them_has() {
    let mut cluster = Cluster::start(&["", ""]);
    cluster[0].cli(&["secret", "set", "PIN", "old"]).ok();
    cluster[0].deploy_as("removed", "", "spawn = ['cat']");
    deploy_saying(&cluster[0], "first").ok();
    cluster.kill(1);
    cluster[0].cli(&["secret", "set", "PIN", "new"]).ok();
    cluster[0].cli(&["remove", "removed"]).ok();
    deploy_telling_pin(&cluster[0]);
    cluster.kill(0);
    let wipe = |cluster: &Cluster| {
        for stream in ["TACTUS_FILES", "TACTUS_CONTROL"] {
            cluster.nats.ask(&format!("STREAM.DELETE.{stream}"), "");
        }
    };
    wipe(&cluster);

    // The node that is behind comes back first.
    cluster.up(1);
    assert_eq!(cluster[1].call("").text(), "first");
    cluster.nats.ask(
        "STREAM.MSG.GET.TACTUS_CONTROL",
        r#"{"last_by_subj":"tactus.control.ledger.workflow.removed"}"#,
    );
    cluster.up(0);
    assert_eq!(cluster[0].call("").text(), "new");
    let is_current = |cluster: &Cluster, index: usize| {
        cluster[index].call("").body == b"new"
            && cluster[index].cli(&["describe", "removed"]).code == Some(1)
    };
    eventually("the newer copy wins", || is_current(&cluster, 1));

    // And once more, under nodes that run.
    wipe(&cluster);
    cluster.add("");
    eventually("a new node gets it all", || is_current(&cluster, 2));
    cluster[2].cli(&["rollback", "w"]).ok();
    eventually("all roll back", || cluster.nodes.iter().all(|node| node.call("").body == b"first"));
}

#[test]
fn a_record_that_is_not_sealed_is_mended_and_a_newer_format_is_left_alone() {
    let mut cluster = Cluster::start(&[""]);
    deploy_saying(&cluster[0], "kept").ok();
    let overwrite = |cluster: &Cluster, key: &str, text: &str| {
        let mut socket = TcpStream::connect(&cluster.nats.urls()[0]["nats://".len()..]).unwrap();
        let publish = format!("PUB tactus.control.ledger.{key} stored {}", text.len());
        write!(socket, "CONNECT {{}}\r\nSUB stored 1\r\n{publish}\r\n{text}\r\n").unwrap();
        assert!(BufReader::new(socket).lines().any(|line| line.unwrap().contains("\"seq\"")));
    };
    overwrite(&cluster, "workflow.w", r#"{"mark":{"revision":9,"stamp":0},"content":null}"#);
    cluster.add("");
    eventually("the record is mended", || cluster[1].call("").body == b"kept");

    overwrite(&cluster, "header", r#"{"format":2}"#);
    let late = cluster.enrol(Node::stopped(), "");
    try_up(&cluster[late]).fails_with(&["format 2, from a newer Tactus"]);
    deploy_saying(&cluster[0], "new").fails_with(&["format 2, from a newer Tactus"]);
    assert_eq!(cluster[0].call("").text(), "kept");
}
