//! Random graphs with random failures must do what a reference interpreter does, with their stages
//! together, isolated or spread over three nodes, and leave nothing in the arena.
//!
//! Each seed is one graph. `GRAPH_SEED=7 GRAPH_CASES=1 cargo test --test graphs` runs only seed 7.

mod generate;
mod graph;
#[path = "../cluster/harness.rs"]
#[expect(dead_code, unused_imports, reason = "these tests need a part of it")]
mod harness;
mod reference;

use std::collections::BTreeMap;
use std::{env, iter, thread};

use serde_json::Value;

use generate::Random;
use graph::{Input, Layout, STAGES, TRAIL};
use harness::{Cluster, Kind, Node, Reply, compile, eventually, repository, send};
use reference::{Cause, Expected, Failure, interpret};

const CASES: u64 = 40;
/// For each graph. Each caller makes its first an async run too.
const INPUTS: usize = 12;
/// Runs overlap, so that one which harms another shows.
const CALLERS: usize = 3;

/// What the cases must reach, lest a change to the generator leave the test with nothing to find.
const FEATURES: &str = "output, dropped, several failures possible, MaxSteps, Error, Crash, \
    NoRule, BadRule, NoArray, rule on output, rule on an attribute, later rule, end, loop, \
    exactly max_steps, drop in a branch, fork without a join, nested fork, branch names its join, \
    join takes parts, join forwards, join edits, join reads, each of none, each of several, \
    element retried, element fails, retry mends an error, retry mends a crash, caught error, \
    caught crash, caught rule, catch names the join, libraries together, modules together, \
    both kinds together";

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn so_do_those_whose_stages_are_on_several_nodes() {
    let cluster = Cluster::start(&[""; 3]);
    build_handlers(&cluster[0]);
    let first = setting("GRAPH_SEED", 0);
    for seed in first..first + setting("GRAPH_CASES", CASES / 4) {
        check_graph(&cluster.nodes, seed, &[Layout::Spread]);
    }
}

#[test]
fn random_graphs_do_what_the_reference_does() {
    let (first, cases) = (setting("GRAPH_SEED", 0), setting("GRAPH_CASES", CASES));
    let nodes = [Node::start()];
    build_handlers(&nodes[0]);
    let mut reached = BTreeMap::<String, usize>::new();
    for seed in first..first + cases {
        for feature in check_graph(&nodes, seed, &[Layout::Together, Layout::Isolated]) {
            *reached.entry(feature).or_default() += 1;
        }
    }
    println!("{reached:#?}");
    let missed: Vec<_> = FEATURES.split(", ").filter(|&name| !reached.contains_key(name)).collect();
    assert!(missed.is_empty() || cases < CASES, "no case reached {missed:?}");
}

fn build_handlers(node: &Node) {
    let (source, stages) = (repository("tests/functions/graph.c"), format!("-DSTAGES={STAGES}"));
    compile(Kind::Wasm, &source, &node.path("graph.wasm"), &[&stages]);
    for n in 0..STAGES {
        let library = node.path(&format!("s{n}.so"));
        compile(Kind::Dlf, &source, &library, &[&stages, &format!("-DSTAGE={n}")]);
    }
}

/// Says what was being tried, if the test fails while it lives.
struct Context(String);

impl Drop for Context {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.0);
        }
    }
}

/// Returns the features that it reached.
fn check_graph(nodes: &[Node], seed: u64, layouts: &[Layout]) -> Vec<String> {
    let node = &nodes[0];
    let mut random = Random(seed);
    let graph = generate::graph(&mut random);
    let inputs = iter::repeat_with(|| generate::input(&mut random, &graph));
    let mut decided = inputs.filter_map(|input| Some((interpret(&graph, &input)?, input)));
    // Most inputs fail early, so two runs in three take the most eventful of several.
    let choose = |n: usize| {
        let several = decided.by_ref().take([1, 12, 12][n % 3]);
        several.max_by_key(|(expected, _)| features(expected).len()).unwrap()
    };
    let runs: Vec<_> = (0..INPUTS).map(choose).collect();
    let mut reached: Vec<_> = runs.iter().flat_map(|(expected, _)| features(expected)).collect();

    for &layout in layouts {
        let file = graph.file(layout);
        let _context = Context(format!("GRAPH_SEED={seed} GRAPH_CASES=1\n\n{file}"));
        node.write("workflow.toml", file);
        node.cli(&["deploy", "."]).ok();
        thread::scope(|scope| {
            for share in runs.chunks(INPUTS / CALLERS) {
                scope.spawn(|| {
                    share
                        .iter()
                        .for_each(|(expected, input)| check_run(nodes, input, expected, false));
                    check_run(nodes, &share[0].1, &share[0].0, true);
                });
            }
        });
        eventually("the arena is empty", || node.describe()["runs"]["bytes_held"] == 0);
        let shared = sharing(&node.describe());
        assert!(layout != Layout::Isolated || shared.is_empty(), "isolated stages share a segment");
        reached.extend(shared);
    }
    reached
}

