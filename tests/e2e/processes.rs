//! Spawned programs, and what is left of any process when its run or its node ends.

use std::thread;

use rustix::process::Signal;

use crate::harness::{Kind, Node, compile, descendants, eventually, is_alive, kill, noise, probe};

/// Leaves three `sleep`s: a child, an orphan, and an orphan in a session of its own.
const FORKS: &str = "#!/bin/sh\nsleep 1000 &\n(sleep 1000 &)\n(setsid sleep 1000 &)\n";

fn forking(keys: &str, ending: &str) -> Node {
    let node = Node::start();
    node.write("forks", format!("{FORKS}{ending}\n"));
    node.deploy(keys, &["spawn = ['./forks']"]).ok();
    node
}

fn until_forked(node: &Node) -> Vec<u32> {
    eventually("the function forks", || node.processes("sleep 1000").len() == 3);
    node.processes("sleep 1000")
}

#[test]
fn large_bodies_pass_through_cat() {
    let node = Node::with("", &["spawn = ['cat']", "spawn = ['sh', '-c', 'tee /dev/stderr']"]);
    assert!(node.post("", noise(1 << 20)).bytes() == noise(1 << 20));
}

#[test]
fn a_timeout_ends_every_descendant() {
    let node = forking("timeout = '3s'", "wait");
    thread::scope(|scope| {
        scope.spawn(|| node.call("").problem(504, "timeout"));
        let sleeps = until_forked(&node);
        eventually("they are gone", || !sleeps.iter().any(|&pid| is_alive(pid)));
    });
}

#[test]
fn a_run_that_succeeds_leaves_nothing_running() {
    let node = forking("", "echo done");
    assert_eq!(node.call("").text(), "done\n");
    assert_eq!(descendants(node.workers()[0]), []);
}

#[test]
fn a_script_that_signals_its_group_reaches_only_itself() {
    let node = Node::with("", &["spawn = ['sh', '-c', 'kill 0']"]);
    let worker = node.workers();
    node.call("").problem(502, "the program died of signal 15");
    assert_eq!(node.workers(), worker);
}

#[test]
fn a_library_leaves_no_zombies() {
    let node = Node::start();
    let source = "#include <stdlib.h>\nint tactus_handle(void) { return system(\"true &\"); }";
    compile(Kind::Dlf, &node.write("a.c", source), &node.path("a.so"), &[]);
    node.deploy("", &["dlf = 'a.so'"]).ok();
    let before = descendants(node.pid());
    node.call("").bytes();
    eventually("the orphan is reaped", || descendants(node.pid()) == before);
}

#[test]
fn a_killed_supervisor_leaves_no_orphan() {
    let node = forking("", "wait");
    thread::scope(|scope| {
        scope.spawn(|| node.call("").problem(502, "supervisor"));
        let orphans = [until_forked(&node), node.processes("tactus watchdog")].concat();
        kill(node.processes("tactus supervisor")[0], Signal::KILL);
        eventually("they are gone", || !orphans.iter().any(|&pid| is_alive(pid)));
    });
}

#[test]
fn output_that_a_child_writes_after_the_exit_is_not_lost() {
    let node = Node::with("", &["spawn = ['bash', '-c', 'exec > >(tr a-z A-Z); cat']"]);
    assert!(node.post("", "a".repeat(1 << 20)).text() == "A".repeat(1 << 20));
}

#[test]
fn after_kill_9_all_is_deployed_and_nothing_is_orphaned() {
    let mut node = forking("", "[ \"$TACTUS_PATH\" = /stay ] && wait; cat");
    node.deploy("", &["spawn = ['./forks']", &probe(Kind::Dlf), &probe(Kind::Wasm)]).ok();
    let url = node.url("/stay");
    let caller = thread::spawn(move || ureq::post(url).send("").is_err());
    until_forked(&node);
    let family = descendants(node.pid());
    node.stop(Signal::KILL);
    assert!(caller.join().unwrap());
    eventually("no orphan is left", || !family.iter().any(|&(pid, _)| is_alive(pid)));

    std::fs::remove_dir_all(node.path("")).unwrap();
    node.write("empty", "");
    std::fs::write(node.home("run/half an upload"), "").unwrap();
    let stale = Vec::from_iter(std::fs::read_dir(node.home("run")).unwrap().flatten());
    node.up(&[], &[]);
    eventually("what it left is gone", || !stale.iter().any(|entry| entry.path().exists()));
    assert_eq!(node.post("/next", "a").text(), "c");
    assert_eq!(node.describe()["version"], 2);
}

#[test]
fn sigterm_drains() {
    let mut node = Node::with("", &[&probe(Kind::Dlf)]);
    thread::scope(|scope| {
        let caller = scope.spawn(|| node.call("/hold?go").text());
        node.until_holding(1);
        kill(node.pid(), Signal::TERM);
        let address = &node.listen["http://".len()..];
        eventually("it stops accepting", || std::net::TcpStream::connect(address).is_err());
        node.put_state("go");
        assert_eq!(caller.join().unwrap(), "1");
    });
    assert!(node.wait().success());
    assert_eq!(node.state("hooks"), "init1 stop1 ");
    assert_eq!(std::fs::read_dir(node.home("run")).unwrap().count(), 0);
}
