//! Async runs: results, dead letters, crashes and full disks.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::{fs, thread};

use rustix::process::Signal;

use crate::harness::{Kind, Node, Reply, eventually, kill, noise, probe, run, send, shell};

fn get(node: &Node, path: &str) -> Reply {
    send("GET", &format!("{}{path}", node.listen), &[], ())
}

#[test]
fn a_run_goes_from_queued_to_its_output() {
    let node = Node::with("concurrency = 1\nqos = 'strict'", &[&probe(Kind::Dlf)]);
    let accepted =
        send("POST", &node.url("/hold?go"), &[("prefer", "wait=10, Respond-Async; a")], "");
    let location = accepted.header("location")[0].to_owned();
    let (first, body) = (accepted.run(), noise(3 << 20));
    assert_eq!(location, format!("/runs/{first}"));
    let [large, cookies, own_id] = [("", &*body), ("/cookies", b""), ("/get?run", b"")]
        .map(|(path, body)| node.store(path, body));
    node.until_holding(1);
    assert_eq!(
        [&first, &large].map(|run| node.record(run)["status"].clone()),
        ["running", "queued"]
    );
    get(&node, &format!("{location}/output")).problem(409, "has not ended");

    node.put_state("go");
    assert!(node.output(&large).bytes() == body);
    assert_eq!(node.output(&own_id).text(), own_id);
    let cookies = node.output(&cookies);
    assert_eq!((cookies.status, cookies.header("set-cookie")), (201, vec!["a=1", "b=2"]));
    assert_eq!(node.record(&first)["status"], "succeeded");
    for unknown in ["/runs/", "/runs/x", &format!("/runs/{}", "0".repeat(32))] {
        get(&node, unknown).problem(404, "no stored run");
    }
    node.until_arena_is_empty();
}

#[test]
fn an_idempotency_key_returns_the_first_run_even_after_a_crash() {
    let mut node = Node::with("", &[&probe(Kind::Dlf)]);
    let offer =
        |node: &Node, body: &str| node.offer("", &[("idempotency-key", "order 7")], body).run();
    let runs: BTreeSet<_> = thread::scope(|scope| {
        let all = [(); 8].map(|()| scope.spawn(|| offer(&node, "first")));
        all.map(|one| one.join().unwrap()).into()
    });
    node.crash();
    let again = offer(&node, "second");
    assert_eq!((runs, node.output(&again).text()), ([again].into(), "first".into()));
    assert_eq!(node.stored(), [0, 1, 0]);
}

#[test]
fn a_dead_letter_is_listed_shown_and_replayed() {
    let node = Node::with("", &[&(shell("exit 4") + "retry.attempts = 2")]);
    let [first, second] = ["one", "two"]
        .map(|body| node.cli(&["invoke", "w", "--async", "-d", body]).ok().trim().to_owned());
    assert_eq!(node.output(&first).problem(502, "status 4, in the last of 2")["run"], first);
    node.output(&second).problem(502, "status 4");
    let listed = node.cli(&["runs", "list", "w", "--status", "failed"]).ok();
    assert!(listed.contains(&first) && listed.ends_with("0 succeeded, 2 failed\n"), "{listed}");
    assert!(node.cli(&["runs", "show", &first]).ok().contains("stage `s1`: the program exited"));
    assert_eq!(node.cli(&["runs", "input", &first]).ok(), "one");
    node.cli(&["runs", "output", &first]).fails_with(&["status 4"]);

    node.deploy("", &[&shell("cat")]).ok();
    assert_eq!(node.cli(&["runs", "replay", "--failed", "w"]).ok(), "replayed 2 runs\n");
    assert_eq!([&first, &second].map(|run| node.output(run).text()), ["one", "two"]);
    assert_eq!(node.cli(&["runs", "output", &first]).ok(), "one");
    assert_eq!(node.record(&first)["version"], 2);
    node.cli(&["runs", "replay", &first]).fails_with(&["it has not failed"]);
    node.cli(&["runs", "discard", &first]).ok();
    node.cli(&["runs", "show", &first]).fails_with(&["no stored run"]);
    node.cli(&["runs", "other"]).fails_with(&["no workflow is named `other`"]);
}

