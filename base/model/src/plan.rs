//! A checked workflow, cut into the segments that workers run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::Labels;
use crate::connectors::{Sink, Trigger};
use crate::lanes::Wish;
use crate::queue::{Queue, Terms};
use crate::quota::Quota;
use crate::units::Rate;

/// A stage's place in [`Plan::stages`].
pub type StageId = usize;

/// Something without which a workflow would rather not be deployed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Requirement {
    /// Its class runs under the real-time policy that it asks for.
    Realtime,
    /// The host enforces all of its sandbox.
    Sandbox,
    /// Its events cross between nodes only on channels that are all that it asks for.
    Channel,
}

/// A value, and the bytes of the workflow file that gave it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Located<T> {
    /// What was written.
    pub value: T,
    /// Where.
    pub span: Range<usize>,
}

/// Where a shared library is.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = r#"expected a path, or a table such as { x86_64 = "a.so" }"#)]
pub enum Library {
    /// One file, whatever the node.
    Path(String),
    /// A file for each architecture.
    ByArchitecture(BTreeMap<String, String>),
}

impl Library {
    /// The file for a node of this architecture.
    pub fn path_for(&self, architecture: &str) -> Option<&str> {
        match self {
            Self::Path(path) => Some(path),
            Self::ByArchitecture(paths) => paths.get(architecture).map(String::as_str),
        }
    }
}

/// The code that a stage runs.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Function {
    /// A handler in a shared library.
    Dlf(Library),
    /// A WASM handler or a WASI command.
    Wasm(String),
    /// A program and its arguments, started once for each event.
    Spawn(Vec<String>),
    /// A function in a warm Python interpreter, as `module:function`.
    Python(String),
    /// A program that stays, and speaks the AWS Lambda Runtime API.
    Lambda(Vec<String>),
}

impl Function {
    /// The key that names this kind in a workflow file.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Dlf(_) => "dlf",
            Self::Wasm(_) => "wasm",
            Self::Spawn(_) => "spawn",
            Self::Python(_) => "python",
            Self::Lambda(_) => "lambda",
        }
    }

    /// The files that a deploy cannot do without.
    pub fn modules(&self) -> Vec<&str> {
        match self {
            Self::Dlf(Library::Path(path)) | Self::Wasm(path) => vec![path],
            Self::Dlf(Library::ByArchitecture(paths)) => paths.values().map(|p| &**p).collect(),
            Self::Spawn(_) | Self::Python(_) | Self::Lambda(_) => Vec::new(),
        }
    }

    /// The program that it starts, if it starts one.
    pub fn program(&self) -> Option<&str> {
        match self {
            Self::Spawn(words) | Self::Lambda(words) => Some(&words[0]),
            Self::Python(_) => Some("python3"),
            Self::Dlf(_) | Self::Wasm(_) => None,
        }
    }
}

/// The Python packages that a stage needs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = r#"expected a file such as "requirements.txt", or a list such as ["numpy"]"#
)]
pub enum Packages {
    /// In pip's format.
    File(String),
    /// Each as pip takes it.
    List(Vec<String>),
}

/// One step of a workflow.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stage {
    /// Unique in the workflow.
    pub name: String,
    /// What it runs.
    pub function: Located<Function>,
    /// Other files and folders to upload.
    pub files: Located<Vec<String>>,
    /// What to install for it.
    pub requirements: Option<Located<Packages>>,
    /// Its own environment variables.
    pub env: BTreeMap<String, String>,
    /// A shell command that makes its files.
    pub build: Option<String>,
    /// The workflow's class, or a lower one.
    pub class: Located<String>,
    /// The longest that one call may take.
    pub timeout: Option<Duration>,
    /// Whether it has a process to itself.
    pub isolate: bool,
    /// The labels of the nodes that may run it.
    pub on: Labels,
    /// What its worker may use.
    pub quota: Quota,
    /// Whether it is called once for each element of a JSON array.
    pub each: bool,
    /// How it is tried again when it fails.
    pub retry: Option<Retry>,
    /// The stage that takes its input when it has failed for good.
    pub catch: Option<StageId>,
    /// Where its output goes: by the first of these that holds. Never empty.
    pub next: Vec<Rule>,
    /// Its place in [`Plan::segments`].
    pub segment: usize,
}

impl Stage {
    /// The files that a deploy cannot do without.
    pub fn modules(&self) -> impl Iterator<Item = &str> {
        let list = self.requirements.iter().filter_map(|packages| match &packages.value {
            Packages::File(path) => Some(&**path),
            Packages::List(_) => None,
        });
        self.function.value.modules().into_iter().chain(list)
    }

    /// Whether its input must outlast its failure.
    pub fn is_guarded(&self) -> bool {
        self.retry.is_some() || self.catch.is_some()
    }

