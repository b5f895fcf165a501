//! Tests that take all the machine, and so run one at a time and apart from the others.

mod endurance;
#[path = "../harness/mod.rs"]
#[expect(dead_code, unused_imports, reason = "these tests need a part of it")]
mod harness;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use rustix::process::Signal;

use harness::{Kind, Node, eventually, host_allows_realtime, kill, probe, send};

fn machine() -> MutexGuard<'static, ()> {
    static MACHINE: Mutex<()> = Mutex::new(());
    MACHINE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn cores() -> usize {
    thread::available_parallelism().unwrap().get()
}

/// Runs `check` while `threads` repeat `load`.
fn under(threads: usize, load: impl Fn(&AtomicBool) + Sync, check: impl FnOnce() + Send) {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    load(&done);
                }
            });
        }
        let checked = scope.spawn(check).join();
        done.store(true, Relaxed);
        checked.unwrap();
    });
}

/// The timeout is also what would free the machine if the watchdog failed: the test then finds the
/// spinners gone before it could do anything, and fails.
#[test]
fn more_strict_spinners_than_cores_lock_up_neither_the_host_nor_the_api() {
    let _alone = machine();
    for kind in [Kind::Dlf, Kind::Spawn] {
        let spinners = 2 * cores() + 1;
        let node = Node::with(
            &format!("qos = 'strict'\ntimeout = '15s'\nwarm = {spinners}"),
            &[&probe(kind)],
        );
        let neighbour = node.deploy_as("other", "qos = 'strict'", &probe(Kind::Dlf));
        thread::scope(|scope| {
            for _ in 0..spinners {
                scope.spawn(|| node.call("/spin").problem(504, "timeout"));
            }
            let is_running = |pid: &u32| {
                let family = [vec![(*pid, String::new())], harness::descendants(*pid)].concat();
                family.iter().any(|(pid, _)| {
                    std::fs::read_to_string(format!("/proc/{pid}/status"))
                        .is_ok_and(|s| s.contains("State:\tR"))
                })
            };
            eventually("all spin", || {
                node.processes("tactus worker w/").into_iter().filter(is_running).count()
                    >= spinners
            });
            let ordinary = node.deploy_as("third", "", &probe(Kind::Dlf));
            for url in [&ordinary, &neighbour] {
                assert_eq!(send("POST", &format!("{url}/next"), &[], "a").text(), "b");
            }
            assert_eq!(node.describe()["runs"]["failed"], 0);
        });
        assert_eq!(node.post("/next", "a").text(), "b");
    }
}

/// They end by themselves, which would free the machine if nothing else did. The test then fails.
#[test]
fn strict_spinners_that_outlive_the_supervisor_are_ended() {
    let _alone = machine();
    let node = Node::start();
    let spin =
        "bash -c 'while ((SECONDS < 15)); do :; done; touch $TACTUS_STATE/outlived' spinner &";
    let spinners = 2 * cores();
    node.write("spin", format!("#!/bin/sh\n{}wait\n", format!("{spin}\n").repeat(spinners)));
    node.deploy("qos = 'strict'\ntimeout = '1m'", &["spawn = ['./spin']"]).ok();
    thread::scope(|scope| {
        scope.spawn(|| node.call("").problem(502, "supervisor"));
        eventually("all spin", || node.processes("bash -c while").len() == spinners);
        kill(node.processes("tactus supervisor")[0], Signal::KILL);
        eventually("they are gone", || node.processes("bash -c while").is_empty());
    });
    assert!(!node.home("state/w/outlived").exists());
}

