//! Programs on the node's host.

use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use tactus_client::{Error, Event, Subscriber};

use crate::harness::{Kind, Node, TACTUS, doing, eventually, noise, repository, run};
use crate::support::{Background, built};

pub fn client(node: &Node) -> tactus_client::Node {
    tactus_client::Node::at(node.home("local.sock"))
}

#[track_caller]
pub fn next(subscriber: &Subscriber) -> Event {
    subscriber.next(Some(Duration::from_secs(60))).unwrap().expect("an event comes")
}

#[track_caller]
fn refused<T>(result: tactus_client::Result<T>, expected: u16, words: &str) {
    let error = result.err().expect("it is refused");
    assert!(
        matches!(&error, Error::Refused { status, detail } if *status == expected && detail.contains(words)),
        "{error:?}"
    );
}

#[test]
fn a_program_invokes_through_deploys_and_hears_why_a_run_failed() {
    let mut node = Node::with("max_body = '16MiB'", &[&doing(Kind::Dlf, "/next")]);
    refused(client(&node).workflow("other"), 404, "no workflow is named `other`");
    for spin in [Duration::ZERO, Duration::from_micros(200)] {
        let workflow = client(&node).spinning(spin).workflow("w").unwrap();
        (0..3000).for_each(|n| {
            assert_eq!(
                workflow.send(format!("a{n}").as_bytes()).unwrap().body(),
                format!("b{n}").as_bytes()
            );
        });
    }
    let (workflow, frame) = (client(&node).workflow("w").unwrap(), noise(8 << 20));
    let mut buffer = workflow.borrow(frame.len()).unwrap();
    buffer.copy_from_slice(&frame);
    buffer.set("unit", "mm").unwrap();
    let (place, output) = (buffer.as_ptr(), buffer.send().unwrap());
    assert_eq!(
        (output.body().as_ptr(), output.get("unit"), output.get("workflow")),
        (place, Some("mm"), Some("w"))
    );
    refused(workflow.borrow(17 << 20), 413, "max_body");

    let hoard: Vec<_> = std::iter::from_fn(|| workflow.borrow(16 << 20).ok()).collect();
    refused(workflow.borrow(16 << 20), 429, "holds over 512.0 MiB");
    assert_eq!(node.post("", "a").text(), "b");
    drop(hoard);

    let mut early = workflow.borrow(3).unwrap();
    early.copy_from_slice(b"abc");
    node.deploy("", &["spawn = ['tr', 'a-z', 'A-Z']"]).ok();
    assert_eq!(early.send().unwrap().body(), b"ABC");
    assert!(output.body()[1..] == frame[1..], "an output outlasts its version");
    node.deploy("", &["spawn = ['false']"]).ok();
    refused(workflow.send(b""), 502, "stage `s1`: the program exited with status 1");
    let held: Vec<_> = std::iter::from_fn(|| workflow.borrow(1).ok()).collect();
    refused(workflow.borrow(1), 429, "its limit of 1024");
    drop((held, output));
    node.stop(Signal::KILL);
    assert!(matches!(workflow.send(&[0; 100]), Err(Error::Gone)));
    node.up(&[], &[]);
    refused(client(&node).workflow("w").unwrap().send(b""), 502, "status 1");
}

#[test]
fn a_topic_keeps_its_last_events_and_waits_for_no_subscriber() {
    let node = Node::configured("[topic.kept]\nkeep = 2\nqos = 'strict'");
    let publisher = client(&node).publisher("kept").unwrap();
    ["a", "b", "c"].into_iter().for_each(|text| drop(publisher.send(text.as_bytes()).unwrap()));
    assert_eq!(node.cli(&["topic", "sub", "kept", "-n", "2"]).ok(), "b\nc\n");
    refused(client(&node).subscribe("a b"), 400, "cannot name a topic");

    let frozen = Background::start(node.command(&[TACTUS, "topic", "sub", "t", "--json"]));
    frozen.until("subscribed");
    node.cli(&["topic", "pub", "t", "-d", "{\"n\": 1}", "--set", "unit=mm"]).ok();
    frozen.until(r#""attributes":{"unit":"mm"},"body":{"n": 1}"#);
    node.cli(&["topic", "pub", "t", "-d", "[\n1e999]"]).ok();
    frozen.until(r#""body":[ 1e999]"#);
    frozen.daemon.signal(Signal::STOP);
    let [idle, keen] = [(); 2].map(|()| client(&node).subscribe("t").unwrap());
    let (publisher, frame) = (client(&node).publisher("t").unwrap(), noise(25_000_000));
    for body in (0..2000).map(|n| &frame[n..n + 9]).chain([&frame[..]; 14]) {
        let (sequence, event) = (publisher.send(body).unwrap().sequence(), next(&keen));
        assert!(event.sequence() == sequence && event.body() == body);
    }
    let oldest = next(&idle);
    assert!(
        oldest.sequence() == 2009 && oldest.body() == frame,
        "it has the newest 8 blocks of 32 MiB"
    );
    drop((frozen, oldest, idle, keen, publisher));
    eventually("the memory goes back", || node.arenas().iter().sum::<u64>() < 1 << 20);
}

#[test]
fn the_c_client_does_the_same() {
    let node = Node::with("", &[&doing(Kind::Dlf, "/next")]);
    let (library, program) = (built("").display().to_string(), node.path("program"));
    let mut compile = Command::new("cc");
    compile
        .args(["-std=c23", "-Wall", "-Wextra", "-Werror", "-I"])
        .arg(repository("clients/c/include"));
    compile.arg(repository("clients/c/example.c")).arg("-o").arg(&program);
    run(compile.args([
        &format!("-L{library}"),
        &format!("-Wl,-rpath,{library}"),
        "-ltactus_client_c",
    ]))
    .ok();
    let program = |workflow| {
        run(node.command(&[program.to_str().unwrap(), workflow, "abc"]).env_remove("TACTUS_SOCKET"))
    };
    assert_eq!(program("w").ok(), "event 1 from w: bbc\n");
    program("other").fails_with(&["404: no workflow is named `other`"]);
}
