//! Rules, branches and `each`. `tests/graphs` tries them in every mix.

use std::{fs, thread};

use serde_json::{Value, json};

use crate::harness::{Kind, Node, doing, eventually, noise, probe, repository, send, shell};

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

#[test]
fn the_first_rule_that_holds_decides() {
    let rules = r#"next = [
        { when = "has(attributes.query)", to = "end" },
        { when = "output.score > 0.8", to = "s2" },
        { when = "output.score < 0.1", to = "drop" },
    ]"#;
    let node = Node::with("", &[&(doing(Kind::Dlf, "/") + rules), &shell("echo alarm")]);
    assert_eq!(node.post("?raw", b"\xff no JSON").bytes(), b"\xff no JSON");
    assert_eq!(node.post("", "\u{feff}{\"score\": 1}\r\n").text(), "alarm\n");
    let dropped = node.post("", r#"{"score": 0}"#);
    assert_eq!(
        (dropped.status, dropped.header("tactus-run").len(), dropped.body.len()),
        (204, 1, 0)
    );
    assert_eq!(node.post("", r#"{"score": 0.5}"#).problem(502, "no rule")["stage"], "s1");
    node.post("", "{}").problem(502, "`output.score > 0.8`: No such key: score");
    node.post("", "text").problem(502, "the output is not JSON");
    assert_eq!(node.describe()["runs"]["dropped"], 1);
}

#[test]
fn a_loop_ends_at_its_rule_or_at_max_steps() {
    let again =
        doing(Kind::Dlf, "/next") + "next = [{ when = 'output < 9', to = 's1' }, { to = 'end' }]";
    let node = Node::with("max_steps = 5", &[&again]);
    assert_eq!(node.post("", "4").text(), "9");
    node.post("", "3").problem(502, "5 stages, which is its `max_steps`");
}

#[test]
fn a_long_loop_through_each_fills_no_attributes() {
    let again = doing(Kind::Dlf, "/")
        + "each = true\nnext = [{ when = 'output[0] == 1', to = 's1' }, { to = 'end' }]";
    let node = Node::with("max_steps = 6000\ndeadline = '1s'", &[&again]);
    let call = |body| send("POST", &node.url(""), &[("content-type", "application/json")], body);
    assert_eq!(call("[2]").header("content-type"), ["application/json"]);
    call("[1]").problem(502, "`max_steps`");
}

#[test]
fn branches_run_at_once_even_with_one_run_and_one_worker_a_segment() {
    let hold = doing(Kind::Dlf, "/hold?go");
    let fork = doing(Kind::Dlf, "/") + "next.all = ['s2', 's3', 's4', 's5']";
    for keys in ["", "concurrency = 1", "singleton = true"] {
        let node = Node::with(keys, &[&fork, &hold, &hold, &hold, &hold]);
        thread::scope(|scope| {
            let reply = scope.spawn(|| node.call(""));
            node.until_holding(4);
            node.put_state("go");
            assert_eq!(reply.join().unwrap().text(), r#"{"s2":1,"s3":1,"s4":1,"s5":1}"#);
        });
    }
}

#[test]
fn branches_share_one_body_until_one_edits_it() {
    let (size, hold) = (16 << 20, doing(Kind::Dlf, "/hold?go"));
    let fork =
        doing(Kind::Dlf, "/") + "next = { all = ['s2', 's3', 's4', 's5', 's6'], join = 's7' }";
    let [edit, forward] = ["/next", "/"].map(|action| doing(Kind::Dlf, action));
    let part = probe(Kind::Dlf);
    // As JSON, the two large parts would be over `max_body`.
    let node =
        Node::with("max_body = '16MiB'", &[&fork, &hold, &hold, &hold, &edit, &forward, &part]);
    let mut body = noise(size);
    thread::scope(|scope| {
        let reply = scope.spawn(|| node.post("/part?s6", &body));
        node.until_holding(3);
        eventually("one branch has its copy", || node.arenas()[0] >= 2 * size as u64);
        assert!(node.arenas()[0] < 2 * size as u64 + (1 << 20));
        node.put_state("go");
        assert!(reply.join().unwrap().bytes() == body);
    });
    let edited = node.post("/part?s5", &body).bytes();
    node.post("/copy", &body).problem(502, "over `max_body`");
    body[0] = body[0].wrapping_add(1);
    assert!(edited == body);
    node.until_arena_is_empty();
}

#[test]
fn a_join_of_any_kind_reads_its_parts_as_json_and_a_handler_as_they_are() {
    let fork = shell("cat") + "next = { all = ['s2', 's3', 's4', 's5'], join = 's6' }";
    let branches =
        [shell("cat"), shell("echo text"), shell(r"printf '\377'"), shell("cat") + "next = 'drop'"];
    for kind in Kind::ALL {
        let [a, b, c, d] = branches.each_ref().map(String::as_str);
        let node = Node::with("", &[&fork, a, b, c, d, &probe(kind)]);
        let expected = json!({ "s2": [1], "s3": "text\n", "s4": { "base64": "/w==" }, "s5": null });
        let reply = node.post("", "[1]");
        assert_eq!(reply.header("content-type"), ["application/json"]);
        assert_eq!(parse(&reply.text()), expected, "{kind:?}");
        if matches!(kind, Kind::Dlf | Kind::Wasm) {
            assert_eq!(parse(&node.post("/copy", "[1]").text()), expected, "{kind:?}");
            assert_eq!(node.post("/part?s4", "[1]").bytes(), b"\xff");
            for absent in ["s5", "s1"] {
                assert_eq!(node.post(&format!("/part?{absent}"), "[1]").text(), "(none)");
            }
        }
    }
}

#[test]
fn each_runs_elements_at_once_and_collects_them_in_order() {
    // The first element ends only after the last has.
    let script = r#"read -r n; cd "$TACTUS_STATE"; [ "$n" != 1 ] || until [ -e 3 ]; do sleep .01; done; touch "$n"; echo "${n}0""#;
    let rules = "each = true\nnext = [{ when = 'size(output) == 0', to = 'drop' }, { to = 'end' }]";
    let node = Node::with("", &[&(shell(script) + rules)]);
    assert_eq!(node.post("", " [1, 2,\r\n3]\n").text(), "[10,20,30]");
    assert_eq!(node.post("", "[]").status, 204);
    node.post("", r#"{"a": 1}"#).problem(502, "cannot take the input as a JSON array");
}

#[test]
fn each_takes_a_long_array_through_a_short_queue_and_keeps_to_its_limits() {
    let node =
        Node::with("queue.depth = 1\nmax_body = '3MB'", &[&(probe(Kind::Dlf) + "\neach = true")]);
    let array = |elements: Vec<u32>| json!(elements).to_string();
    let long = array((0..20_000).collect());
    assert_eq!(node.post("", &long).text(), long);
    // Each edit is of one element's own copy.
    assert_eq!(node.post("/next", "[10,20,30]").text(), "[20,30,40]");
    node.post("", array(vec![0; 1_000_001])).problem(502, "more than 1000000 elements");
    node.post("/fill?100000", &long).problem(502, "larger than `max_body`");
    node.until_arena_is_empty();
}

#[test]
fn a_trace_has_the_stages_that_ran() {
    let fork = shell("cat") + "next = { all = ['s2', 's3'], join = 's4' }\ncatch = 's5'";
    let node = Node::with(
        "",
        &[&fork, &shell("cat"), &(shell("cat") + "each = true"), &shell("cat"), &shell("cat")],
    );
    let reply = send("POST", &node.url(""), &[("tactus-trace", "1")], "[1,2]");
    let parts =
        reply.header("server-timing")[0].split(", ").map(|part| part.split(';').next().unwrap());
    assert_eq!(parts.skip(2).collect::<Vec<_>>(), ["s1", "s2", "s3", "s4"]);
}

#[test]
fn describe_draws_the_graph_of_the_manual() {
    let manual = fs::read_to_string(repository("docs/routing.md")).unwrap();
    let blocks: Vec<_> = manual.split("```").collect();
    let is_function =
        |line: &str| ["dlf", "wasm", "spawn"].iter().any(|kind| line.starts_with(kind));
    let lines = blocks[1]
        .lines()
        .skip(1)
        .map(|line| if is_function(line) { "spawn = ['cat']" } else { line });
    let node = Node::start();
    node.write("workflow.toml", lines.collect::<Vec<_>>().join("\n"));
    node.cli(&["deploy", "."]).ok();
    let shown = node.cli(&["describe", "inspect"]).ok();
    assert!(shown.contains(blocks[3]), "{shown}");
    insta::assert_snapshot!(node.cli(&["describe", "inspect", "--mermaid"]).ok());
}
