//! Callers that send too much, or too slowly.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use crate::harness::{Kind, Node, eventually, probe, send};
use crate::hosts::everywhere;

fn connect(node: &Node, first: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&node.listen["http://".len()..]).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    stream.write_all(first.as_bytes()).unwrap();
    stream
}

fn status(stream: &mut TcpStream) -> String {
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start[9..]).into()
}

#[test]
fn slow_clients_are_cut_off_and_an_idle_or_waiting_one_is_not() {
    everywhere(|site| {
        let node = site.up("");
        node.deploy("timeout = '5m'", &[&probe(Kind::Dlf)]).ok();
        let request =
            |path: &str, rest: &str| format!("POST /invoke/w{path} HTTP/1.1\r\nhost: a\r\n{rest}");
        let mut idle = connect(&node, "\r\n");
        let mut waiting = connect(&node, &request("/hold?go", "\r\n"));
        let _deaf = connect(&node, &request("/fill?30000000", "\r\n"));
        // The preface, empty settings, and a request in literal headers. It gives no credit for the reply.
        let path = b"/invoke/w/fill?3000000";
        let headers =
            [b"\x83\x86\x04".as_slice(), &[path.len() as u8], path, b"\x01\x01a"].concat();
        let mut miser = connect(&node, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0");
        miser
            .write_all(&[&[0, 0, headers.len() as u8, 1, 5, 0, 0, 0, 1], &headers[..]].concat())
            .unwrap();
        eventually("both replies wait", || node.describe()["runs"]["succeeded"] == 2);
        let mut steady = connect(&node, &request("/fill?9000000", "connection: close\r\n\r\n"));
        thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..40 {
                    steady.read_exact(&mut [0; 20_000]).unwrap();
                    thread::sleep(Duration::from_secs(1));
                }
                assert!(std::io::copy(&mut steady, &mut std::io::sink()).unwrap() > 8_200_000);
            });
            for start in ["x-slow: ", "content-length: 100000\r\n\r\n"] {
                let mut stream = connect(&node, &request("", start));
                let mut dripping = stream.try_clone().unwrap();
                scope.spawn(move || {
                    (0..200)
                        .take_while(|_| dripping.write_all(b"x").is_ok())
                        .for_each(|_| thread::sleep(Duration::from_millis(700)));
                });
                scope.spawn(move || {
                    assert_eq!(status(&mut stream), "408", "{start}");
                    let _ = stream.shutdown(std::net::Shutdown::Both);
                });
            }
        });
        eventually("the unread replies are let go", || {
            node.describe()["runs"]["bytes_held"].as_u64() < Some(1 << 20)
        });
        node.put_state("go");
        idle.write_all(request("", "\r\n").as_bytes()).unwrap();
        assert_eq!([status(&mut waiting), status(&mut idle)], ["200", "200"]);
    });
}

#[test]
fn too_much_is_refused_at_once() {
    everywhere(|site| {
        let node = site.up("[class.best-effort]\nconnections = 4");
        node.deploy("", &[&probe(Kind::Dlf)]).ok();
        let head = |headers: &str| format!("POST /invoke/w HTTP/1.1\r\nhost: a\r\n{headers}\r\n");
        let refusal = |request: String| {
            let mut answer = String::new();
            eventually("there is a connection to spare", || {
                answer = status(&mut connect(&node, &request));
                answer != "503"
            });
            answer
        };
        assert_eq!(refusal(head("content-length: 70000000\r\n")), "413");
        assert_eq!(refusal(head(&"x-a: 1\r\n".repeat(100))), "431");
        assert_eq!(refusal(head(&format!("cookie: {}\r\n", "x".repeat(140_000)))), "431");
        assert_eq!(refusal(head(&format!("cookie: {}\r\n", "x".repeat(60_000)))), "200");
        let _held = [(); 8].map(|()| connect(&node, ""));
        assert_eq!(status(&mut connect(&node, "")), "503");
        send("GET", &format!("{}/healthz", node.strict_listen), &[], ()).bytes();
    });
}

#[test]
fn a_file_that_is_too_deep_or_too_long_is_refused() {
    let node = Node::stopped();
    let stage = |n| format!("[[stage]]\nname = 's{n}'\nspawn = ['cat']\n");
    for (rest, words) in [
        (format!("require = {}", "[".repeat(100_000)), "recurs"),
        (format!("queue = {}", "{ a = ".repeat(100_000)), "recurs"),
        (format!("{}a = 1", "a.".repeat(100_000)), "recursion"),
        ((0..1001).map(stage).collect(), "more than 1000 stages"),
        ("#".repeat(2 << 20), "larger than 1.0 MiB"),
    ] {
        node.write("workflow.toml", format!("name = 'w'\n{rest}"));
        let check = node.cli(&["check", "."]);
        assert!(check.stderr.len() < 10_000, "{} bytes about {words}", check.stderr.len());
        check.fails_with(&[words]);
    }
}
