//! The HTTP trigger.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use crate::harness::{Kind, Node, noise, probe, run, send};

#[test]
fn http2_carries_bodies_and_attributes() {
    let node = Node::with("", &[&probe(Kind::Dlf)]);
    node.write("body", noise(5 << 20));
    let curl = |path, arguments: &[&str]| {
        let mut curl = node.command(&["curl", "-sS", "--noproxy", "*", "--http2-prior-knowledge"]);
        run(curl.args(arguments).arg(node.url(path))).ok()
    };
    assert_eq!(curl("", &["--data-binary", "@body", "-o", "echo", "-w", "%{http_version}"]), "2");
    assert!(std::fs::read(node.path("echo")).unwrap() == noise(5 << 20));
    assert!(curl("/version", &["--head"]).contains("content-length: 1\r\n"));
    assert_eq!(curl("/get?header.host", &[]), node.listen["http://".len()..]);
    assert_eq!(curl("/get?header.cookie", &["-H", "cookie: a=1", "-H", "cookie: b=2"]), "a=1; b=2");
}

#[test]
fn a_body_is_bounded_with_or_without_a_length() {
    let node = Node::with("max_body = '1MiB'", &[&probe(Kind::Dlf)]);
    let chunked = |size| {
        let body = ureq::SendBody::from_owned_reader(std::io::Cursor::new(noise(size)));
        send("POST", &node.url(""), &[], body)
    };
    assert!(chunked(1 << 20).bytes() == noise(1 << 20));
    chunked((1 << 20) + 1).problem(413, "1.0 MiB");
    // Far more than the sockets hold: the client must still get to read the refusal.
    node.post("", noise(30 << 20)).problem(413, "1.0 MiB");
    let header = "h".repeat(50_000);
    let headers = ["a", "b", "c"].map(|name| (name, &*header));
    send("POST", &node.url(""), &headers, "").problem(431, "128.0 KiB");
}

#[test]
fn other_paths_are_answered() {
    let node = Node::start();
    assert_eq!(send("GET", &format!("{}/healthz", node.listen), &[], ()).text(), "ok\n");
    assert_eq!(send("GET", &format!("{}/healthz", node.strict_listen), &[], ()).text(), "ok\n");
    node.post("", noise(8 << 20)).problem(404, "no workflow is named `w`");
    send("GET", &format!("{}/v1/workflows", node.listen), &[], ()).problem(404, "/invoke/NAME");
    send("GET", &format!("{}/v1/workflows", node.listen), &[], ()).problem(404, "control port");
    send("GET", &format!("{}/w", node.listen), &[], ()).problem(404, "/invoke/NAME");
}

#[test]
fn a_function_cannot_inject_a_header() {
    let script = r#"printf 'response.header.x-a=1\rx-b: 2\n' > "$TACTUS_SET""#;
    let node = Node::with("", &[&format!("spawn = ['sh', '-c', {script:?}]")]);
    let reply = node.call("");
    assert!(reply.header("x-b").is_empty());
    reply.problem(502, "control characters");
}

#[test]
fn callers_each_get_their_own_answer() {
    let isolated = probe(Kind::Wasm) + "\nisolate = true";
    let node = Node::with("", &[&probe(Kind::Dlf), &isolated, &probe(Kind::Dlf)]);
    thread::scope(|scope| {
        for caller in 0..16 {
            let node = &node;
            scope.spawn(move || {
                for call in 0..200 {
                    let body = format!("{caller}/{call};").repeat(call * call % 3000);
                    assert!(node.post("/copy", &body).text() == body);
                }
            });
        }
    });
    assert_eq!(node.describe()["runs"]["succeeded"], 3200);
}

#[test]
fn a_body_that_breaks_off_starts_no_run() {
    let node = Node::with("", &[&probe(Kind::Dlf)]);
    let mut stream = TcpStream::connect(&node.listen["http://".len()..]).unwrap();
    write!(stream, "POST /invoke/w/state?x HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf").unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    stream.read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(node.call("/state?y").text(), "y");
}

#[test]
fn slow_senders_hold_up_no_one() {
    let node = Node::with("max_body = '256MiB'", &[&probe(Kind::Dlf)]);
    let announce = |_| {
        let mut stream = TcpStream::connect(&node.listen["http://".len()..]).unwrap();
        write!(stream, "POST /invoke/w HTTP/1.1\r\nContent-Length: {}\r\n", 256 << 20).unwrap();
        // Hyper sends `100 Continue` once the node has made room for the body.
        write!(stream, "Expect: 100-continue\r\n\r\n").unwrap();
        stream.read_exact(&mut [0; 25]).unwrap();
        stream
    };
    let _uploads: Vec<_> = (0..40).map(announce).collect();
    assert_eq!(node.post("", "x").text(), "x");
}
