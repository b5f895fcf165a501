//! The Rust SDK, as both kinds of handler.

use crate::harness::{Kind, Node, noise, repository, run};

fn one_source_serves(kind: Kind, rustc: &str) {
    let node = Node::start();
    let build = |source: &str, arguments: &[&str]| {
        run(node.command(&[rustc, "--edition=2024"]).arg(repository(source)).args(arguments)).ok()
    };
    build("functions/rust/src/lib.rs", &["--crate-type=rlib", "--crate-name=tactus_sdk"]);
    let flags = ["--crate-type=cdylib", "-L.", "--extern=tactus_sdk", "-Cstrip=symbols", "-o", "f"];
    build("tests/functions/counter.rs", &flags);
    node.deploy("concurrency = 1", &[&kind.key("f")]).ok();

    assert_eq!(node.post("/upper", "abc").text(), "ABC");
    assert!(node.post("/twice", noise(1 << 20)).bytes() == noise(1 << 20).repeat(2));
    node.call("/error").problem(502, "an error");
    assert_eq!(node.call("").header("x-count"), ["104"]);
    node.call("/panic").problem(502, "a panic");
    assert_eq!(node.call("").header("x-count"), ["101"]);
    node.deploy("", &["spawn = ['cat']"]).ok();
    node.until_logged("stopped at 101");
}

#[test]
fn as_a_library() {
    one_source_serves(Kind::Dlf, "rustc");
}

#[test]
fn as_wasm() {
    one_source_serves(Kind::Wasm, repository(".tools/bin/rustc-wasm").to_str().unwrap());
}
