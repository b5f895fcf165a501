//! The REST API, as a client other than the CLI meets it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::{Kind, Node, Reply, eventually, probe, send};

/// The SHA-256 of `abc`.
const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

fn api(node: &Node, method: &str, path: &str, body: &str) -> Reply {
    let token = format!("Bearer {}", fs::read_to_string(node.home("token")).unwrap().trim());
    let headers = [("authorization", &*token), ("content-type", "application/json")];
    send(method, &format!("{}{path}", node.control), &headers, body)
}

#[test]
fn every_path_needs_the_token_and_no_function_sees_it() {
    let node = Node::with("", &[&probe(Kind::Dlf)]);
    for path in ["/v1/node", "/v1/workflows", "/v1/workflows/w/logs", "/invoke/w", "/other"] {
        for headers in [&[][..], &[("authorization", "Bearer ")], &[("authorization", "Bearer x")]]
        {
            send("GET", &format!("{}{path}", node.control), headers, ()).problem(401, "token");
        }
    }
    assert_eq!(api(&node, "POST", "/invoke/w/get?header.authorization", "").text(), "(none)");
    assert_eq!(fs::metadata(node.home("token")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn idle_connections_do_not_keep_the_port_full() {
    let node = Node::start();
    let connect = |_| std::net::TcpStream::connect(&node.control["http://".len()..]).unwrap();
    let _idle: Vec<_> = (0..130).map(connect).collect();
    eventually("the API answers", || node.cli(&["list"]).code == Some(0));
}

#[test]
fn a_workflow_is_deployed_in_two_requests() {
    let node = Node::start();
    let source = "name = 'w'\n[[stage]]\nname = 's'\nspawn = ['cat', 'a']";
    let deploy = |source: &str, path: &str| {
        let bundle = json!({ "source": source, "files": { path: { "digest": ABC } } });
        api(&node, "POST", "/v1/workflows", &bundle.to_string())
    };
    deploy(source, "a").problem(422, "`a` was not uploaded");
    let artifact = format!("/v1/artifacts/{ABC}");
    api(&node, "PUT", &artifact, "abd").problem(400, "does not match");
    api(&node, "PUT", "/v1/artifacts/..%2Ftoken", "abc").problem(400, "SHA-256");
    assert_eq!(api(&node, "PUT", &artifact, "abc").status, 204);

    deploy(source, "x/../../a").problem(422, "no plain path");
    deploy(&source.replace("spawn", "spwan"), "a").problem(422, "line 4: unknown key `spwan`");
    api(&node, "POST", "/v1/workflows", "{").problem(400, "JSON");
    assert_eq!(deploy(source, "a").status, 201);
    assert_eq!(node.call("").text(), "abc");
}
