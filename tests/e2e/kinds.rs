//! One suite, run on every kind of function.

use crate::harness::{Kind, Node, noise, probe, send};

macro_rules! suite {
    ($kinds:tt: $($test:ident),* $(,)?) => { $(suite!(@ $test $kinds);)* };
    (@ $test:ident [$($name:ident = $kind:ident),*]) => {
        mod $test {
            $(#[test]
            fn $name() {
                super::$test(super::Kind::$kind);
            })*
        }
    };
}

suite!([dlf = Dlf, wasm = Wasm, wasi = Wasi, spawn = Spawn]:
    any_bytes_come_back,
    a_failure_gives_no_half_answer,
    a_crash_costs_one_run,
    an_endless_loop_is_stopped,
    a_stage_has_its_own_timeout,
    attributes_describe_the_request,
    attributes_reach_later_stages,
    a_stage_shapes_the_reply,
    an_output_is_bounded,
    a_stage_sees_its_files_and_variables,
    state_outlives_a_version,
    the_log_is_kept,
);

suite!([dlf = Dlf, wasm = Wasm]:
    a_handler_stays_warm_with_globals_of_its_own,
    hooks_run_at_start_and_stop,
    a_failing_init_fails_the_deploy,
    a_new_output_holds_nothing_of_another_run,
    outputs_are_resized_and_passed_on,
);

fn any_bytes_come_back(kind: Kind) {
    let node = Node::with("", &[&probe(kind), &probe(kind)]);
    for size in [0, 1, 255, 256, 257, 65_537, 1 << 20, (9 << 20) + 1, 3] {
        let mut body = noise(size);
        assert!(node.post("", &body).bytes() == body, "{size} bytes");
        let changed = node.post("/next", &body).bytes();
        body.iter_mut().take(1).for_each(|byte| *byte += 2);
        assert!(changed == body, "{size} bytes, changed");
    }
    assert_eq!(node.post("/nothing", noise(1 << 20)).text(), "");
}

fn a_failure_gives_no_half_answer(kind: Kind) {
    let node = Node::with("", &["spawn = ['cat']", &probe(kind)]);
    let reply = node.call("/fail");
    let run = reply.header("tactus-run")[0].to_owned();
    let why = if matches!(kind, Kind::Dlf | Kind::Wasm) { "as asked" } else { "status 3" };
    let problem = reply.problem(502, why);
    assert_eq!((&problem["stage"], &problem["run"]), (&"s2".into(), &run.into()));
    assert!(!problem.to_string().contains("secret") && !problem.to_string().contains("half"));
    assert_eq!(node.post("", "next").text(), "next");
}

fn a_crash_costs_one_run(kind: Kind) {
    let node = Node::with("", &["spawn = ['cat']", &probe(kind)]);
    let crash = if matches!(kind, Kind::Dlf | Kind::Spawn) { "died of signal" } else { "trapped" };
    for (path, why) in [("/crash", crash), ("/exit", "status 7"), ("/crash", crash)] {
        assert_eq!(node.call(path).problem(502, why)["stage"], "s2");
        assert_eq!(node.post("", "next").text(), "next");
    }
}

fn an_endless_loop_is_stopped(kind: Kind) {
    let node = Node::with("timeout = '2s'", &["spawn = ['cat']", &probe(kind)]);
    assert_eq!(node.call("/spin").problem(504, "timeout of 2s")["stage"], "s2");
    assert_eq!(node.post("", "next").text(), "next");
}

fn a_stage_has_its_own_timeout(kind: Kind) {
    let node =
        Node::with("timeout = '1h'", &["spawn = ['cat']", &(probe(kind) + "\ntimeout = '1s'")]);
    assert_eq!(node.call("/spin").problem(504, "stage passed its timeout of 1s")["stage"], "s2");
    assert_eq!(node.post("", "next").text(), "next");
}

