//! Pools grow and shrink, and one bad run does not take others with it.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use rustix::process::Signal;

use crate::harness::{Kind, Node, eventually, is_alive, kill, noise, probe};

#[test]
fn a_pool_grows_while_events_wait_and_shrinks_to_warm() {
    let node = Node::with("warm = 2\nidle = '100ms'", &[&probe(Kind::Dlf)]);
    assert_eq!(node.workers().len(), 2);
    thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| node.call("/hold?go").text());
        }
        node.until_holding(12);
        node.put_state("go");
    });
    eventually("the pool shrinks", || node.describe()["segments"][0]["workers"] == 2);
    let hooks = node.state("hooks");
    assert_eq!(hooks.matches("init").count(), hooks.matches("stop").count() + 2);
}

#[test]
fn an_empty_pool_starts_a_worker_for_the_next_event() {
    let node = Node::with("warm = 0\nidle = '1ms'", &[&probe(Kind::Wasm)]);
    for _ in 0..20 {
        assert_eq!(node.post("/next", "a").text(), "b");
        eventually("the worker stops", || node.workers().is_empty());
    }
}

#[test]
fn events_wait_their_turn_at_the_limit() {
    let node = Node::with("concurrency = 1", &[&probe(Kind::Dlf)]);
    thread::scope(|scope| {
        scope.spawn(|| node.call("/hold?go").text());
        node.until_holding(1);
        let waiting = scope.spawn(|| node.call("/state?waited").text());
        let mut leaver = TcpStream::connect(&node.listen["http://".len()..]).unwrap();
        write!(leaver, "GET /invoke/w/state?left HTTP/1.1\r\n\r\n").unwrap();
        leaver.shutdown(std::net::Shutdown::Write).unwrap();
        std::io::copy(&mut leaver, &mut std::io::sink()).unwrap();
        assert_eq!((node.workers().len(), &*node.state("notes")), (1, ""));
        node.put_state("go");
        assert_eq!(waiting.join().unwrap(), "waited");
    });
    assert_eq!(node.call("/state?.").text(), "waited.");
}

/// Tiny jobs are dealt in batches, so the bad ones have good ones queued behind them.
#[test]
fn crashes_and_hangs_under_load_cost_only_their_own_runs() {
    let node = Node::with("timeout = '3s'", &[&probe(Kind::Dlf)]);
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    assert_eq!(node.post("/next", "a").text(), "b");
                }
            });
        }
        let hang = scope.spawn(|| node.call("/hold?never"));
        let crashes: Vec<_> = (0..100).map(|_| node.call("/crash").status).collect();
        let hang = hang.join();
        done.store(true, Relaxed);
        assert_eq!(crashes, [502; 100]);
        hang.unwrap().problem(504, "timeout");
    });
    assert_eq!(node.describe()["runs"]["failed"], 101);
}

#[test]
fn killed_workers_and_a_killed_supervisor_are_replaced() {
    let node = Node::with("warm = 1", &[&probe(Kind::Dlf)]);
    for victim in ["tactus worker", "tactus supervisor", "tactus worker"] {
        let worker = node.workers()[0];
        kill(node.processes(victim)[0], Signal::KILL);
        eventually("the worker is gone", || !is_alive(worker));
        eventually("another is warm", || !node.workers().is_empty());
        assert_eq!(node.post("/next", "a").text(), "b");
    }
}

#[test]
fn a_killed_spare_costs_no_call_and_is_replaced() {
    let node = Node::with("idle = '10ms'", &[&probe(Kind::Dlf)]);
    for _ in 0..3 {
        eventually("only a spare is left", || {
            node.workers().is_empty() && !node.processes("tactus spare").is_empty()
        });
        let spare = node.processes("tactus spare")[0];
        kill(spare, Signal::KILL);
        let status = || std::fs::read_to_string(format!("/proc/{spare}/status")).ok();
        eventually("it has died", || status().is_none_or(|status| status.contains("State:\tZ")));
        assert_eq!(node.post("/next", "a").text(), "b");
    }
}

#[test]
fn a_worker_that_cannot_start_gives_503_until_one_can() {
    let node = Node::with("", &[&probe(Kind::Dlf)]);
    node.put_state("refuse");
    node.call("/crash").problem(502, "signal");
    assert_eq!(node.call("").problem(503, "`tactus_init` returned 4")["stage"], "s1");
    assert!(node.describe()["unavailable"].as_str().unwrap().contains("returned 4"));
    std::fs::remove_file(node.home("state/w/refuse")).unwrap();
    eventually("it serves again", || node.call("").status == 200);
}

#[test]
fn an_idle_arena_gives_its_memory_back_even_after_crashes() {
    let node = Node::with("", &[&probe(Kind::Dlf)]);
    for path in ["/copy", "/crash", "/fail", "/copy"] {
        node.post(path, noise(16 << 20));
    }
    eventually("the pages go back", || node.arenas()[0] < 256 << 10);
}

#[test]
fn a_worker_that_scribbles_on_its_link_harms_only_its_own_run() {
    let node = Node::start();
    let source = r#"
        #include <stdio.h>
        #include <string.h>
        #include "tactus.h"
        int tactus_handle(tactus_event *e) {
            const char *byte = tactus_get(e, "query");
            tactus_forward(e);
            char line[512], *from, *to;
            for (FILE *maps = fopen("/proc/self/maps", "r"); byte && fgets(line, sizeof line, maps);)
                if (strstr(line, "tactus-link") && sscanf(line, "%p-%p", &from, &to) == 2)
                    for (; from < to; from++) *from = (char)((size_t)from * (size_t)*byte >> 3);
            return 0;
        }"#;
    let flags = ["-Wno-format"];
    crate::harness::compile(Kind::Dlf, &node.write("a.c", source), &node.path("a.so"), &flags);
    node.deploy("timeout = '1s'", &["dlf = 'a.so'"]).ok();
    for byte in ["a", "z", "7"] {
        assert_ne!(node.call(&format!("?{byte}")).status, 200);
        eventually("it serves again", || node.post("", "whole").body == b"whole");
    }
}