#[test]
fn after_a_crash_a_run_that_had_begun_runs_again_unless_it_is_at_most_once() {
    for (delivery, calls) in [("at-least-once", 5), ("at-most-once", 4)] {
        let keys = format!("delivery = '{delivery}'\nsingleton = true");
        let mut node = Node::with(&keys, &[&probe(Kind::Dlf)]);
        let runs = [(); 4].map(|()| node.store("/hold?go", ""));
        node.until_holding(1);
        node.stop(Signal::KILL);
        node.put_state("go");
        node.up(&[], &[]);
        runs[1..].iter().for_each(|run| assert_eq!(node.output(run).text(), "1"));
        if delivery == "at-most-once" {
            node.output(&runs[0]).problem(503, "`at-most-once` forbids another try");
            node.cli(&["runs", "replay", &runs[0]]).fails_with(&["accepted `at-most-once`"]);
        } else {
            assert_eq!(node.output(&runs[0]).text(), "1");
        }
        assert_eq!(node.state("holding").len(), calls);
    }
}

#[test]
fn a_drain_ends_the_run_that_has_begun_and_leaves_the_others_queued() {
    let mut node = Node::with("delivery = 'at-most-once'\nconcurrency = 1", &[&probe(Kind::Dlf)]);
    let runs = ["/hold?go", "/hold?later", "/version"].map(|path| node.store(path, ""));
    node.until_holding(1);
    kill(node.pid(), Signal::TERM);
    eventually("the port closes", || TcpStream::connect(&node.listen["http://".len()..]).is_err());
    node.put_state("go");
    assert!(node.wait().success());
    node.put_state("later");
    node.up(&[], &[]);
    assert_eq!(runs.map(|run| node.output(&run).text()), ["1"; 3]);
    assert_eq!(node.state("holding").len(), 2);
}

#[test]
fn a_long_wait_is_no_timeout_but_max_age_discards() {
    let node =
        Node::with("timeout = '2s'\nconcurrency = 1\nqueue.depth = 1", &[&shell("sleep .3")]);
    let runs = [(); 10].map(|()| node.store("", ""));
    runs.iter().for_each(|run| assert_eq!(node.output(run).text(), ""));

    node.deploy("max_age = '2s'\nconcurrency = 1", &[&probe(Kind::Dlf)]).ok();
    let [held, stale] = ["/hold?go", "/state?ran"].map(|path| node.store(path, ""));
    node.until_holding(1);
    node.call("/state?ran").problem(504, "`max_age` of 2s");
    node.output(&stale).problem(504, "`max_age` of 2s");
    node.cli(&["runs", "replay", &stale]).fails_with(&["older than the workflow's `max_age`"]);
    node.put_state("go");
    assert_eq!((node.output(&held).text(), node.state("notes")), ("1".into(), String::new()));
}

#[test]
fn runs_stay_queued_while_no_worker_can_start() {
    let mut node = Node::with("", &[&probe(Kind::Dlf)]);
    node.put_state("refuse");
    node.crash();
    let run = node.store("", "kept");
    node.until_logged("the device is missing");
    node.call("").problem(503, "tactus_init");
    fs::remove_file(node.home("state/w/refuse")).unwrap();
    assert_eq!(node.output(&run).text(), "kept");
}

#[test]
fn removing_a_workflow_makes_dead_letters_of_its_queue() {
    let node = Node::with("rate = '1/h'", &[&shell("cat")]);
    let runs = ["a", "b", "c"].map(|body| node.store("", body));
    node.output(&runs[0]).bytes();
    node.cli(&["remove", "w"]).ok();
    assert_eq!(node.stored(), [0, 1, 2]);
    node.output(&runs[1]).problem(404, "was removed");
    node.cli(&["runs", "replay", &runs[2]]).fails_with(&["until `w` is deployed again"]);
    node.deploy("", &[&(shell("cat") + "next = 'drop'")]).ok();
    node.cli(&["runs", "replay", &runs[2]]).ok();
    assert_eq!(node.output(&runs[2]).status, 204);
}

#[test]
fn so_it_does_of_an_event_that_was_still_coming_in() {
    let node = Node::with("", &[&shell("cat")]);
    let mut stream = TcpStream::connect(&node.listen["http://".len()..]).unwrap();
    write!(stream, "POST /invoke/w HTTP/1.1\r\nhost: a\r\nprefer: respond-async\r\nexpect: 100-continue\r\ncontent-length: 1\r\n\r\n").unwrap();
    stream.read_exact(&mut [0; 12]).unwrap();
    node.cli(&["remove", "w"]).ok();
    stream.write_all(b"a").unwrap();
    eventually("it is a dead letter", || node.stored() == [0, 0, 1]);
}