fn attributes_describe_the_request(kind: Kind) {
    let node = Node::with("", &[&probe(kind)]);
    let headers = [("Content-Type", "text/csv"), ("X-Tag", "a"), ("X-Tag", "$(b)")];
    let get = |key| send("PUT", &node.url(&format!("/get?{key}")), &headers, "");
    for (key, value) in [
        ("method", "PUT"),
        ("path", "/get"),
        ("query", "query"),
        ("workflow", "w"),
        ("content-type", "text/csv"),
        ("header.x-tag", "a, $(b)"),
        ("absent", "(none)"),
    ] {
        assert_eq!(get(key).text(), value);
    }
    let reply = get("run");
    assert_eq!(reply.header("content-type"), ["application/octet-stream"]);
    assert_eq!(reply.header("tactus-run")[0].as_bytes(), reply.body);
}

fn attributes_reach_later_stages(kind: Kind) {
    for isolate in [false, true] {
        let node =
            Node::with("", &[&format!("{}\nisolate = {isolate}", probe(kind)), &probe(kind)]);
        assert_eq!(node.call("/relay").text(), "from the first");
    }
}

fn a_stage_shapes_the_reply(kind: Kind) {
    let node = Node::with("", &[&probe(kind)]);
    let reply = node.call("/cookies");
    assert_eq!(reply.status, 201);
    assert_eq!(reply.header("set-cookie"), ["a=1", "b=2"]);
    assert_eq!(reply.header("x-once"), ["last"]);
    assert_eq!(reply.header("content-type"), ["text/plain"]);

    let set =
        |key, value| send("POST", &node.url(&format!("/set?{key}")), &[("x-value", value)], "");
    let long = "v".repeat(20_000);
    assert_eq!(set("response.header.x-long", &long).header("x-long"), [&long]);
    set("response.status", "101").problem(502, "200 to 599");
    set("response.header.content-length", "9").problem(502, "content-length");
    set("a:b", "c").problem(502, "cannot set the attribute");
    let too_long = "v".repeat(70_000);
    set("again", &too_long).problem(502, "128.0 KiB");
}

fn an_output_is_bounded(kind: Kind) {
    let node = Node::with("max_body = '100kB'", &[&probe(kind)]);
    assert_eq!(node.call("/fill?100000").text(), "x".repeat(100_000));
    let why = if kind == Kind::Wasm { "returned 1" } else { "larger than `max_body`" };
    node.call("/fill?100001").problem(502, why);
    assert_eq!(node.call("/fill?5").text(), "xxxxx");
}

fn a_stage_sees_its_files_and_variables(kind: Kind) {
    let node = Node::start();
    node.write("private", "not named");
    for n in 0..300 {
        node.write(&format!("mes données/a long enough name, number {n}"), "");
    }
    node.write("data/deep/unit", "mm");
    let keys = "\nfiles = ['data/', './mes données']\nenv = { UNIT = 'µm' }";
    node.deploy("", &[&(probe(kind) + "\nenv = { UNIT = 'other' }"), &(probe(kind) + keys)]).ok();
    assert_eq!(node.call("/read?data/deep/unit").text(), "mm");
    assert_eq!(node.call("/read?private").text(), "(none)");
    assert_eq!(node.call("/list?.").text(), "2");
    assert_eq!(node.call("/env?UNIT").text(), "µm");
    assert_eq!(node.call("/env?OF_THE_NODE").text(), "(none)");
    assert!(node.call("/scratch?here").text().ends_with("here"));
}

fn state_outlives_a_version(kind: Kind) {
    let node = Node::with("", &[&probe(kind)]);
    assert_eq!(node.call("/state?a").text(), "a");
    node.deploy("", &[&probe(kind)]).ok();
    assert_eq!(node.call("/state?b").text(), "ab");
}

fn the_log_is_kept(kind: Kind) {
    let node = Node::with("", &[&probe(kind)]);
    assert_eq!(node.call("/log?this").text(), "");
    node.until_logged("v1 s1: logged this\n");
    let run = node.call("/crash").header("tactus-run")[0].to_owned();
    node.until_logged(&format!("s1: run {run} failed"));
}