/// A failure hides much of what came before it, so only a run that succeeds counts for its features.
fn features(expected: &Expected) -> Vec<String> {
    match expected.result.as_ref().map_err(Vec::as_slice) {
        Ok(event) => {
            let outcome = if event.body.is_some() { "output" } else { "dropped" };
            expected.features.iter().chain([&outcome]).map(|&name| name.into()).collect()
        }
        Err([Failure::Stage(_, cause)]) => vec![format!("{cause:?}")],
        Err([Failure::MaxSteps]) => vec!["MaxSteps".into()],
        Err(_) => vec!["several failures possible".into()],
    }
}

/// The kinds in each segment that has several stages.
fn sharing(described: &Value) -> Vec<String> {
    let is_wasm = |stage: &&Value| stage.get("wasm").is_some();
    let segments = described["segments"].as_array().unwrap().iter();
    let stages = segments.map(|segment| segment["stages"].as_array().unwrap());
    let kinds = |stages: &Vec<Value>| match stages.iter().filter(is_wasm).count() {
        0 => "libraries together".into(),
        modules if modules == stages.len() => "modules together".into(),
        _ => "both kinds together".into(),
    };
    stages.filter(|stages| stages.len() > 1).map(kinds).collect()
}

fn check_run(nodes: &[Node], input: &Input, expected: &Expected, stored: bool) {
    let node = &nodes[0];
    let (path, body) = (format!("?{}", input.query()), &input.body[..]);
    let _context =
        Context(format!("input: {path} with '{}', async: {stored}", body.escape_ascii()));
    let reply = if stored { run_async(node, &path, body) } else { node.post(&path, body) };
    let run = match &expected.result {
        Ok(event) => {
            let run = reply.header("tactus-run").concat();
            let text = |bytes: &[u8]| bytes.escape_ascii().to_string();
            let (status, body) = event.body.as_ref().map_or((204, &[][..]), |body| (200, body));
            assert_eq!((reply.status, text(&reply.body)), (status, text(body)));
            if status == 200 {
                let get = |key| event.attributes.get(key).map(String::as_str);
                assert_eq!(reply.header("trail"), get(TRAIL).as_slice());
                let kind = get("content-type").unwrap_or("application/octet-stream");
                assert_eq!(reply.header("content-type"), [kind]);
            }
            run
        }
        Err(failures) => {
            let problem = reply.problem(502, "");
            let possible = failures.iter().any(|&failure| describes(&problem, failure));
            assert!(possible, "{problem} is none of {failures:?}");
            problem["run"].as_str().unwrap().into()
        }
    };
    check_calls(&nodes.iter().map(|node| node.state(&run)).collect::<String>(), expected);
}

fn run_async(node: &Node, path: &str, body: &[u8]) -> Reply {
    let accepted = send("POST", &node.url(path), &[("prefer", "respond-async")], body);
    assert_eq!(accepted.status, 202);
    let url = format!("{}{}/output", node.listen, accepted.header("location")[0]);
    eventually("the run ends", || send("GET", &url, &[], ()).status != 409);
    send("GET", &url, &[], ())
}

fn describes(problem: &Value, failure: Failure) -> bool {
    let says = |words| problem["detail"].as_str().unwrap().contains(words);
    let Failure::Stage(n, cause) = failure else { return says("max_steps") };
    problem["stage"] == format!("s{n}")
        && match cause {
            Cause::Error => says("as scripted"),
            Cause::Crash => says("SIGABRT") || says("unreachable"),
            Cause::NoRule | Cause::BadRule => says("rule"),
            Cause::NoArray => says("array"),
        }
}

/// A line of the log has a digest of the call's body and attributes, so this checks those too.
fn check_calls(log: &str, expected: &Expected) {
    let mut left: Vec<_> = expected.calls.iter().collect();
    left.sort_by_key(|call| call.cancellable);
    for line in log.lines() {
        let found = left.iter().position(|call| call.line == line);
        left.remove(found.unwrap_or_else(|| panic!("{line} is a call too many in:\n{log}")));
    }
    if let Some(call) = left.iter().find(|call| !call.cancellable) {
        panic!("{} is missing from:\n{log}", call.line);
    }
}
