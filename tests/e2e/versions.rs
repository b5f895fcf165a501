//! Rollbacks, canaries, and the files of versions that are gone.

use std::collections::BTreeSet;
use std::fs;

use crate::harness::{Kind, Node, Ran, eventually, probe, send};

/// Deploys a version that answers `word`, from a file of its own.
fn deploy(node: &Node, word: &str, keys: &str, flags: &[&str]) -> Ran {
    node.write("word", word);
    node.write_workflow(keys, &["spawn = ['cat', 'word']"]);
    node.cli(&[&["deploy", "."], flags].concat())
}

fn count(node: &Node, folder: &str) -> usize {
    fs::read_dir(node.home(folder)).unwrap().count()
}

#[test]
fn a_rollback_goes_to_the_version_that_served_before() {
    let mut node = Node::start();
    for word in ["one", "two", "bad"] {
        deploy(&node, word, "singleton = true", &[]).ok();
    }
    assert!(node.cli(&["rollback", "w"]).ok().starts_with("w version 2 serves"));
    assert_eq!(node.call("").text(), "two");
    assert_eq!(deploy(&node, "four", "", &["--json"]).json()["version"], 4);
    node.crash();
    for word in ["two", "one"] {
        node.cli(&["rollback", "w"]).ok();
        assert_eq!(node.call("").text(), word);
    }
    node.cli(&["rollback", "w"]).fails_with(&["no version before 1"]);
    node.cli(&["rollback", "other"]).fails_with(&["no workflow is named"]);
}

#[test]
fn a_rollback_that_cannot_start_changes_nothing() {
    let node = Node::start();
    deploy(&node, "one", "", &[]).ok();
    node.deploy("", &[&probe(Kind::Dlf)]).ok();
    deploy(&node, "three", "", &[]).ok();
    node.put_state("refuse");
    node.cli(&["rollback", "w"]).fails_with(&["version 2 cannot start", "the device is missing"]);
    node.cli(&["rollback", "w", "--to", "7"]).fails_with(&["no version 7"]);
    assert_eq!(node.call("").text(), "three");
    node.cli(&["rollback", "w", "--to", "1"]).ok();
    assert_eq!(node.call("").text(), "one");
}

#[test]
fn a_canary_that_cannot_start_holds_up_no_async_run_of_the_other_and_is_not_promoted() {
    let mut node = Node::start();
    deploy(&node, "old", "", &[]).ok();
    node.write_workflow("", &[&probe(Kind::Dlf)]);
    node.cli(&["deploy", ".", "--canary", "50"]).ok();
    node.put_state("refuse");
    node.crash();
    (0..20).for_each(|_| drop(node.store("", "")));
    eventually("all but the canary's two end", || node.stored() == [2, 18, 0]);
    eventually("it is found wanting", || node.describe()["canary"]["unavailable"].is_string());
    node.cli(&["promote", "w"]).fails_with(&["the canary cannot serve"]);
    node.cli(&["rollback", "w"]).ok();
    eventually("those end too", || node.stored() == [0, 20, 0]);
}

#[test]
fn a_canary_gets_its_share_until_it_is_promoted_or_dropped() {
    let mut node = Node::start();
    let share = |node: &Node, word: &str| (0..50).filter(|_| node.call("").text() == word).count();
    deploy(&node, "old", "", &["--canary", "10"]).fails_with(&["needs a version that serves"]);
    deploy(&node, "old", "", &[]).ok();
    node.cli(&["promote", "w"]).fails_with(&["has no canary"]);
    deploy(&node, "bad", "qos = 'strict'", &["--canary", "10"]).fails_with(&["class"]);
    deploy(&node, "bad", "singleton = true", &["--canary", "10"]).fails_with(&["singleton"]);
    assert_eq!(deploy(&node, "bad", "", &["--canary", "100"]).code, Some(2));

    assert!(deploy(&node, "bad", "", &["--canary", "50%"]).ok().contains("version 2 gets 50%"));
    assert_eq!(share(&node, "bad"), 25);
    node.cli(&["rollback", "w"]).ok();
    assert_eq!(share(&node, "old"), 50);

    deploy(&node, "new", "", &["--canary", "10"]).ok();
    node.crash();
    assert_eq!(share(&node, "new"), 5);
    let canary = &node.describe()["canary"];
    assert_eq!([&canary["percent"], &canary["version"], &canary["runs"]["succeeded"]], [10, 3, 5]);
    let listed = node.cli(&["list"]).ok();
    assert!(listed.split_whitespace().any(|cell| cell == "50"), "{listed}");
    let stored: Vec<_> = (0..20).map(|_| node.store("", "")).collect();
    assert_eq!(stored.iter().filter(|run| node.output(run).text() == "new").count(), 2);
    let by_key =
        |key: usize| send("POST", &node.url(""), &[("tactus-key", &key.to_string())], "").text();
    let words: Vec<_> = (0..60).map(by_key).collect();
    assert_eq!(
        (words.iter().collect::<BTreeSet<_>>().len(), &words),
        (2, &(0..60).map(by_key).collect())
    );

    node.cli(&["promote", "w"]).ok();
    assert_eq!(share(&node, "new"), 50);
    node.cli(&["rollback", "w"]).ok();
    assert_eq!(node.call("").text(), "old");
}

#[test]
fn files_that_no_kept_version_needs_are_deleted() {
    let mut node = Node::with("", &[&probe(Kind::Wasm)]);
    node.deploy_as("other", "", &probe(Kind::Dlf));
    for n in 1..=10 {
        deploy(&node, &n.to_string(), "", &[]).ok();
    }
    assert_eq!((count(&node, "artifacts"), count(&node, "cache/w")), (12, 1));
    node.deploy("", &[&probe(Kind::Dlf)]).ok();
    assert_eq!((count(&node, "artifacts"), count(&node, "cache/w")), (11, 0));
    // Those of a deploy that failed wait for another try, but not past a restart.
    node.write("broken.so", "no library");
    node.deploy("", &["dlf = 'broken.so'"]).fails_with(&["broken.so"]);
    node.cli(&["remove", "w"]).ok();
    assert_eq!(count(&node, "artifacts"), 2);
    node.crash();
    assert_eq!(count(&node, "artifacts"), 1);
    assert_eq!(node.cli(&["invoke", "other", "-d", "still"]).ok(), "still");
}
