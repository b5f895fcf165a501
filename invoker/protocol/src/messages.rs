//! The messages of a worker's start and end.
//!
//! The node makes a socket for each worker, queues the worker's [`Launch`] and [`Orders`] on it, and
//! sends its other end to the supervisor, with the worker's schedule, the pipe for its log, and its
//! version's lock. Worker and supervisor both answer on that socket, with [`News`]. When the node
//! hangs up or dies, the supervisor kills the worker.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tactus_host::Schedule;
use tactus_model::{Layout, Plan, StageId};
use tactus_sandbox::Sandbox;

/// The supervisor's command line is padded by this many bytes, so that a worker's title fits in it.
pub const TITLE_ROOM: usize = 128;

/// What a child of the supervisor needs to become a worker. Only that child reads it, so that no
/// later one can inherit it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    /// What `ps` shows after `tactus worker`.
    pub title: String,
    /// Its working folder.
    pub folder: PathBuf,
    /// All of its environment.
    pub env: BTreeMap<String, String>,
    /// What it may reach.
    pub sandbox: Arc<Sandbox>,
    /// A folder to make for it alone, which holds `$TMPDIR`.
    pub scratch: PathBuf,
}

/// What a worker is for.
#[derive(Debug, Serialize, Deserialize)]
pub enum Orders {
    /// Compile modules, and exit.
    Compile(Vec<Compile>),
    /// Install Python packages, and exit.
    Install(Vec<Install>),
    /// Run a segment. A second message brings the arena, the link and the node's `eventfd`.
    Serve(Box<Serve>),
}

/// One WASM module to compile.
#[derive(Debug, Serialize, Deserialize)]
pub struct Compile {
    /// The first stage that uses it.
    pub stage: String,
    /// The `.wasm` or `.wat` file.
    pub module: PathBuf,
    /// Where its machine code is kept. If that is there and fits this engine, nothing is done.
    pub code: PathBuf,
}

/// The Python packages of one stage.
#[derive(Debug, Serialize, Deserialize)]
pub struct Install {
    /// That stage.
    pub stage: String,
    /// Its `$PATH`, which has its `python3`.
    pub search: String,
    /// What to ask of pip.
    pub arguments: Vec<String>,
    /// Where they go. If that has them for this Python, nothing is done.
    pub folder: PathBuf,
}

/// All that a worker needs to run a segment.
#[derive(Debug, Serialize, Deserialize)]
pub struct Serve {
    /// The whole workflow, for its routing.
    pub plan: Arc<Plan>,
    /// Which part of it.
    pub segment: usize,
    /// Where its files are.
    pub layout: Layout,
    /// The machine code of each WASM stage.
    pub code: BTreeMap<StageId, PathBuf>,
    /// The Python packages of each stage that has some.
    pub packages: BTreeMap<StageId, PathBuf>,
    /// The variables that every stage gets, before its own.
    pub env: BTreeMap<String, String>,
    /// As in its [`Launch`].
    pub scratch: PathBuf,
    /// `$TACTUS_STATE`.
    pub state: PathBuf,
    /// How it is scheduled.
    pub schedule: Schedule,
    /// Whether to keep a reserve of memory, as its class asked for real time.
    pub reserve: bool,
    /// How many segments of the plan this node hosts.
    pub hosted: usize,
}

/// What the node hears of a worker.
#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    /// From its process, before any code of the user's can have run there: it is in its sandbox.
    Confined {
        /// Its id.
        pid: i32,
        /// Whether a second message brings the warden's end of its filter.
        listens: bool,
    },
    /// From the worker: it has compiled its modules, or is ready for events.
    Ready,
    /// From either: why it never will be.
    Failed(String),
    /// From the supervisor: it and all its descendants are gone.
    Exited {
        /// Its wait status.
        status: i32,
        /// The CPU time of them all.
        cpu: Duration,
    },
}

impl News {
    /// The most bytes of JSON in one. A function's init hook can write to the socket too.
    pub const MAX_SIZE: u64 = 64 << 10;
}

/// How a process ended, as the end of a sentence about it.
pub fn describe_exit(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("exited with status {code}"),
        None => format!("died of {}", status.to_string().replace("signal: ", "signal ")),
    }
}

/// Marks the lines that a worker writes to its log on a stage's behalf. A library writes to the
/// same pipe by itself, with no mark.
const TAG: char = '\x1f';

/// A line of `stage`'s log, as it goes down the worker's pipe.
pub fn tag_line(stage: &str, text: &[u8]) -> Vec<u8> {
    [format!("{TAG}{stage}{TAG}").as_bytes(), text, b"\n"].concat()
}

/// Splits a line from a worker's pipe into what a library had left unfinished, and the stage and
/// text that [`tag_line`] put after it.
pub fn untag_line(line: &str) -> (&str, Option<(&str, &str)>) {
    let tagged = line.split_once(TAG).and_then(|(bare, rest)| Some((bare, rest.split_once(TAG)?)));
    tagged.map_or((line, None), |(bare, tagged)| (bare, Some(tagged)))
}
