//! Metrics, traces, `top` and the API's description.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::Signal;
use serde_json::Value;
use tactus_testbed::free_ports;

use crate::harness::{Kind, Node, TACTUS, eventually, probe, repository, run, send, shell};
use crate::support::{Background, Server, script};

#[test]
fn prometheus_scrapes_it_and_answers_every_query_of_the_dashboard() {
    let sink = "\n[[sink]]\nkind = 'topic'\ntopic = 'out'";
    let node = Node::with(
        "deadline = '1ms'",
        &[&probe(Kind::Dlf), &(shell("sleep 0.02; grep -v fail") + sink)],
    );
    send("GET", &format!("{}/metrics", node.control), &[], ()).problem(401, "token");
    (0..5).for_each(|_| drop(node.post("/next", "a").bytes()));
    node.post("/next", "eail").problem(502, "status 1");
    let (target, token, own) =
        (node.control.trim_start_matches("http://"), node.home("token"), free_ports(1)[0]);
    let job = format!(
        "job_name: tactus, scrape_interval: 1s, authorization: {{credentials_file: '{}'}}, static_configs: [{{targets: ['{target}']}}]",
        token.display()
    );
    node.write("prometheus.yml", format!("scrape_configs: [{{{job}}}]"));
    let prometheus = Background::start(node.command(&[
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={own}"),
    ]));
    prometheus.until("ready to receive");
    let ask = |query: &str| {
        run(&mut node.command(&[
            "promtool",
            "query",
            "instant",
            "-o",
            "json",
            &format!("http://{own}"),
            query,
        ]))
        .json()
    };
    let value =
        |query| ask(query)[0]["value"][1].as_str().map(|number| number.parse::<f64>().unwrap());
    eventually("it has scraped twice", || value("count_over_time(up[1m])") > Some(1.0));
    for (query, expected) in [
        ("up", 1.0),
        ("tactus_runs_total{workflow='w', outcome='succeeded'}", 5.0),
        ("tactus_runs_total{outcome='failed'}", 1.0),
        ("tactus_run_duration_seconds_bucket{le='+Inf'}", 6.0),
        ("tactus_run_duration_seconds_bucket{le='0.01'}", 0.0),
        ("tactus_stage_duration_seconds_count{stage='s2'}", 5.0),
        ("tactus_deadline_misses_total", 6.0),
        ("tactus_topic_events_total{topic='out'}", 5.0),
        ("tactus_cold_starts_total", 1.0),
    ] {
        assert_eq!(value(query), Some(expected), "{query}");
    }
    let dashboard: Value =
        serde_json::from_slice(&fs::read(repository("deploy/grafana.json")).unwrap()).unwrap();
    for target in dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let query = target["expr"]
            .as_str()
            .unwrap()
            .replace("$workflow", ".*")
            .replace("$__rate_interval", "1m");
        // A node that is alone has no channel.
        assert_eq!(ask(&query)[0].is_object(), !query.contains("channel"), "{query}");
    }
}

#[test]
fn a_run_joins_its_callers_trace_and_a_dead_collector_holds_up_none() {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    let collector = Server::start(|_| Vec::new());
    let mut node =
        Node::configured(&format!("[telemetry]\notlp = '{}'\nsample = 0", collector.url));
    node.deploy("", &["spawn = ['grep', '-v', 'fail']", &shell("printf %s $TACTUS_TRACEPARENT")])
        .ok();
    let call = |flags, body| {
        send(
            "POST",
            &node.url(""),
            &[("traceparent", &format!("00-{TRACE}-b7ad6b7169203331-{flags}"))],
            body,
        )
    };
    collector.status.store(503, Relaxed);
    call("01", "lost").bytes();
    let token = format!("Bearer {}", fs::read_to_string(node.home("token")).unwrap().trim());
    eventually("it is counted", || {
        send("GET", &format!("{}/metrics", node.control), &[("authorization", &token)], ())
            .text()
            .contains("lost_traces_total 1")
    });
    collector.status.store(200, Relaxed);
    assert_eq!(call("00", "not sampled").text(), format!("00-{TRACE}-b7ad6b7169203331-00"));
    assert_eq!(node.post("", "no context").text(), "");
    let inner = call("01", "traced").text();
    call("01", "fail").problem(502, "status 1");
    assert!(node.stop(Signal::TERM).success());

    // OTLP's JSON differs from Protobuf's own in that ids are in hex.
    let reader = r#"
import base64, json, sys
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
ids = lambda it: {key: base64.b64encode(bytes.fromhex(value)).decode() if key.endswith("Id") else value for key, value in it.items()}
for body in sys.argv[1:]:
    for span in ParseDict(json.loads(body, object_hook=ids), ExportTraceServiceRequest()).resource_spans[0].scope_spans[0].spans:
        assert 0 < span.start_time_unix_nano < span.end_time_unix_nano
        print(span.name, span.trace_id.hex(), span.parent_span_id.hex(), span.status.message)
"#;
    let bodies: Vec<_> = collector
        .taken()
        .into_iter()
        .inspect(|request| assert_eq!(request.path, "/v1/traces"))
        .map(|request| String::from_utf8(request.body).unwrap())
        .collect();
    let (spans, own) = (
        script(&node, reader, &Vec::from_iter(bodies.iter().map(String::as_str))).ok(),
        inner.split('-').nth(2).unwrap(),
    );
    let whole = format!("w {TRACE} b7ad6b7169203331");
    assert_eq!(
        spans,
        format!(
            "s1 {TRACE} {own} \ns2 {TRACE} {own} \n{whole} \n{whole} stage `s1`: the program exited with status 1\n"
        )
    );
}

