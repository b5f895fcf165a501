//! The commands, as a script uses them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;

use crate::harness::{Kind, Node, TACTUS, kill, noise, probe, run};

#[test]
fn the_demo_serves_its_curl_line_and_leaves_nothing_behind() {
    let node = Node::stopped();
    let once = node.cli(&["demo", "--once"]).ok();
    assert!(once.starts_with("edge → HELLO, EDGE!\n"), "{once}");
    assert!(
        ["greet    dlf", "shout    wasm", "exclaim  spawn"].iter().all(|row| once.contains(row))
    );

    let mut demo = node.command(&[TACTUS, "demo"]);
    let mut demo = demo.env("TMPDIR", node.path("")).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    let curl = lines.find(|line| line.contains("curl")).unwrap();
    let answer = run(node.command(&["sh", "-c", &curl]).env("no_proxy", "*"));
    kill(demo.id(), Signal::INT);
    assert!(demo.wait().unwrap().success());
    assert_eq!(answer.ok(), "HELLO, EDGE!\n");
    assert_eq!(fs::read_dir(node.path("")).unwrap().count(), 0);
}

#[test]
fn up_deploys_its_arguments_and_has_its_home_to_itself() {
    let mut node = Node::stopped();
    node.cli(&["list"]).fails_with(&["tactus up"]);
    node.write_workflow("", &["spawn = ['echo', 'up']"]);
    node.up(&[], &["workflow.toml"]);
    assert_eq!(node.call("").text(), "up\n");
    node.cli(&["up"]).fails_with(&["another node is running"]);
    let taken = &node.listen["http://".len()..];
    Node::stopped().cli(&["up", "--listen", taken]).fails_with(&[taken, "--listen"]);
    node.stop(Signal::TERM);
    node.cli(&["list"]).fails_with(&["cannot reach the node"]);
}

#[test]
fn up_leaves_another_programs_folder_alone() {
    let node = Node::stopped();
    let notes = node.write("../home/run/notes", "mine");
    node.cli(&["up"]).fails_with(&["`run` that no node made"]);
    assert!(notes.exists());
}

#[test]
fn invoke_takes_a_body_from_a_flag_a_file_or_stdin() {
    let node = Node::with("", &[&probe(Kind::Dlf), &probe(Kind::Wasm)]);
    assert_eq!(node.cli(&["invoke", "w/next", "-d", "-5"]).ok(), "/5");
    assert_eq!(node.cli(&["invoke", "w"]).ok(), "");
    let body = noise(20 << 20);
    let path = node.write("body", &body);
    let piped = format!("cat body | '{TACTUS}' invoke w");
    for words in [
        &[TACTUS, "invoke", "w", "-f", "body"][..],
        &[TACTUS, "invoke", "w"],
        &["sh", "-c", &piped],
    ] {
        let output = node.command(words).stdin(File::open(&path).unwrap()).output().unwrap();
        assert!(output.status.success() && output.stdout == body, "{words:?}");
    }
    let traced = node.cli(&["invoke", "w", "-d", "body", "--trace"]);
    assert!(traced.stderr.contains("s1  ") && traced.stderr.contains("s2  "), "{traced:?}");
    assert_eq!(traced.ok(), "body");
}

#[test]
fn failures_exit_with_1_and_wrong_usage_with_2() {
    let node = Node::with("max_body = 1000", &[&probe(Kind::Dlf)]);
    node.cli(&["invoke", "w/fail"]).fails_with(&["stage `s1`: as asked", "502"]);
    node.write("large", noise(20 << 20));
    node.cli(&["invoke", "w", "-f", "large"]).fails_with(&["max_body"]);
    node.cli(&["invoke", "w", "-f", "absent"]).fails_with(&["cannot read absent"]);
    for command in ["invoke", "describe", "logs", "remove"] {
        node.cli(&[command, "other"]).fails_with(&["no workflow is named `other`"]);
    }
    for words in
        [&[][..], &["deploy"], &["invoke", "w", "-d", "a", "-f", "b"], &["up", "--listen", "80"]]
    {
        assert_eq!(node.cli(words).code, Some(2));
    }
}

#[test]
fn the_environment_reaches_another_node() {
    let (remote, local) = (Node::start(), Node::stopped());
    local.write("say.sh", "echo remote");
    local.write_workflow("", &["spawn = ['sh', 'say.sh']"]);
    let cli = |token: &str, words: &[&str]| {
        let mut command = local.command(&[TACTUS]);
        run(command.args(words).env("TACTUS_URL", &remote.control).env("TACTUS_TOKEN", token))
    };
    cli("", &["list"]).fails_with(&["TACTUS_TOKEN"]);
    cli("wrong", &["deploy", "."]).fails_with(&["token"]);
    let token = fs::read_to_string(remote.home("token")).unwrap();
    cli(&token, &["deploy", "."]).ok();
    assert_eq!(cli(&token, &["invoke", "w"]).ok(), "remote\n");
}

#[test]
fn list_and_describe_show_what_serves() {
    let node = Node::with(
        "deadline = '1m'",
        &["spawn = ['cat']", "spawn = ['cat']\nisolate = true\ntimeout = '20s'"],
    );
    let shown = node.cli(&["list"]).ok() + "\n" + &node.cli(&["describe", "w"]).ok();
    let (before, after) = shown.split_once("deployed ").unwrap();
    let timeless = format!("{before}deployed TIME{}", &after[20..]);
    // What confines it depends on the host.
    let lines = timeless.lines().map(|line| line.split("confined by").next().unwrap().trim_end());
    let timeless = lines.collect::<Vec<_>>().join("\n");
    insta::assert_snapshot!(
        timeless.replace(&node.listen, "http://NODE").replace(" at nice 10", "")
    );
}

#[test]
fn logs_follow_and_cannot_steer_the_terminal() {
    let node = Node::with("", &["spawn = ['sh', '-c', 'cat >&2']"]);
    node.post("", "first\n").bytes();
    let mut logs =
        node.command(&[TACTUS, "logs", "w", "-f"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(logs.stdout.take().unwrap()).lines().map(Result::unwrap);
    let first = lines.next();
    node.post("", b"\x1b[2J\xff unfinished").bytes();
    let second = lines.next();
    logs.kill().unwrap();
    logs.wait().unwrap();
    assert!(first.unwrap().ends_with("Z v1 s1: first"));
    assert!(second.unwrap().ends_with("s1: \\u{1b}[2J\u{fffd} unfinished"));
}