    /// Whether it takes a look at its output to know where that goes.
    pub fn has_choice(&self) -> bool {
        self.next[0].when.is_some()
    }
}

/// How a stage that fails is tried again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    /// The most calls, with the first.
    pub attempts: u32,
    /// The pause after the first. It doubles each time.
    pub backoff: Duration,
    /// Where it stops doubling.
    pub max_backoff: Duration,
}

impl Retry {
    /// The pause after so many failures, unless they were all the attempts. A `jitter` from 0 to 1
    /// adds up to a half, so that runs which failed together do not come back together.
    pub fn pause(self, failures: u32, jitter: f64) -> Option<Duration> {
        let doubled = self.backoff.saturating_mul(2u32.saturating_pow(failures - 1));
        (failures < self.attempts)
            .then(|| doubled.min(self.max_backoff).mul_f64(1.0 + jitter / 2.0))
    }
}

/// One way out of a stage.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rule {
    /// In CEL. A rule with none always holds.
    pub when: Option<String>,
    /// Where it leads.
    pub to: Next,
}

/// Stages that one worker process runs one after another, with no queue between them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Segment {
    /// Which stages.
    pub stages: Vec<StageId>,
    /// The class that they share.
    pub class: String,
    /// The labels that they ask of their node.
    pub on: Labels,
    /// The limits that they share.
    pub quota: Quota,
    /// The process's own variables, which are those of its DLF stages.
    pub env: Option<BTreeMap<String, String>>,
}

/// Where an event goes after a stage.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Next {
    /// On to this stage.
    Stage(StageId),
    /// Nowhere: it is the output of its run, or of its branch.
    End,
    /// Nowhere: its run, or its branch, has no output.
    Drop,
    /// To several stages at once.
    Fork {
        /// The first stage of each branch.
        all: Vec<StageId>,
        /// The stage that takes their outputs. With none, they end as one JSON object.
        join: Option<StageId>,
    },
}

/// A workflow that has passed every check that needs no file but its own.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    /// The name that callers use.
    pub name: String,
    /// The class of the loop that owns its runs.
    pub class: Located<String>,
    /// Runs that take longer are counted as misses.
    pub deadline: Option<Duration>,
    /// Runs that take longer are stopped.
    pub timeout: Duration,
    /// The most bytes in any input or output.
    pub max_body: usize,
    /// The most runs at work at once.
    pub concurrency: Option<usize>,
    /// The most runs to accept.
    pub rate: Option<Rate>,
    /// How its events wait.
    pub queue: Queue,
    /// What it cannot do without.
    pub require: Vec<Requirement>,
    /// Whether each segment has exactly one worker, across versions too.
    pub singleton: bool,
    /// The workers that each pool keeps ready. By default that follows from the class.
    pub warm: Option<usize>,
    /// How long the other workers wait for an event before they stop.
    pub idle: Duration,
    /// The most stages that an event may pass through.
    pub max_steps: u32,
    /// An event that has not begun to run at this age is discarded.
    pub max_age: Option<Duration>,
    /// The secret that callers must show.
    pub auth: Option<String>,
    /// The backend through which events reach each stage.
    pub via: Option<String>,
    /// What it asks of the channels between nodes.
    pub channel: Wish,
    /// What holds for its stored events.
    pub terms: Terms,
    /// Whether every run goes through all the stages, in file order.
    pub is_chain: bool,
    /// Never empty. The first starts the run.
    pub stages: Vec<Stage>,
    /// Every stage is in exactly one.
    pub segments: Vec<Segment>,
    /// Where its events come from, beside HTTP.
    pub triggers: Vec<Located<Trigger>>,
    /// Where its outputs go, beside to their callers.
    pub sinks: Vec<Located<Sink>>,
}

impl Plan {
    /// The most workers in a segment's pool.
    pub fn max_workers(&self, segment: usize) -> usize {
        match self.concurrency {
            _ if self.singleton => 1,
            Some(runs) if self.segments[segment].class == self.segments[0].class => runs,
            _ => self.warm.unwrap_or(0).max(64),
        }
    }

    /// The names of the secrets that it needs. One may come twice.
    pub fn secrets(&self) -> impl Iterator<Item = &String> {
        let logins = self.endpoints().flat_map(|endpoint| &endpoint.value.secret);
        self.segments
            .iter()
            .flat_map(|segment| &segment.quota.secrets)
            .chain(&self.auth)
            .chain(logins)
    }

    /// The stages of a segment.
    pub fn stages_of(&self, segment: usize) -> impl Iterator<Item = &Stage> {
        self.segments[segment].stages.iter().map(|&id| &self.stages[id])
    }
}
