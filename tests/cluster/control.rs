//! What the nodes of a cluster agree on: workflows, secrets, and who is in it.

mod deploys;
mod members;
mod outages;

use std::fs;

use serde_json::Value;

use crate::harness::{Cluster, Node, Ran, shell};

/// Deploys `w` from this node, as one stage that answers with `word` from a file of its own.
fn deploy_saying(node: &Node, word: &str) -> Ran {
    node.write("word", word);
    node.deploy("", &["spawn = ['cat', 'word']"])
}

/// Deploys `w` as one stage that answers with the secret `PIN`.
fn deploy_telling_pin(node: &Node) {
    node.deploy("", &[&(shell("printf %s \"$PIN\"") + "secrets = ['PIN']")]).ok();
}

#[track_caller]
fn assert_all_say(cluster: &Cluster, word: &str) {
    cluster.nodes.iter().for_each(|node| assert_eq!(node.call("").text(), word));
}

/// The state of each node, as one of them gives it.
fn states(cluster: &Cluster, index: usize) -> Vec<String> {
    cluster.members(index).iter().map(|node| node["state"].as_str().unwrap().into()).collect()
}

/// How many entries a folder of the node's state has.
fn entries(node: &Node, folder: &str) -> usize {
    fs::read_dir(node.home(folder)).unwrap().count()
}

/// How many files and manifests NATS has.
fn blobs(cluster: &Cluster) -> usize {
    let info = cluster.nats.ask("STREAM.INFO.TACTUS_FILES", r#"{"subjects_filter":">"}"#);
    let info: Value = serde_json::from_str(&info).unwrap();
    info["state"]["subjects"].as_object().map_or(0, |subjects| subjects.len())
}

/// `tactus up`, for a node that is not going to start.
fn try_up(node: &Node) -> Ran {
    let ports = ["--listen", "--strict-listen", "--control"].map(|flag| [flag, "127.0.0.1:0"]);
    node.cli(&[&["up", "--config", "node.toml"], ports.as_flattened()].concat())
}
