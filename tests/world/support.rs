//! What several of these tests need.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{env, thread};

use serde_json::Value;
use tactus_testbed::Daemon;

use crate::harness::{Node, Ran, TACTUS, eventually, repository, run};

/// Adds its input to a file in the state folder and passes it on. It fails on `bad`.
pub const RECORD: &str = r#"
import os
def handle(event):
    text = str(event.body, "utf-8")
    if text == "bad" and not os.path.exists(os.environ["TACTUS_STATE"] + "/mended"):
        raise ValueError("a bad one")
    with open(os.environ["TACTUS_STATE"] + "/seen", "a") as seen:
        seen.write(" ".join([text, *(event.get(key, "-") for key in os.environ["SHOW"].split())]) + "\n")
    return text.upper()
"#;

/// What Cargo has built beside the binary.
pub fn built(name: &str) -> PathBuf {
    PathBuf::from(TACTUS).with_file_name(name)
}

/// A node whose `python3` is the tests', and whose pip gets its wheels from loopback.
pub fn python_node(arguments: &[&str]) -> Node {
    let mut node = Node::stopped();
    up_with_python(&mut node, arguments);
    node
}

pub fn up_with_python(node: &mut Node, arguments: &[&str]) {
    let wheels = Server::start(|request| match request.path.strip_prefix('/').unwrap() {
        "" => {
            let names = fs::read_dir(repository(".tools/wheels"))
                .unwrap()
                .map(|file| file.unwrap().file_name());
            names.map(|name| format!("<a href={name:?}>wheel</a>")).collect::<String>().into()
        }
        name => fs::read(repository(".tools/wheels").join(name)).unwrap(),
    });
    let search =
        format!("PATH={}:{}", repository(".tools/python/bin").display(), env::var("PATH").unwrap());
    node.up(
        &["env", &search, "PIP_NO_INDEX=1", &format!("PIP_FIND_LINKS={}/", wheels.url)],
        arguments,
    );
}

/// Deploys [`RECORD`] with these tables after it. It writes the attributes in `show` too.
pub fn record(node: &Node, keys: &str, show: &str, tables: &str) {
    node.write("record.py", RECORD);
    node.deploy(keys, &[&format!("python = 'record:handle'\nenv.SHOW = '{show}'\n{tables}")]).ok();
}

/// Waits until [`RECORD`] has written this many lines.
#[track_caller]
pub fn seen(node: &Node, count: usize) -> Vec<String> {
    eventually("the events come", || node.state("seen").matches('\n').count() >= count);
    node.state("seen").lines().map(String::from).collect()
}

/// Waits until there are this many.
#[track_caller]
pub fn dead_letters(node: &Node, count: u64) -> Vec<Value> {
    eventually("the dead letters come", || node.stored()[2] == count);
    node.cli(&["runs", "--status", "failed", "--json"]).json()["runs"].as_array().unwrap().clone()
}

/// Runs a script with the libraries of `tests/requirements.txt`, in the project's folder.
pub fn script(node: &Node, source: &str, arguments: &[&str]) -> Ran {
    let python = repository(".tools/python/bin/python3");
    run(node
        .command(&[python.to_str().unwrap(), "-c", source])
        .args(arguments)
        .env("NO_PROXY", "*"))
}

/// A program in the background, whose output and errors go to one file.
pub struct Background {
    pub daemon: Daemon,
    file: tempfile::NamedTempFile,
}

impl Background {
    pub fn start(mut command: Command) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        let log = File::options().append(true).open(file.path()).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        Self { daemon: Daemon::spawn(command), file }
    }

    pub fn said(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.file.path()).unwrap()).into()
    }

    #[track_caller]
    pub fn until(&self, words: &str) {
        eventually(words, || self.said().contains(words));
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("it said: {}", self.said());
        }
    }
}

#[derive(Debug, Clone)]
pub struct Request {
    pub path: String,
    /// In lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

/// An HTTP server that keeps the requests that it has answered with 200.
pub struct Server {
    pub url: String,
    pub status: Arc<AtomicU16>,
    taken: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(answer: fn(&Request) -> Vec<u8>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (status, taken) = (Arc::new(AtomicU16::new(200)), Arc::<Mutex<Vec<_>>>::default());
        let server = Self { url, status: status.clone(), taken: taken.clone() };
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(request) = Request::read(&mut BufReader::new(&stream)) else { continue };
                let (body, status) = (answer(&request), status.load(Relaxed));
                taken.lock().unwrap().extend((status == 200).then_some(request));
                let head = format!(
                    "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-type: text/html\r\ncontent-length: {}\r\n\r\n",
                    body.len()
                );
                let _ = stream.write_all(&[head.into_bytes(), body].concat());
            }
        });
        server
    }

    pub fn taken(&self) -> Vec<Request> {
        self.taken.lock().unwrap().clone()
    }
}

impl Request {
    fn read(stream: &mut impl BufRead) -> Option<Self> {
        let mut lines = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let path = lines.next()?.split(' ').nth(1)?.into();
        let header = |line: String| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()))
        };
        let mut request =
            Self { path, headers: lines.filter_map(header).collect(), body: Vec::new() };
        let length = request.header("content-length").parse().unwrap_or(0);
        stream.take(length).read_to_end(&mut request.body).ok().map(|_| request)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }
}
