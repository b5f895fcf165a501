//! `tactus bench`. A busy machine only adds time, so times have no upper bound.

use std::fs;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Kind, Node, Ran, TACTUS, eventually, kill, probe, run, shell};

/// Runs it with these words and `--json`, briefly unless they say how long.
fn bench(node: &Node, words: &str) -> Ran {
    let duration = if words.contains("-t ") { "" } else { "-t 200ms" };
    node.cli(&Vec::from_iter(format!("bench --json {duration} {words}").split_whitespace()))
}

/// The figures of its first workflow, however it ended.
#[track_caller]
fn first(ran: &Ran) -> Value {
    let results: Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
    results["workflows"][0].clone()
}

fn fates(outcome: &Value) -> [u64; 4] {
    ["due", "succeeded", "refused", "failed"].map(|count| outcome[count].as_u64().unwrap())
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn a_known_delay_shows_in_the_latency_the_deadline_and_its_stage() {
    let node = Node::with("deadline = '10ms'", &[&probe(Kind::Dlf), &shell("sleep 0.02")]);
    let outcome = first(&bench(&node, "w -r 50 --warm-up 40ms"));
    assert_eq!(fates(&outcome), [10, 10, 0, 0]);
    assert_eq!(node.describe()["runs"]["succeeded"], 12);
    assert!(number(&outcome["latency"]["min_us"]) >= 20_000.0);
    let inside = &outcome["node"][0];
    assert_eq!([&outcome["late"], &inside["late"], &inside["run"]["timed"]], [10, 10, 10]);
    assert_eq!(inside["stages"][1]["name"], "s2");
    assert!(number(&inside["stages"][1]["mean_us"]) >= 20_000.0);

    // All are due at once, so the last is charged for the four before it.
    let outcome = first(&bench(&node, "w --burst 5 -c 1"));
    assert!(number(&outcome["latency"]["max_us"]) >= 100_000.0);
    assert_eq!(outcome["held_back"], 4);
    assert!(outcome["bottlenecks"].as_array().unwrap().contains(&json!("connections")));
}

#[test]
fn each_pace_sends_what_it_says_to_each_workflow() {
    let node = Node::with("", &[&probe(Kind::Dlf)]);
    let strict = node.deploy_as("fast", "qos = 'strict'", &probe(Kind::Dlf));
    let both = bench(&node, "w fast -r 100,200 -s 1KiB").json();
    assert_eq!(fates(&both["workflows"][0]), [20, 20, 0, 0]);
    assert_eq!(fates(&both["workflows"][1]), [40, 40, 0, 0]);
    assert!(strict.starts_with(&node.strict_listen) && both["workflows"][1]["url"] == strict);
    assert_eq!(node.describe()["runs"]["bytes_in"], 20 * 1024);

    node.write("one", "1");
    node.write("three", "333");
    assert_eq!(fates(&first(&bench(&node, "w --ramp 0..300 -f one -f three"))), [30, 30, 0, 0]);
    assert_eq!(node.describe()["runs"]["bytes_in"], 20 * 1024 + 60);
    assert_eq!(fates(&first(&bench(&node, "w --burst 7 --every 80ms"))), [21, 21, 0, 0]);

    let [due, succeeded, ..] = fates(&first(&bench(&node, "w --closed 2")));
    assert!(due >= 2 && succeeded == due);
    assert_eq!(node.describe()["runs"]["succeeded"], 71 + due);

    let stored = first(&bench(&node, "w --async -H Tactus-Key:a"));
    assert_eq!(stored["statuses"], json!({ "202": 20 }));
    eventually("the stored runs end", || node.stored() == [0, 20, 0]);
}

#[test]
fn limits_fail_a_run_that_was_slow_refused_or_never_served() {
    let node = Node::with("", &[&probe(Kind::Dlf)]);
    let broken = |words: &str, why: &str| {
        let ran = bench(&node, words);
        assert!(ran.code == Some(1) && ran.stderr.contains(why), "{words}: {ran:?}");
        first(&ran)
    };
    assert_eq!(bench(&node, "w --max-p99 1h --max-late 0 --deadline 1h").json()["passed"], true);
    broken("w --max-p99 1us", "`w` broke --max-p99 1µs");
    broken("w --min-rate 101", "broke --min-rate 101/s");
    broken("w --deadline 1us --max-late 99%", "broke --max-late 99%, with 100%");

    let failing =
        broken("w/fail --max-p99 1h --max-failed 100", "no request to `w/fail` succeeded");
    assert_eq!((fates(&failing), &failing["latency"]), ([20, 0, 0, 20], &Value::Null));
    assert_eq!(failing["limits"][0]["kept"], false);

    node.deploy_as("few", "rate = '5/h'", &probe(Kind::Dlf));
    let refusing = broken("few --max-p99 1h", "broke --max-refused 0%, with 75%");
    assert_eq!(fates(&refusing), [20, 5, 15, 0]);
}

#[test]
fn it_reaches_a_workflow_behind_tls_and_auth_and_reports_no_credential() {
    let mut node = Node::stopped();
    let request = "req -x509 -newkey ed25519 -nodes -subj /CN=node -keyout key -out crt \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    run(node.command(&["openssl"]).args(request.split_whitespace())).ok();
    node.write("node.toml", "[tls]\ncert = 'crt'\nkey = 'key'");
    node.up(&[], &["--config", "node.toml"]);
    node.cli(&["secret", "set", "CALLERS", "hush-token"]).ok();
    node.deploy("auth.secret = 'CALLERS'", &[&probe(Kind::Dlf)]).ok();
    let bench = |token: &str, trusted: &str, words: &str| {
        let mut command = node.command(&[TACTUS, "bench", "-c", "2"]);
        run(command
            .envs([("TACTUS_BENCH_TOKEN", token), ("TACTUS_CA", trusted)])
            .args(words.split(' ')))
    };
    bench("", "crt", "w").fails_with(&["the secret CALLERS", "--token"]);
    bench("hush-token", "", "w").fails_with(&["certificate", "TACTUS_CA"]);
    bench("wrong", "crt", "w -t 1h").fails_with(&["does not accept the token"]);

    let words = "w/?hush-query -H X-Key:hush-header --burst 3 -t 1ms -s 3MiB --html r.html --json-file r.json";
    let text = bench("hush-token", "crt", words).ok();
    assert!(text.contains("https://") && text.contains("3 due: 3 succeeded"), "{text}");
    assert_eq!(node.describe()["runs"]["bytes_out"], 9 << 20);
    let [page, json] =
        ["r.html", "r.json"].map(|name| fs::read_to_string(node.path(name)).unwrap());
    assert!(
        [text, page, json].iter().all(|report| report.contains("w/") && !report.contains("hush"))
    );

    // The node closes each connection, so these need handshakes in mid-run.
    let words = "w -H Connection:close --burst 6 -t 1ms -s 200KiB";
    assert!(bench("hush-token", "crt", words).ok().contains("6 due: 6 succeeded"));
}

#[test]
fn the_page_stands_alone_and_keeps_names_as_text() {
    let node = Node::with("", &[&shell("true")]);
    node.write("r.html", "an older and much longer report ".repeat(10_000));
    bench(&node, "w/'&lt;b&gt; -r 20 --html r.html").ok();
    let page = fs::read_to_string(node.path("r.html")).unwrap();
    assert!(page.starts_with("<!DOCTYPE html>") && page.ends_with("</html>"));
    assert!(page.contains("<h2>w/'&amp;lt;b&amp;gt;</h2>") && page.contains("4 due: 4 succeeded"));
    assert_eq!(page.matches("<svg").count(), 3);
    assert!(["<script", "src=", "href=", "url("].iter().all(|fetch| !page.contains(fetch)));
}

#[test]
fn an_interrupted_run_reports_what_it_measured_and_keeps_no_limit() {
    let node = Node::with("", &[&probe(Kind::Dlf)]);
    let served = || node.describe()["runs"]["succeeded"].as_u64().unwrap();
    for (limit, code) in [("--deadline=1h", 0), ("--max-p99=1h", 1)] {
        let (before, mut command) =
            (served(), node.command(&[TACTUS, "bench", "w", "--json", "-t", "10m", limit]));
        let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        eventually("the load begins", || served() >= before + 5);
        kill(child.id(), Signal::INT);
        let output = child.wait_with_output().unwrap();
        let results: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((output.status.code(), &results["interrupted"]), (Some(code), &json!(true)));
        let outcome = &results["workflows"][0];
        assert!(number(&outcome["seconds"]) < 600.0 && fates(outcome)[1] > 0, "{outcome}");
    }
}

#[test]
fn bad_input_is_refused_before_any_load() {
    let node = Node::with("max_body = '1KiB'", &[&probe(Kind::Dlf)]);
    node.write("old.html", "kept");
    for (words, why) in [
        ("w nothing", "nothing"),
        ("w -f missing", "cannot send missing"),
        ("w -f /dev/zero", "larger than the 1.0 KiB that `w` takes"),
        ("w -s 100TiB", "larger than"),
        ("w -H Content-Length:1", "cannot be set"),
        ("w -H nameless", "NAME: VALUE"),
        ("w --max-late 1", "needs a deadline"),
        ("w --html old.html --json-file no/folder", "cannot write no/folder"),
        ("w --html new.html --json-file .", "cannot write ."),
    ] {
        bench(&node, words).fails_with(&[why]);
    }
    for words in [
        "",
        "w -r 0",
        "w -r 2000000",
        "w -r 1,2",
        "w -r 5 --closed 1",
        "w --ramp 0..0",
        "w --burst 1000 --every 1us",
        "w --every 1s",
        "w -t 0s",
        "w -t 10",
        "w -c 0",
        "w -s lots",
        "w -s 1 -d a",
        "w --max-failed 101",
        "w --url 127.0.0.1:1",
    ] {
        let ran = bench(&node, words);
        assert_eq!((ran.code, &*ran.stdout), (Some(2), ""), "{words}: {}", ran.stderr);
    }
    assert_eq!(node.describe()["runs"]["succeeded"], 0);
    assert_eq!(fs::read_to_string(node.path("old.html")).unwrap(), "kept");
    assert!(!node.path("new.html").exists());
}