#[test]
fn a_strict_function_may_compute_for_a_second_and_keeps_its_class() {
    let _alone = machine();
    let node = Node::with("qos = 'strict'\nconcurrency = 1", &[&probe(Kind::Dlf)]);
    let watchdogs = usize::from(host_allows_realtime());
    eventually("it is watched", || node.processes("tactus watchdog").len() == watchdogs);
    for watchdog in node.processes("tactus watchdog") {
        kill(watchdog, Signal::KILL);
        eventually("there is another", || {
            node.processes("tactus watchdog").iter().any(|&pid| pid != watchdog)
        });
    }
    let stat = format!("/proc/{}/stat", node.workers()[0]);
    let priority =
        || std::fs::read_to_string(&stat).unwrap().split(' ').nth(39).unwrap().to_owned();
    let own = if host_allows_realtime() { "40" } else { "0" };
    for _ in 0..2 {
        assert_eq!(node.call("/burn?1000").text(), "burnt");
        eventually("it has its priority again", || priority() == own);
    }
}

#[test]
fn a_spinner_of_a_lower_class_does_not_hold_up_a_long_strict_run() {
    let _alone = machine();
    let mut node = Node::stopped();
    node.write("node.toml", "[class.low]\npolicy = 'fifo'\npriority = 10");
    node.up(&["taskset", "--cpu-list", "0"], &["--config", "node.toml"]);
    node.deploy("qos = 'strict'", &[&probe(Kind::Dlf)]).ok();
    let low = node.deploy_as("other", "qos = 'low'\ntimeout = '8s'", &probe(Kind::Dlf));
    let spun = || node.cli(&["describe", "other", "--json"]).json()["runs"]["failed"] == 1;
    thread::scope(|scope| {
        scope.spawn(|| send("GET", &format!("{low}/spin"), &[], ()).problem(504, "timeout"));
        assert_eq!(node.call("/burn?1000").text(), "burnt");
        assert!(!spun());
    });
}

/// One core for the node, which pipelined requests never let its strict loop leave.
#[test]
fn a_flood_on_the_strict_port_does_not_lock_up_the_api() {
    let _alone = machine();
    let mut node = Node::stopped();
    node.up(&["taskset", "--cpu-list", "0"], &[]);
    node.deploy("qos = 'strict'", &[&probe(Kind::Dlf)]).ok();
    let flood = |done: &AtomicBool| {
        let mut stream = TcpStream::connect(&node.strict_listen["http://".len()..]).unwrap();
        let requests =
            "GET /invoke/w HTTP/1.1\r\n\r\n".repeat(20_000) + "GET /healthz HTTP/1.0\r\n\r\n";
        let mut replies = stream.try_clone().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| replies.read_to_end(&mut Vec::new()).unwrap());
            stream.write_all(requests.as_bytes()).unwrap();
        });
        // Bounded, so that a locked-up API fails the test instead of hanging it.
        assert!(done.load(Relaxed) || ROUNDS.fetch_add(1, Relaxed) < 200, "the API never answered");
    };
    static ROUNDS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    under(8, flood, || {
        eventually("the flood is on", || {
            node.describe()["runs"]["succeeded"].as_u64().unwrap() > 50_000
        });
        node.deploy_as("other", "", &probe(Kind::Dlf));
    });
}

#[test]
fn a_flood_of_computation_takes_few_workers_and_starves_no_neighbour() {
    let _alone = machine();
    for class in ["best-effort", "strict"] {
        let keys = format!("qos = '{class}'");
        let node = Node::with(&keys, &[&probe(Kind::Dlf)]);
        let neighbour = node.deploy_as("other", &keys, &probe(Kind::Dlf));
        let served = || node.describe()["runs"]["succeeded"].as_u64().unwrap();
        under(
            40 * cores().min(4),
            |_| drop(node.call("/burn?5").bytes()),
            || {
                eventually("the flood is on", || served() > 200);
                let before = served();
                for _ in 0..100 {
                    send("GET", &format!("{neighbour}/burn?5"), &[], ()).bytes();
                }
                // Behind the flood's queue it would have had one turn in forty for each core.
                assert!(served() - before < 100 * 10 * cores() as u64);
                assert!(node.processes("tactus worker w/").len() <= 4 * cores());
            },
        );
    }
}
