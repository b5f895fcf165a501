//! Versions: switching, draining, removing and restoring them.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

use rustix::process::Signal;

use crate::harness::{Kind, Node, compile, eventually, probe, repository};

/// Builds the probe as `version`, always at the same path, and deploys it.
fn rebuild(node: &Node, version: usize, keys: &str) {
    let define = format!("-DVERSION=\"{version}\"");
    compile(Kind::Dlf, &repository("tests/functions/probe.c"), &node.path("f.so"), &[&define]);
    node.deploy(keys, &["dlf = 'f.so'", "dlf = 'f.so'\nisolate = true"]).ok();
}

#[test]
fn a_rebuilt_library_takes_over_and_no_request_fails() {
    let node = Node::start();
    rebuild(&node, 1, "");
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut latest = 1;
                while !done.load(Relaxed) {
                    let version: usize = node.call("/version").text().parse().unwrap();
                    assert!(version >= std::mem::replace(&mut latest, version));
                }
            });
        }
        let deploys = scope.spawn(|| {
            for version in 2..=10 {
                // Changing class moves the workflow to another loop.
                rebuild(&node, version, if version % 3 == 0 { "qos = 'strict'" } else { "" });
                assert_eq!(node.call("/version").text(), version.to_string());
            }
        });
        let deploys = deploys.join();
        done.store(true, Relaxed);
        deploys.unwrap();
    });
    eventually("the old versions are gone", || {
        node.arenas().len() == 1 && fs::read_dir(node.home("run")).unwrap().count() == 1
    });
}

#[test]
fn a_run_finishes_on_the_version_that_it_began_on() {
    let node = Node::start();
    rebuild(&node, 1, "");
    thread::scope(|scope| {
        let old = scope.spawn(|| node.call("/hold?go").text());
        node.until_holding(1);
        rebuild(&node, 2, "");
        assert_eq!(node.call("/version").text(), "2");
        node.put_state("go");
        assert_eq!(old.join().unwrap(), "1");
    });
    eventually("the old workers stop", || node.state("hooks").matches("stop1").count() == 2);
}

#[test]
fn a_removed_workflow_finishes_its_runs_and_stays_removed() {
    let mut node = Node::with("", &[&probe(Kind::Dlf)]);
    thread::scope(|scope| {
        let last = scope.spawn(|| node.call("/hold?go").text());
        node.until_holding(1);
        assert_eq!(node.cli(&["remove", "w"]).ok(), "removed w\n");
        node.call("").problem(404, "no workflow");
        node.put_state("go");
        assert_eq!(last.join().unwrap(), "1");
    });
    eventually("nothing of it is left", || node.workers().is_empty() && node.arenas().is_empty());
    node.cli(&["remove", "w"]).fails_with(&["no workflow is named `w`"]);
    node.stop(Signal::KILL);
    node.up(&[], &[]);
    assert_eq!(node.cli(&["list", "--json"]).ok(), "[]\n");
}

#[test]
fn deploys_at_once_each_get_a_version() {
    let node = Node::with("", &[&probe(Kind::Wasm)]);
    let mut versions: Vec<_> = thread::scope(|scope| {
        let deploy = || node.cli(&["deploy", ".", "--json"]).json()["version"].as_u64().unwrap();
        [(); 4].map(|()| scope.spawn(deploy)).map(|deploy| deploy.join().unwrap()).into()
    });
    versions.sort();
    assert_eq!(versions, [2, 3, 4, 5]);
}

#[test]
fn a_module_is_compiled_once_and_again_only_if_its_code_is_spoilt() {
    let mut node = Node::with("", &[&probe(Kind::Wasm)]);
    let code = fs::read_dir(node.home("cache/w")).unwrap().next().unwrap().unwrap().path();
    let inode = || fs::metadata(&code).unwrap().ino();
    let first = inode();
    node.deploy("", &[&probe(Kind::Wasm), &probe(Kind::Wasm)]).ok();
    node.stop(Signal::TERM);
    node.up(&[], &[]);
    assert_eq!((inode(), &*node.post("/next", "a").text()), (first, "c"));

    node.stop(Signal::TERM);
    fs::write(&code, "from another engine").unwrap();
    node.up(&[], &[]);
    assert_eq!(node.post("/next", "a").text(), "c");
}

#[test]
fn a_workflow_that_cannot_be_restored_says_why_and_can_be_deployed_again() {
    let mut node = Node::with("", &[&probe(Kind::Dlf)]);
    node.stop(Signal::TERM);
    fs::remove_dir_all(node.home("artifacts")).unwrap();
    node.up(&[], &[]);
    node.call("").problem(503, "cannot unpack");
    assert!(node.cli(&["describe", "w"]).ok().contains("cannot unpack"));
    node.cli(&["deploy", "."]).ok();
    assert_eq!(node.post("/next", "a").text(), "b");
}
