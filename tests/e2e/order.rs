//! `Tactus-Key`: one key in order and on one worker, and other keys beside it.

use std::collections::BTreeSet;
use std::thread;

use crate::harness::{Kind, Node, Reply, eventually, probe, send, shell};

fn keyed(node: &Node, key: &str, path: &str, body: &str) -> Reply {
    send("POST", &node.url(path), &[("tactus-key", key)], body)
}

/// Fails the first attempt of each event, and notes each attempt under its key.
fn flaky(mark: &str) -> String {
    let script = format!(
        r#"n=$(cat); cd "$TACTUS_STATE"; until [ -e go ]; do sleep .01; done; printf '%s ' "{mark}$n" >>"$TACTUS_KEY"; ! mkdir "$TACTUS_KEY$n""#
    );
    shell(&script) + "retry.attempts = 2"
}

#[test]
fn a_key_keeps_its_order_through_retries_and_a_deploy_to_another_class() {
    let node = Node::with("queue.order = 'lifo'", &[&flaky("old")]);
    thread::scope(|scope| {
        let node = &node;
        for (n, waiting) in [(1, 0), (2, 1), (3, 2), (4, 1), (5, 2)] {
            if n == 4 {
                node.deploy("qos = 'strict'", &[&flaky("new")]).ok();
            }
            scope.spawn(move || keyed(node, "k", "", &n.to_string()).bytes());
            eventually("the first begins", || {
                node.processes("").len() > node.processes("tactus").len()
            });
            node.until_waiting(waiting);
        }
        node.put_state("go");
    });
    assert_eq!(node.state("k"), "old1 old1 old2 old2 old3 old3 new4 new4 new5 new5 ");
}

#[test]
fn async_runs_keep_the_order_of_each_key_through_a_deploy_and_a_crash() {
    let mut node = Node::with("", &[&flaky("")]);
    for n in 0..30 {
        node.offer("", &[("tactus-key", ["a", "b", "c"][n % 3])], (n / 3).to_string()).run();
        if n == 10 {
            node.crash();
        } else if n == 20 {
            node.deploy("qos = 'strict'", &[&flaky("")]).ok();
        }
    }
    node.put_state("go");
    eventually("all end", || node.stored() == [0, 30, 0]);
    let expected: String = (0..10).map(|n| format!("{n} {n} ")).collect();
    assert_eq!(["a", "b", "c"].map(|key| node.state(key)), [&*expected; 3]);
}

#[test]
fn a_key_stays_on_its_worker_and_holds_up_no_other() {
    let node = Node::with("", &[&probe(Kind::Dlf)]);
    let keys = ["a", "b", "c", "d"];
    let pids = || keys.map(|key| keyed(&node, key, "/pid", "").text());
    let before = pids();
    assert_eq!(BTreeSet::from(before.clone()).len(), 4);
    thread::scope(|scope| {
        let held = scope.spawn(|| keyed(&node, "a", "/hold?go", ""));
        node.until_holding(1);
        for key in ["b", "c", "d"] {
            scope
                .spawn(|| {
                    (2..50).for_each(|calls| {
                        assert_eq!(keyed(&node, key, "/calls", "").text(), calls.to_string());
                    });
                })
                .join()
                .unwrap();
        }
        node.put_state("go");
        held.join().unwrap().bytes();
    });
    keyed(&node, "a", "/crash", "").problem(502, "died");
    let after = pids();
    assert!(after[0] != before[0] && after[1..] == before[1..]);
}

#[test]
fn a_run_that_waits_for_its_worker_uses_none_of_the_concurrency() {
    let node = Node::with("concurrency = 2", &[&probe(Kind::Dlf)]);
    let [a, b, c] = ["a", "b", "c"].map(|key| keyed(&node, key, "/pid", "").text());
    let (beside_c, apart) = if a == c { ("a", "b") } else { ("b", "a") };
    assert_ne!(a, b);
    thread::scope(|scope| {
        scope.spawn(|| keyed(&node, beside_c, "/hold?go", "").bytes());
        node.until_holding(1);
        scope.spawn(|| keyed(&node, "c", "", "").bytes());
        node.until_waiting(1);
        keyed(&node, apart, "", "").bytes();
        node.put_state("go");
    });
}

#[test]
fn more_keys_than_workers_each_keep_to_one() {
    let node = Node::with("", &[&probe(Kind::Dlf)]);
    thread::scope(|scope| {
        for key in 0..24 {
            let node = &node;
            scope.spawn(move || {
                let pids: BTreeSet<_> =
                    (0..30).map(|_| keyed(node, &key.to_string(), "/pid", "").text()).collect();
                assert_eq!(pids.len(), 1);
            });
        }
    });
}

#[test]
fn a_key_that_is_empty_or_too_long_is_refused() {
    let node = Node::with("", &[&probe(Kind::Dlf)]);
    for key in ["", &"k".repeat(257)] {
        keyed(&node, key, "", "").problem(400, "Tactus-Key is given once, as 1 to 256 bytes");
        node.offer("", &[("idempotency-key", key)], "").problem(400, "Idempotency-Key");
    }
    assert_eq!(
        node.cli(&["invoke", "w/get?key", "-d", "", "--key", "capteur é"]).ok(),
        "capteur é"
    );
}