#[test]
fn a_deploy_fails_no_at_most_once_run_that_a_worker_had_but_gave_back() {
    let keys = "delivery = 'at-most-once'\nsingleton = true";
    let node = Node::with(keys, &[&probe(Kind::Dlf)]);
    // Quick runs are handed over in batches, which a slow one among them has recalled.
    let paths = [vec!["/hold?first"], vec![""; 100], vec!["/hold?second"], vec![""; 40]].concat();
    paths.iter().for_each(|path| drop(node.store(path, "")));
    node.put_state("first");
    node.until_holding(2);
    eventually("only the slow one runs", || {
        node.cli(&["runs", "--status", "running", "--json"]).json()["runs"]
            .as_array()
            .unwrap()
            .len()
            == 1
    });
    thread::scope(|scope| {
        scope.spawn(|| node.deploy(keys, &[&probe(Kind::Dlf)]).ok());
        eventually("the new version waits", || node.arenas().len() == 2);
        node.put_state("second");
    });
    eventually("all end", || node.stored()[0] == 0);
    assert_eq!(node.stored(), [0, 142, 0]);
}

#[test]
fn a_run_that_has_begun_is_caught_when_its_next_worker_cannot_start() {
    let broken = probe(Kind::Dlf) + "\nisolate = true\ncatch = 's3'";
    let mut node = Node::with(
        "",
        &[&(shell("cat") + "next = 's2'"), &broken, &shell("printf $TACTUS_ERROR_KIND")],
    );
    node.put_state("refuse");
    node.crash();
    assert_eq!(node.output(&node.store("", "")).text(), "unavailable");
}

#[test]
fn results_expire_with_their_idempotency_keys() {
    let node = Node::with("keep.succeeded = '1s'", &[&probe(Kind::Dlf)]);
    let offer = || node.offer("", &[("idempotency-key", "k")], "").run();
    let (first, failed) = (offer(), node.store("/fail", ""));
    eventually("the result is swept", || node.stored() == [0, 0, 1]);
    get(&node, &format!("/runs/{first}")).problem(404, "expire");
    node.output(&failed).problem(502, "as asked");
    assert_ne!(offer(), first);
}

/// Offers runs until one is refused, and returns those that were not.
fn until_refused(node: &Node, body: &[u8], words: &str) -> Vec<String> {
    let offers = std::iter::repeat_with(|| node.offer("", &[], body)).take(1000);
    let accepted = offers.map_while(|reply| match reply.status {
        202 => Some(reply.run()),
        _ => reply.problem(507, words).is_null().then(String::new),
    });
    let runs: Vec<_> = accepted.collect();
    assert!((1..1000).contains(&runs.len()), "{} were accepted", runs.len());
    runs
}

#[test]
fn a_full_disk_refuses_new_runs_until_old_ones_are_gone() {
    let mut node = Node::stopped();
    fs::create_dir_all(node.home("runs")).unwrap();
    let small_disk = r#"mount -t tmpfs -o size=32m tmpfs "$TACTUS_HOME/runs" && exec "$@""#;
    let as_user: &[_] =
        if rustix::process::geteuid().is_root() { &[] } else { &["--map-root-user"] };
    node.up(&[&["unshare", "--mount"], as_user, &["sh", "-c", small_disk, "sh"]].concat(), &[]);
    node.deploy("", &[&probe(Kind::Dlf)]).ok();
    let body = noise(500_000);
    let runs = until_refused(&node, &body, "disk is too full");
    runs.iter().for_each(|run| assert!(node.output(run).bytes() == body));
    assert!(node.post("", &body).bytes() == body);
    node.cli(&[vec!["runs", "discard"], runs.iter().map(String::as_str).collect()].concat()).ok();
    eventually("there is room again", || node.offer("", &[], &body).status == 202);
}

#[test]
fn a_write_that_fails_is_never_a_202_and_loses_nothing() {
    let mut node = Node::with("concurrency = 1", &[&probe(Kind::Dlf)]);
    let limit = |node: &Node, size: &str| {
        run(Command::new("prlimit")
            .args([format!("--pid={}", node.pid()), format!("--fsize={size}:")]))
        .ok()
    };
    let (held, body) = (node.store("/hold?go", ""), noise(200_000));
    node.until_holding(1);
    limit(&node, "6000000");
    let runs = until_refused(&node, &body, "File too large");
    // Their results cannot be written either, for now.
    limit(&node, "4096");
    node.put_state("go");
    eventually("the run ends", || node.describe()["runs"]["succeeded"] != 0);
    limit(&node, "unlimited");
    assert_eq!(node.output(&held).text(), "1");
    node.crash();
    runs.iter().for_each(|run| assert!(node.output(run).bytes() == body));
    assert_eq!(node.stored(), [0, runs.len() as u64 + 1, 0]);
}
