//! A node in a folder of its own.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{Ran, Reply, TACTUS, descendants, eventually, kill, run, send};

/// Its tests' workflow is always called `w`, and that workflow's stages `s1`, `s2` and so on.
pub struct Node {
    pub listen: String,
    pub strict_listen: String,
    pub control: String,
    child: Option<Child>,
    folder: TempDir,
}

impl Node {
    pub fn start() -> Self {
        let mut node = Self::stopped();
        node.up(&[], &[]);
        node
    }

    /// A node that serves these stages.
    pub fn with(keys: &str, stages: &[&str]) -> Self {
        let node = Self::start();
        node.deploy(keys, stages).ok();
        node
    }

    /// A node with this node file.
    pub fn configured(node_file: &str) -> Self {
        let mut node = Self::stopped();
        node.write("node.toml", node_file);
        node.up(&[], &["--config", "node.toml"]);
        node
    }

    pub fn stopped() -> Self {
        let folder = tempfile::Builder::new().prefix("tactus test é ").tempdir().unwrap();
        fs::create_dir(folder.path().join("project")).unwrap();
        let [listen, strict_listen, control] = Default::default();
        Self { listen, strict_listen, control, child: None, folder }
    }

    /// Runs `tactus up` with these arguments, through the command `wrapper`.
    pub fn up(&mut self, wrapper: &[&str], arguments: &[&str]) {
        let ports = ["--listen", "--strict-listen", "--control"].map(|flag| [flag, "127.0.0.1:0"]);
        let words = [wrapper, &[TACTUS, "up", "--json"], ports.as_flattened(), arguments].concat();
        let mut child = self.command(&words).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        self.child = Some(child);
        let urls: Value = serde_json::from_str(&line).expect("the node says where it listens");
        [self.listen, self.strict_listen, self.control] =
            ["listen", "strict_listen", "control"].map(|key| urls[key].as_str().unwrap().into());
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        kill(self.pid(), signal);
        self.wait()
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.take().unwrap().wait().unwrap()
    }

