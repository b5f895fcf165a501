//! Two hosts with one adapter, and a probe on each.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use tactus_model::{NodeFile, Wish};
use tactus_testbed::{Daemon, Host, Network, channel, plugins};
use tempfile::TempDir;

/// The channel that is on trial listens on the first two, and RDMA's packets go to the last.
pub const PORTS: &str = "7500, 7501, 4791";

const GATES: &str = "gates = { cycle = '20ms', guard = '2ms', windows = \
    [{ class = 'best-effort', length = '8ms' }, { class = 'strict', length = '12ms' }] }";

pub struct Bed {
    pub network: Network,
    pub adapter: &'static str,
    hosts: [Host; 2],
    /// `taprio` is `tsn` with the kernel's help.
    name: &'static str,
    folder: TempDir,
}

impl Bed {
    pub fn new(name: &'static str) -> Self {
        let (network, folder) = (Network::new(), TempDir::new().expect("a folder"));
        let hosts =
            if name == "rdma" { network.rdma_pair() } else { [(); 2].map(|()| network.host()) };
        network.split_batches();
        let bed =
            Self { network, adapter: name.replace("taprio", "tsn").leak(), hosts, name, folder };
        bed.write("key", "a key for tests, of over thirty-two bytes");
        if name == "example" {
            let abi = Path::new(env!("CARGO_MANIFEST_DIR")).join("../abi");
            let mut cc = Command::new("cc");
            cc.args([
                "-shared",
                "-fPIC",
                "-Wall",
                "-Wextra",
                "-Werror",
                "-Iinclude",
                "example.c",
                "-o",
            ]);
            assert!(
                cc.arg(bed.path("libtactus_example.so"))
                    .current_dir(abi)
                    .status()
                    .expect("cc")
                    .success()
            );
        }
        for end in 0..2 {
            bed.configure(end, &[bed.on_trial(end)]);
            if name == "taprio" {
                bed.hosts[end].widen();
                let file =
                    NodeFile::parse(&fs::read_to_string(bed.path(end)).expect("it is there"), None);
                let gates =
                    file.expect("it is sound").channels.remove(0).gates.expect("it has gates");
                bed.hosts[end]
                    .run(|| tactus_tsn::qdiscs::install("eth0", None, &gates))
                    .expect("taprio");
            }
        }
        bed
    }

    fn path(&self, name: impl ToString) -> std::path::PathBuf {
        self.folder.path().join(name.to_string())
    }

    pub fn write(&self, name: impl ToString, text: &str) {
        fs::write(self.path(name), text).expect("the folder is ours");
    }

    pub fn on_trial(&self, end: usize) -> String {
        match self.adapter {
            "tsn" => channel("tsn", self.hosts[end].address(), 7500) + GATES,
            "example" => channel(
                &self.path("libtactus_example.so").to_string_lossy(),
                self.hosts[end].address(),
                7500,
            ),
            adapter => channel(adapter, self.hosts[end].address(), 7500),
        }
    }

    /// One that the probes' wish likes less.
    pub fn spare(&self, end: usize) -> (&'static str, String) {
        let (adapter, more) = if self.adapter == "udp" { ("tsn", GATES) } else { ("udp", "") };
        (adapter, channel(adapter, self.hosts[end].address(), 7400) + more)
    }

    pub fn configure(&self, end: usize, channels: &[String]) {
        self.write(
            end,
            &format!(
                "name = 'n'\ncluster = {{ nats = ['none'], key_file = 'key' }}\n{}",
                channels.join("\n")
            ),
        );
    }

    pub fn probe(&self, end: usize) -> Probe {
        let is_fast = !matches!(self.adapter, "udp" | "tsn");
        let wish =
            Wish { accelerated: is_fast, busy_poll: true, time_sensitive: self.adapter == "tsn" };
        // Under taprio, only a class with a window of its own has launch times.
        let class = if self.name == "taprio" { "strict" } else { "best-effort" };
        let mut command = self.hosts[end].command(env!("CARGO_BIN_EXE_channel-probe"));
        command
            .args(["obey", class, &wish.index().to_string()])
            .args([self.path(end), self.path(1 - end)]);
        command.env("TACTUS_PLUGINS", plugins()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut daemon, (said, lines)) = (Daemon::spawn(command), mpsc::channel());
        let output = BufReader::new(daemon.child.stdout.take().expect("it is piped"));
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| said.send(line))
        });
        let mut probe = Probe { daemon, lines, frames: Vec::new(), changes: Vec::new() };
        probe.until("ready");
        probe
    }

    pub fn probes(&self) -> [Probe; 2] {
        [0, 1].map(|end| self.probe(end))
    }
}

pub struct Probe {
    daemon: Daemon,
    lines: Receiver<String>,
    /// The number and the size of each that has come.
    pub frames: Vec<(usize, usize)>,
    /// Each `up` and `down`.
    pub changes: Vec<String>,
}

impl Probe {
    pub fn tell(&mut self, line: &str) {
        writeln!(self.daemon.child.stdin.as_ref().expect("it is piped"), "{line}")
            .expect("it listens");
    }

    #[track_caller]
    fn next(&mut self) -> String {
        let Ok(line) = self.lines.recv_timeout(Duration::from_secs(120)) else {
            panic!(
                "the probe said no more, after {} frames and {:?}",
                self.frames.len(),
                self.changes
            );
        };
        let number = |text: &str| text.parse().expect("it is a number");
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["frame", first, second] => self.frames.push((number(first), number(second))),
            ["up" | "down"] => self.changes.push(line.clone()),
            _ => {}
        }
        line
    }

    /// Waits for a line that starts like this, and returns the rest of it.
    #[track_caller]
    pub fn until(&mut self, start: &str) -> String {
        loop {
            if let Some(rest) = self.next().strip_prefix(start) {
                return rest.trim().into();
            }
        }
    }

    /// Waits until so many have come in all, without the peer's going down meanwhile.
    #[track_caller]
    pub fn until_frames(&mut self, count: usize) {
        while self.frames.len() < count {
            assert_ne!(self.next(), "down", "after {} frames", self.frames.len());
        }
    }

    pub fn held(&mut self) -> usize {
        self.tell("held");
        self.until("held").parse().expect("it is a number")
    }
}