#[test]
fn top_shows_what_is_going_on_and_gives_the_terminal_back() {
    let node = Node::with(
        "qos = 'strict'",
        &["spawn = ['cat']\n[[trigger]]\nkind = 'interval'\nevery = '50ms'"],
    );
    eventually("it shows runs", || {
        let page = node.cli(&["top"]).ok();
        let rows: Vec<Vec<_>> =
            page.lines().map(|line| line.split_whitespace().collect()).collect();
        assert_eq!(
            Vec::from_iter(rows[1..].iter().map(|row| row[..2].join(" "))),
            ["strict class", "w v1", "s1 spawn"]
        );
        rows[2][2] != "0" && rows[3][2].ends_with('s')
    });
    let terminal = r#"
import os, pty, sys, termios
pid, screen = pty.fork()
if not pid: termios.tcsetwinsize(0, (24, 120)); os.execv(sys.argv[1], ["tactus", "top"])
shown = b""
while b"q quits" not in shown: shown += os.read(screen, 4096)
os.write(screen, b"q")
assert os.waitpid(pid, 0)[1] == 0 and b"spawn" in shown and termios.tcgetattr(screen)[3] & termios.ECHO
"#;
    script(&node, terminal, &[TACTUS]).ok();
}

#[test]
fn the_api_does_what_its_description_says() {
    let node = Node::with("", &["spawn = ['cat']"]);
    let run = node.store("", "x");
    node.output(&run).bytes();
    let checker = r#"
import json, re, sys, urllib.error, urllib.request
import jsonschema, openapi_spec_validator
base, token, run, source = sys.argv[1:]
def call(method, path):
    request = urllib.request.Request(base + path, b"x" if method == "put" else None, {"authorization": "Bearer " + open(token).read().strip()}, method=method.upper())
    try: return urllib.request.urlopen(request)
    except urllib.error.HTTPError as refusal: return refusal
api = json.load(call("get", "/v1/openapi.json"))
openapi_spec_validator.validate(api)
routed = set(re.findall(r'\.route\(\s*"([^"]+)"', open(source).read()))
assert routed and routed <= set(api["paths"]), routed - set(api["paths"])
operations = [(method == "delete", method, path, one) for path, all in api["paths"].items() for method, one in all.items()]
for _, method, path, operation in sorted(operations, key=lambda it: it[:3]):
    answer = call(method, path.format(name="w", run=run, digest="0" * 64))
    body, kind = answer.read(), answer.headers.get_content_type()
    assert answer.status != 405 and b"no such path" not in body, (method, path)
    assert answer.status >= 400 or str(answer.status) in operation["responses"], (method, path)
    if body:
        schema = operation["responses"].get(str(answer.status), operation["responses"]["default"])["content"][kind].get("schema")
        if schema: jsonschema.validate(json.loads(body), {"allOf": [schema], "components": api["components"]})
"#;
    script(
        &node,
        checker,
        &[
            &node.control,
            node.home("token").to_str().unwrap(),
            &run,
            repository("controller/src/api.rs").to_str().unwrap(),
        ],
    )
    .ok();
}