    /// A command in the project's folder, which finds this node.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(self.path("")).env("TACTUS_HOME", self.home(""));
        command.env("TACTUS_PLUGINS", tactus_testbed::plugins());
        command.env_remove("TACTUS_URL").env_remove("TACTUS_TOKEN").env("OF_THE_NODE", "private");
        command
    }

    pub fn cli(&self, arguments: &[&str]) -> Ran {
        run(self.command(&[TACTUS]).args(arguments))
    }

    /// A path in the project's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("project").join(name)
    }

    pub fn home(&self, name: &str) -> PathBuf {
        self.folder.path().join("home").join(name)
    }

    /// Writes a file of the project. A script is made executable.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, &content).unwrap();
        if content.as_ref().starts_with(b"#!") {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        path
    }

    pub fn write_workflow(&self, keys: &str, stages: &[&str]) {
        let stage = |(keys, n)| format!("\n[[stage]]\nname = \"s{n}\"\n{keys}\n");
        let stages: String = stages.iter().zip(1..).map(stage).collect();
        self.write("workflow.toml", format!("name = \"w\"\n{keys}\n{stages}"));
    }

    pub fn deploy(&self, keys: &str, stages: &[&str]) -> Ran {
        self.write_workflow(keys, stages);
        self.cli(&["deploy", "."])
    }

    /// Deploys a second workflow, and returns where to call it.
    pub fn deploy_as(&self, name: &str, keys: &str, stage: &str) -> String {
        self.write(
            "other.toml",
            format!("name = '{name}'\n{keys}\n[[stage]]\nname = 's'\n{stage}"),
        );
        self.cli(&["deploy", "other.toml", "--json"]).json()["url"].as_str().unwrap().into()
    }

    /// Waits until this many events are in the queue.
    pub fn until_waiting(&self, events: usize) {
        eventually("the events queue up", || self.describe()["runs"]["waiting"] == events);
    }

    /// The niceness, the real-time priority and the policy of one of its threads.
    pub fn thread_policy(&self, name: &str) -> String {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
        let mut stats =
            threads.filter_map(|task| fs::read_to_string(task.path().join("stat")).ok());
        let stat = stats.find(|stat| stat.contains(&format!("({name})"))).unwrap();
        [18, 39, 40].map(|field| stat.split(' ').nth(field).unwrap()).join(" ")
    }

    pub fn describe(&self) -> Value {
        self.cli(&["describe", "w", "--json"]).json()
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}/invoke/w{path}", self.listen)
    }

    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Reply {
        send("POST", &self.url(path), &[], body.as_ref())
    }

    pub fn call(&self, path: &str) -> Reply {
        self.post(path, "")
    }

    /// Asks for an async run.
    pub fn offer(&self, path: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Reply {
        send(
            "POST",
            &self.url(path),
            &[&[("prefer", "respond-async")], headers].concat(),
            body.as_ref(),
        )
    }

    /// Starts an async run, and returns its id.
    #[track_caller]
    pub fn store(&self, path: &str, body: impl AsRef<[u8]>) -> String {
        self.offer(path, &[], body).run()
    }

    pub fn record(&self, run: &str) -> Value {
        serde_json::from_slice(
            &send("GET", &format!("{}/runs/{run}", self.listen), &[], ()).bytes(),
        )
        .unwrap()
    }

    /// What an async run came to, once it has ended.
    #[track_caller]
    pub fn output(&self, run: &str) -> Reply {
        eventually("the run ends", || self.record(run)["finished_us"].is_u64());
        send("GET", &format!("{}/runs/{run}/output", self.listen), &[], ())
    }

    /// How many async runs are unfinished, have succeeded and have failed.
    pub fn stored(&self) -> [u64; 3] {
        let listing = self.cli(&["runs", "--json", "--limit", "0"]).json();
        ["unfinished", "succeeded", "failed"].map(|count| listing[count].as_u64().unwrap())
    }

    /// Kills it, and starts it again.
    pub fn crash(&mut self) {
        self.stop(Signal::KILL);
        self.up(&[], &[]);
    }

    #[track_caller]
    pub fn until_arena_is_empty(&self) {
        eventually("the arena is empty", || self.describe()["runs"]["bytes_held"] == 0);
    }

    /// A file in the workflow's `$TACTUS_STATE`, or nothing.
    pub fn state(&self, name: &str) -> String {
        fs::read_to_string(self.home("state/w").join(name)).unwrap_or_default()
    }

    pub fn put_state(&self, name: &str) {
        fs::create_dir_all(self.home("state/w")).unwrap();
        fs::write(self.home("state/w").join(name), "").unwrap();
    }

    /// Waits until this many calls to the probe's `/hold` have begun.
    pub fn until_holding(&self, calls: usize) {
        eventually("the calls begin", || self.state("holding").len() == calls);
    }

    #[track_caller]
    pub fn until_logged(&self, words: &str) {
        eventually(words, || self.cli(&["logs", "w"]).ok().contains(words));
    }

    /// The descendants whose command line starts like this.
    pub fn processes(&self, command: &str) -> Vec<u32> {
        let all = descendants(self.pid()).into_iter();
        all.filter(|(_, line)| line.starts_with(command)).map(|(pid, _)| pid).collect()
    }

    pub fn workers(&self) -> Vec<u32> {
        self.processes("tactus worker")
    }

    /// The bytes of memory behind each arena.
    pub fn arenas(&self) -> Vec<u64> {
        let open = fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().flatten();
        open.map(|entry| entry.path())
            .filter(|fd| fs::read_link(fd).is_ok_and(|to| to.to_string_lossy().contains("arena")))
            .filter_map(|fd| Some(fs::metadata(fd).ok()?.blocks() * 512))
            .collect()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.child.is_some() {
            self.stop(Signal::KILL);
        }
        // A killed node leaves its read-only folders behind.
        run(Command::new("chmod").args(["-R", "u+w"]).arg(self.folder.path()));
    }
}
