//! The warm Python interpreter.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{eventually, noise, repository, send};
use crate::support::python_node;

const APP: &str = r#"
import asyncio, atexit, os, sys, time

calls = 0
atexit.register(lambda: print("leaving after", calls))

async def later():
    await asyncio.sleep(0)
    return "awaited"

def handle(event):
    global calls
    calls += 1
    match event.get("path"):
        case "/count": return calls
        case "/text": return "é"
        case "/json": return {"sum": sum(event.json())}
        case "/bytes": return bytes(event.body)[::-1]
        case "/same": return event.body
        case "/half": return event.body[::2]
        case "/edit": event.edit()[0] += 1
        case "/nothing": return None
        case "/write": event.body[0] = 1
        case "/output": event.output(8)[:2] = b"ab"; event.output(3)
        case "/huge": return bytes(17 << 20)
        case "/set": event.set("response.header.x-n", 7); event.set("content-type", "a/b"); return event.get("response.header.x-n")
        case "/fail": event.fail("no good")
        case "/raise": print("about to"); raise KeyError("k")
        case "/nan": return float("nan")
        case "/exit": os._exit(3) if os.fork() else time.sleep(600)
        case "/hang": time.sleep(600)
        case "/async": return later()

def spoil(event):
    event.edit()[0] = 33
    raise ValueError

def join(event):
    return [bytes(event.part("s2")).decode(), event.part("s9"), event.json()]
"#;

#[test]
fn it_stays_warm_and_takes_every_kind_of_result() {
    let node = python_node(&[]);
    node.write("app.py", APP);
    node.deploy("concurrency = 1\nmax_body = '16MiB'", &["python = 'app:handle'"]).ok();
    assert_eq!([node.call("/count").text(), node.call("/count").text()], ["1", "2"]);
    for (path, body, media_type, output) in [
        ("/text", "", "text/plain; charset=utf-8", "é"),
        ("/json", "[1, 2]", "application/json", r#"{"sum":3}"#),
        ("/bytes", "", "application/octet-stream", ""),
        ("/half", "abcd", "application/octet-stream", "ac"),
        ("/edit", "abc", "application/octet-stream", "bbc"),
        ("/nothing", "abc", "application/octet-stream", ""),
        ("/output", "", "application/octet-stream", "ab\0"),
        ("/set", "", "a/b", "7"),
        ("/async", "", "text/plain; charset=utf-8", "awaited"),
    ] {
        let reply = node.post(path, body);
        assert_eq!(reply.header("content-type"), [media_type], "{path}");
        assert_eq!(reply.text(), output);
    }
    let frame = noise(8 << 20);
    assert!(node.post("/same", &frame).bytes() == frame);
    assert!(node.post("/bytes", &frame).bytes().into_iter().rev().eq(frame));
    for (path, why) in [
        ("/fail", "no good"),
        ("/raise", "KeyError: 'k'"),
        ("/write", "read-only"),
        ("/huge", "max_body"),
        ("/nan", "JSON"),
    ] {
        node.post(path, "x").problem(502, why);
    }
    assert_eq!(node.call("/count").text(), "19");
    node.until_logged("s1: about to");
    node.until_logged("app.py\", line");
    node.deploy("", &["spawn = ['cat']"]).ok();
    node.until_logged("leaving after 19");
}

#[test]
fn an_interpreter_that_dies_or_hangs_is_replaced() {
    let node = python_node(&[]);
    node.write("app.py", APP);
    node.deploy("concurrency = 1", &["python = 'app:handle'\ntimeout = '2s'"]).ok();
    node.call("/exit").problem(502, "the interpreter exited with status 3");
    node.call("/hang").problem(504, "timeout");
    assert_eq!(node.call("/count").text(), "1");
    eventually("one is left", || {
        crate::harness::descendants(node.pid())
            .iter()
            .filter(|(_, line)| line.contains("app:handle"))
            .count()
            == 1
    });
}

#[test]
fn it_edits_a_copy_of_what_others_need_and_reads_a_joins_parts() {
    let node = python_node(&[]);
    node.write("pkg/__init__.py", "");
    node.write("pkg/app.py", APP);
    let stages = [
        "python = 'pkg.app:spoil'\ncatch = 's4'",
        "spawn = ['cat']",
        "python = 'pkg.app:join'",
        "spawn = ['cat']\nnext = { all = ['s2'], join = 's3' }",
    ];
    node.deploy("", &stages).ok();
    assert_eq!(node.post("", "abc").text(), r#"["abc",null,{"s2":"abc"}]"#);
}

#[test]
fn a_function_that_cannot_be_imported_fails_the_deploy() {
    let node = python_node(&[]);
    node.write("app.py", APP);
    node.write("broken.py", "import nowhere");
    for (stage, words) in [
        ("python = 'ap:handle'", "did you mean `app.py`"),
        ("python = 'app.py:handle'", "names no Python function"),
        ("python = 'app:handl'", "has no attribute 'handl'"),
        ("python = 'app:calls'", "is no function"),
        ("python = 'broken:handle'", "No module named 'nowhere'"),
        (
            "python = 'app:handle'\nrequirements = ['nowhere']",
            "No matching distribution found for nowhere",
        ),
        ("python = 'app:handle'\nrequirements = 'needs.txt'", "there is no file `needs.txt`"),
    ] {
        node.deploy("", &[stage]).fails_with(&[words]);
    }
}

#[test]
fn the_example_installs_its_packages_once_and_scores_frames() {
    let node = python_node(&[]);
    let example = |name| repository("functions/examples/cell/camera").join(name);
    let installed = || {
        Vec::from_iter(fs::read_dir(node.home("packages/scratches")).unwrap().map(|folder| {
            fs::metadata(folder.unwrap().path().join(".python")).unwrap().modified().unwrap()
        }))
    };
    let [first, second] = [(); 2].map(|()| {
        node.cli(&["deploy", example("").to_str().unwrap()]).ok();
        installed()
    });
    assert_eq!((first.len(), first), (1, second));
    let call =
        |frame: &[u8]| send("POST", &format!("{}/invoke/scratches", node.listen), &[], frame);
    let score = |name| {
        serde_json::from_slice::<Value>(&call(&fs::read(example(name)).unwrap()).bytes()).unwrap()
    };
    assert_eq!(score("clean.pgm"), json!({ "score": 0.0, "scratched": false }));
    call(b"no frame").problem(502, "binary PGM");

    let scores = crate::local::client(&node).subscribe("scores").unwrap();
    node.cli(&["topic", "pub", "frames", "-f", example("scratched.pgm").to_str().unwrap()]).ok();
    let is_scratched =
        |event: tactus_client::Event| event.body().ends_with(br#""scratched":true}"#);
    assert!((0..2).any(|_| is_scratched(crate::local::next(&scores))));

    node.cli(&["remove", "scratches"]).ok();
    eventually("its packages go", || {
        node.deploy("", &["spawn = ['cat']"]).ok();
        fs::read_dir(node.home("packages/scratches")).unwrap().count() == 0
    });
}
