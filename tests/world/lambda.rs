//! Handlers on AWS's own runtime clients.

use serde_json::Value;

use crate::harness::{Node, Reply, send, shell};
use crate::support::{built, python_node};

const APP: &str = r#"
import os, socket, time

def handler(event, context):
    if event.get("do") == "raise": raise ValueError("no good")
    if event.get("do") == "exit": os._exit(3)
    if event.get("do") == "hang": time.sleep(600)
    if event.get("do") == "dial": socket.create_connection(tuple(event["to"]), 5)
    print("handled")
    return {"event": event, "pid": os.getpid(), "left": context.get_remaining_time_in_millis(),
            "id": context.aws_request_id, "name": context.function_name,
            "api": os.environ["AWS_LAMBDA_RUNTIME_API"], "trace": os.environ.get("_X_AMZN_TRACE_ID")}
"#;
const STAGE: &str =
    "lambda = ['python3', '-m', 'awslambdaric', 'app.handler']\nrequirements = ['awslambdaric']\n";

fn json(reply: Reply) -> Value {
    serde_json::from_slice(&reply.bytes()).unwrap()
}

#[test]
fn a_python_handler_runs_unchanged_and_stays_warm() {
    let node = python_node(&[]);
    node.write("app.py", APP);
    node.deploy("concurrency = 1\ntimeout = '20s'", &[&shell("sleep 0.1; cat"), STAGE]).ok();
    let trace = [("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")];
    let reply = send("POST", &node.url(""), &trace, r#"{"a": "é"}"#);
    assert_eq!(reply.header("content-type"), ["application/json"]);
    let (run, first) = (reply.header("tactus-run")[0].to_owned(), json(reply));
    assert_eq!([&first["event"]["a"], &first["id"], &first["name"]], ["é", &run, "w"]);
    assert_eq!(
        first["trace"],
        "Root=1-0af76519-16cd43dd8448eb211c80319c;Parent=b7ad6b7169203331;Sampled=1"
    );
    assert!((1..=19_900).contains(&first["left"].as_u64().unwrap()), "{first}");
    node.until_logged("s2: handled");

    node.post("", r#"{"do": "raise"}"#).problem(502, "ValueError: no good");
    node.post("", "no JSON").problem(502, "Runtime.UnmarshalError");
    let port = node.listen.rsplit(':').next().unwrap();
    node.post("", format!(r#"{{"do": "dial", "to": ["127.0.0.1", {port}]}}"#))
        .problem(502, "ConnectionRefusedError");
    assert_eq!(json(node.call(""))["pid"], first["pid"]);
    node.post("", r#"{"do": "exit"}"#).problem(502, "exited with status 3");
    assert_ne!(json(node.call(""))["pid"], first["pid"]);

    node.deploy("", &[&format!("{STAGE}timeout = '2s'\nnetwork = true")]).ok();
    node.post("", r#"{"do": "hang"}"#).problem(504, "timeout");
    let answer = json(node.call(""));
    assert!(answer["left"].as_u64() <= Some(2000));
    // It now shares the host's loopback, and still hangs up on anyone else.
    let next =
        format!("http://{}/2018-06-01/runtime/invocation/next", answer["api"].as_str().unwrap());
    let stranger = std::net::TcpStream::connect(answer["api"].as_str().unwrap()).unwrap();
    std::io::Write::write_all(&mut &stranger, format!("GET {next} HTTP/1.1\r\n\r\n").as_bytes())
        .unwrap();
    assert_eq!(json(node.call(""))["pid"], answer["pid"]);
    assert!(!matches!(std::io::Read::read(&mut &stranger, &mut [0]), Ok(1)));

    node.write("app.py", "import nowhere");
    node.deploy("", &[STAGE]).fails_with(&["Runtime.ImportModuleError", "nowhere"]);
}

#[test]
fn so_does_a_rust_one() {
    let node = Node::start();
    std::fs::copy(built("examples/lambda"), node.path("bootstrap")).unwrap();
    node.deploy("concurrency = 1", &["lambda = ['./bootstrap']"]).ok();
    let first = json(node.post("", r#"{"n": 21}"#));
    assert_eq!(first["twice"], 42);
    node.post("", "{}").problem(502, "there is no number");
    assert_eq!(json(node.post("", r#"{"n": 1}"#))["pid"], first["pid"]);
    node.deploy("", &["lambda = ['true']"])
        .fails_with(&["before it asked for an event, the program exited"]);
}