fn a_handler_stays_warm_with_globals_of_its_own(kind: Kind) {
    let node = Node::with("concurrency = 1", &[&probe(kind), &probe(kind), &probe(kind)]);
    assert_eq!([node.call("/calls").text(), node.call("/calls").text()], ["1", "2"]);
}

fn hooks_run_at_start_and_stop(kind: Kind) {
    let mut node = Node::with("", &[&probe(kind)]);
    assert_eq!(node.state("hooks"), "init1 ");
    assert!(node.stop(rustix::process::Signal::TERM).success());
    assert_eq!(node.state("hooks"), "init1 stop1 ");
}

fn a_failing_init_fails_the_deploy(kind: Kind) {
    let node = Node::with("", &["spawn = ['echo', 'old']"]);
    node.put_state("refuse");
    let words = ["stage `s2`", "`tactus_init` returned 4", "the device is missing"];
    node.deploy("", &["spawn = ['cat']", &probe(kind)]).fails_with(&words);
    assert_eq!(node.call("").text(), "old\n");
    assert_eq!(node.describe()["version"], 1);
}

fn a_new_output_holds_nothing_of_another_run(kind: Kind) {
    let node = Node::with("", &[&probe(kind)]);
    for size in [100, 5000, 100_000] {
        node.post("/copy", noise(size)).bytes();
        assert!(node.call(&format!("/blank?{size}")).bytes() == vec![0; size]);
    }
}

fn outputs_are_resized_and_passed_on(kind: Kind) {
    let node = Node::with("", &[&*probe(kind); 4]);
    assert_eq!(node.call("/resize").text(), "kep");
    for size in [10, 3 << 20, 0, 70_000] {
        assert!(node.post("/copy", noise(size)).bytes() == noise(size));
    }
}

#[test]
fn kinds_mix_freely() {
    for isolate in [false, true] {
        let stages = Kind::ALL.map(|kind| format!("{}\nisolate = {isolate}", probe(kind)));
        let stages: Vec<&str> = stages.iter().chain(stages.iter().rev()).map(|s| &**s).collect();
        let node = Node::with("", &stages);
        assert_eq!(node.workers().len(), if isolate { 8 } else { 1 });
        assert_eq!(node.post("/next", "a-z").text(), "i-z");
    }
}

#[test]
fn libraries_edit_a_body_where_it_lies() {
    let node = Node::with("", &[&*probe(Kind::Dlf); 3]);
    assert!(node.post("/where", noise(1 << 20)).bytes() == noise(1 << 20));

    // Five processes, and still only one copy of it in memory.
    node.deploy("", &[&*(probe(Kind::Dlf) + "\nisolate = true"); 5]).ok();
    crate::harness::eventually("the old version is gone", || node.arenas().len() == 1);
    node.post("/next", noise(8 << 20)).bytes();
    assert!(node.arenas()[0] < 9 << 20);
}

#[test]
fn a_go_program_runs_unmodified() {
    let node = Node::start();
    node.write("data/unit", "mm");
    node.write("data/other", "");
    let source = crate::harness::repository("tests/functions/words.go");
    let build = format!("GOOS=wasip1 GOARCH=wasm go build -o words.wasm {source:?}");
    node.deploy("", &[&format!("wasm = 'words.wasm'\nfiles = ['data']\nbuild = '{build}'")]).ok();
    let reply = node.post("", "one two three ".repeat(50_000));
    assert_eq!(reply.header("content-type"), ["application/json"]);
    let expected = serde_json::json!({
        "words": 150_000, "method": "POST", "unit": "mm", "files": 2,
        "readOnly": true, "confined": true, "slept": true, "random": true,
    });
    assert_eq!(serde_json::from_str::<serde_json::Value>(&reply.text()).unwrap(), expected);
    node.until_logged("s1: counted");
}
