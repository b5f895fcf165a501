//! Bounds, orders and limits, as callers meet them.

use std::thread;

use crate::harness::{Kind, Node, Reply, eventually, noise, probe, send};

/// Holds the one worker, makes each call in turn, and then lets them all go. A call has its
/// deadline, and the length of the queue after it. Returns the calls that ran, in order.
fn queue_up(keys: &str, calls: &[(&str, usize)], body: &[u8]) -> (String, Vec<Reply>) {
    let node = Node::with(&format!("concurrency = 1\n{keys}"), &[&probe(Kind::Dlf)]);
    let replies = thread::scope(|scope| {
        scope.spawn(|| node.call("/hold?go").text());
        node.until_holding(1);
        let callers: Vec<_> = (calls.iter().zip(1..))
            .map(|(&(deadline, waiting), n)| {
                let url = node.url(&format!("/state?{n}"));
                let caller =
                    scope.spawn(move || send("POST", &url, &[("Tactus-Deadline", deadline)], body));
                eventually("it is queued or refused", || {
                    let runs = &node.describe()["runs"];
                    runs["waiting"] == waiting && runs["refused"] == n - waiting
                });
                caller
            })
            .collect();
        node.put_state("go");
        callers.into_iter().map(|caller| caller.join().unwrap()).collect()
    });
    (node.state("notes"), replies)
}

#[test]
fn events_go_in_the_order_that_the_workflow_asks_for() {
    let calls = [("20s", 1), ("1s", 2), ("10s", 3)];
    for (order, expected) in [("fifo", "123"), ("lifo", "321"), ("deadline", "231")] {
        assert_eq!(queue_up(&format!("queue.order = '{order}'"), &calls, b"").0, expected);
    }
}

#[test]
fn a_queue_that_is_full_of_events_or_bytes_rejects_or_drops() {
    let calls = [("1h", 1), ("1h", 2), ("1h", 2)];
    for (bound, size) in [("depth = 2", 0), ("bytes = '2.5MB'", 1_000_000)] {
        for (full, ran, refused, why) in
            [("reject", "12", 2, "full"), ("drop-oldest", "23", 0, "newer")]
        {
            let keys = format!("queue = {{ {bound}, full = '{full}' }}");
            let (notes, mut replies) = queue_up(&keys, &calls, &noise(size));
            assert_eq!(notes, ran);
            let refusal = replies.remove(refused);
            assert_eq!(refusal.header("retry-after"), ["1"]);
            refusal.problem(429, why);
        }
    }
}

#[test]
fn a_run_with_too_little_time_left_is_refused_and_never_started() {
    let script = "spawn = ['sh', '-c', 'echo -n x >> \"$TACTUS_STATE/notes\"; sleep 1']";
    let node = Node::with("concurrency = 1\ntimeout = '2900ms'", &[script]);
    node.call("").bytes();
    let statuses = thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(|| node.call("").status)).map(|call| call.join().unwrap())
    });
    let served = statuses.iter().filter(|&&status| status == 200).count();
    assert!(
        statuses.iter().all(|status| [200, 429].contains(status)) && served < 6,
        "{statuses:?}"
    );
    assert_eq!(node.state("notes").len(), 1 + served);
}

#[test]
fn a_workflow_and_its_class_each_have_a_rate() {
    let node = Node::configured("[class.best-effort]\nrate = '4/h'");
    node.deploy("rate = '2/h'", &[&probe(Kind::Dlf)]).ok();
    assert_eq!([node.call("").status, node.call("").status], [200; 2]);
    let refusal = node.call("");
    assert!((1700..=1800).contains(&refusal.header("retry-after")[0].parse::<u32>().unwrap()));
    refusal.problem(429, "the workflow is over its rate of 2/1h");

    let other = node.deploy_as("other", "", &probe(Kind::Dlf));
    assert_eq!([(); 2].map(|()| send("GET", &other, &[], ()).status), [200; 2]);
    send("GET", &other, &[], ()).problem(429, "the class is over its rate");
}

#[test]
fn workflows_take_turns_under_the_concurrency_of_their_class() {
    let node = Node::configured("[class.best-effort]\nconcurrency = 1");
    node.deploy("warm = 2", &[&probe(Kind::Dlf), "spawn = ['date', '+%s%N']"]).ok();
    let neighbour = node.deploy_as("other", "", "spawn = ['date', '+%s%N']");
    thread::scope(|scope| {
        scope.spawn(|| node.call("/hold?go").text());
        node.until_holding(1);
        let flood = [(); 5].map(|()| scope.spawn(|| node.call("/state?f").text()));
        node.until_waiting(5);
        let neighbour = scope.spawn(|| send("GET", &neighbour, &[], ()).text());
        eventually("it waits too", || {
            node.cli(&["describe", "other", "--json"]).json()["runs"]["waiting"] == 1
        });
        assert_eq!(node.state("notes"), "");
        node.put_state("go");
        let (times, its_time) = (flood.map(|run| run.join().unwrap()), neighbour.join().unwrap());
        assert_eq!(times.iter().filter(|&time| *time < its_time).count(), 1);
    });
}

#[test]
fn events_bytes_and_cpu_time_are_accounted() {
    for kind in [Kind::Dlf, Kind::Spawn] {
        let node = Node::with("", &[&(probe(kind) + "\ntimeout = '3s'")]);
        node.post("/burn?200", noise(1000)).bytes();
        let runs = &node.describe()["runs"];
        assert_eq!([&runs["succeeded"], &runs["bytes_in"], &runs["bytes_out"]], [1, 1000, 5]);
        let cpu = |runs: &serde_json::Value| runs["cpu_us"].as_u64().unwrap();
        assert!((200_000..300_000).contains(&cpu(runs)), "{runs}");
        node.call("/spin").problem(504, "timeout");
        eventually("the killed run is charged", || {
            cpu(&node.describe()["runs"]) > cpu(runs) + 50_000
        });
    }
}
