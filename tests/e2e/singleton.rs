//! Two copies of a singleton never run at once.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use crate::harness::{Kind, Node, eventually, probe};

const KEYS: &str = "singleton = true\nidle = '1ms'";

#[test]
fn the_old_worker_exits_before_the_new_one_starts_and_no_request_fails() {
    let node = Node::with("", &[&probe(Kind::Dlf)]);
    let done = AtomicBool::new(false);
    node.deploy(KEYS, &[&probe(Kind::Dlf)]).ok();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    node.call("/burn?2").bytes();
                }
            });
        }
        let deploys: Vec<_> =
            (0..5).map(|_| node.deploy(KEYS, &[&probe(Kind::Dlf)]).code).collect();
        done.store(true, Relaxed);
        assert_eq!(deploys, [Some(0); 5]);
    });
    assert_eq!(node.state("hooks"), "init1 stop1 ".repeat(6) + "init1 ");
}

#[test]
fn a_removed_one_ends_its_run_before_the_next_starts() {
    let node = Node::with(KEYS, &[&probe(Kind::Dlf)]);
    thread::scope(|scope| {
        scope.spawn(|| node.call("/hold?go").text());
        node.until_holding(1);
        node.cli(&["remove", "w"]).ok();
        scope.spawn(|| node.cli(&["deploy", "."]).ok());
        eventually("the next is on its loop", || node.arenas().len() == 2);
        node.cli(&["list"]).ok();
        let hooks = node.state("hooks");
        node.put_state("go");
        assert_eq!(hooks, "init1 ");
    });
    assert_eq!(node.state("hooks"), "init1 stop1 init1 ");
}

#[test]
fn a_stalled_upload_does_not_hold_up_the_next_version() {
    let node = Node::with(KEYS, &[&probe(Kind::Dlf)]);
    let mut stalled = TcpStream::connect(&node.listen["http://".len()..]).unwrap();
    write!(stalled, "POST /invoke/w HTTP/1.1\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n")
        .unwrap();
    stalled.read_exact(&mut [0; 25]).unwrap();
    node.cli(&["deploy", "."]).ok();
    let mut status = [0; 12];
    stalled.write_all(b"x").and_then(|()| stalled.read_exact(&mut status)).unwrap();
    assert_eq!(&status, b"HTTP/1.1 503");
}

#[test]
fn a_failed_deploy_brings_the_old_version_back() {
    let node = Node::with(KEYS, &[&probe(Kind::Dlf)]);
    node.deploy(KEYS, &["spawn = ['no-such-program']"]).fails_with(&["no-such-program"]);
    assert_eq!(node.post("/next", "a").text(), "b");
    assert_eq!(
        (node.state("hooks"), &node.describe()["version"]),
        ("init1 stop1 init1 ".into(), &1.into())
    );
}
