//! Starts a node on free ports and cleans up after it, so that a test reads as what a user does.

mod functions;
mod node;
mod process;
mod reply;

use std::process::{Command, Output};
use std::time::{Duration, Instant};

pub use functions::{Kind, compile, doing, probe, repository, shell};
pub use node::Node;
pub use process::{descendants, is_alive, kill};
pub use reply::{Reply, send};

pub const TACTUS: &str = env!("CARGO_BIN_EXE_tactus");

/// Appends the niceness, the real-time priority and the policy of a grandchild of the worker.
pub const REPORT: &str =
    "spawn = ['sh', '-c', 'cat; cut -d \" \" -f 19,40,41 /proc/self/stat; true']";

/// Where it does not, tests check what the node does without. CI must check both.
pub fn host_allows_realtime() -> bool {
    let allowed = run(Command::new("chrt").args(["-f", "99", "true"])).code == Some(0);
    assert!(allowed || std::env::var_os("CI").is_none(), "CI must be allowed SCHED_FIFO");
    allowed
}

/// A command that runs the rest of its line with no right to real-time scheduling.
pub fn without_realtime() -> Vec<&'static str> {
    let mut wrapper = vec!["prlimit", "--rtprio=0"];
    if rustix::process::geteuid().is_root() {
        wrapper.extend(["setpriv", "--bounding-set=-sys_nice", "--inh-caps=-sys_nice"]);
    }
    wrapper
}

/// Waits for something that must happen. The limit only ends a test that has failed.
#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let began = Instant::now();
    while !happened() {
        assert!(began.elapsed() < Duration::from_secs(60), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Its stdout. It must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// It must have failed, saying all of `words`, and printed no result.
    #[track_caller]
    pub fn fails_with(self, words: &[&str]) {
        assert_eq!((self.code, &*self.stdout), (Some(1), ""), "{}", self.stderr);
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{}", self.stderr);
    }
}

pub fn run(command: &mut Command) -> Ran {
    let Output { status, stdout, stderr } =
        command.output().unwrap_or_else(|why| panic!("cannot run {command:?}: {why}"));
    let [stdout, stderr] = [stdout, stderr].map(|text| String::from_utf8_lossy(&text).into());
    Ran { code: status.code(), stdout, stderr }
}

/// Bytes that are not UTF-8, and in which a misplaced chunk shows.
pub fn noise(len: usize) -> Vec<u8> {
    (0..len as u64)
        .map(|n| (n.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8)
        .collect()
}
