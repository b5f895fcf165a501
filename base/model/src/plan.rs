//! A checked workflow, cut into the segments that workers run.

use std::collections::BTreeMap;

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::queue::Queue;
use crate::units::Rate;

/// A stage's place in [`Plan::stages`].
pub type StageId = usize;

/// Something without which a workflow would rather not be deployed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Requirement {
    /// Its class runs under the real-time policy that it asks for.
    Realtime,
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
#[derive(Debug, Clone, Serialize, Deserialize)]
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
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Function {
    /// A handler in a shared library.
    Dlf(Library),
    /// A WASM handler or a WASI command.
    Wasm(String),
    /// A program and its arguments, started once for each event.
    Spawn(Vec<String>),
}

impl Function {
    /// The key that names this kind in a workflow file.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Dlf(_) => "dlf",
            Self::Wasm(_) => "wasm",
            Self::Spawn(_) => "spawn",
        }
    }

    /// The files that a deploy cannot do without.
    pub fn modules(&self) -> Vec<&str> {
        match self {
            Self::Dlf(Library::Path(path)) | Self::Wasm(path) => vec![path],
            Self::Dlf(Library::ByArchitecture(paths)) => paths.values().map(|p| &**p).collect(),
            Self::Spawn(_) => Vec::new(),
        }
    }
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
    /// Its place in [`Plan::segments`].
    pub segment: usize,
}

/// Stages that one worker process runs one after another, with no queue between them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Segment {
    /// Which stages.
    pub stages: Range<StageId>,
    /// The class that they share.
    pub class: String,
    /// The process's own variables, which are those of its DLF stages.
    pub env: Option<BTreeMap<String, String>>,
}

/// Where a run goes after a stage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// On to this stage.
    Stage(StageId),
    /// Nowhere: the stage's output is the run's.
    End,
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
    /// Never empty. The first starts the run.
    pub stages: Vec<Stage>,
    /// Every stage is in exactly one.
    pub segments: Vec<Segment>,
}

impl Plan {
    /// Where a run goes once `stage` has succeeded. Workers and the engine both ask here.
    pub fn route(&self, stage: StageId) -> Step {
        if stage + 1 < self.stages.len() { Step::Stage(stage + 1) } else { Step::End }
    }

    /// The most workers in a segment's pool.
    pub fn max_workers(&self, segment: usize) -> usize {
        match self.concurrency {
            _ if self.singleton => 1,
            Some(runs) if self.segments[segment].class == self.segments[0].class => runs,
            _ => self.warm.unwrap_or(0).max(64),
        }
    }

    /// The stages of a segment.
    pub fn stages_of(&self, segment: usize) -> &[Stage] {
        &self.stages[self.segments[segment].stages.clone()]
    }
}

/// Groups neighbours into as few segments as their needs allow, and tells each stage its own.
pub(crate) fn cut(stages: &mut [Stage]) -> Vec<Segment> {
    let mut segments: Vec<Segment> = Vec::new();
    let mut after_isolated = false;
    for (id, stage) in stages.iter_mut().enumerate() {
        // A library reads the process's environment; the other kinds are handed their own.
        let env = matches!(stage.function.value, Function::Dlf(_)).then(|| stage.env.clone());
        match segments.last_mut() {
            Some(last)
                if !(stage.isolate || after_isolated)
                    && last.class == stage.class.value
                    && (last.env.is_none() || env.is_none() || last.env == env) =>
            {
                last.stages.end = id + 1;
                last.env = last.env.take().or(env);
            }
            _ => {
                segments.push(Segment {
                    stages: id..id + 1,
                    class: stage.class.value.clone(),
                    env,
                });
            }
        }
        stage.segment = segments.len() - 1;
        after_isolated = stage.isolate;
    }
    segments
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cuts(stages: &[&str]) -> Vec<usize> {
        let mut source = "name = 'w'\nqos = 'strict'\n".to_owned();
        for (n, keys) in stages.iter().enumerate() {
            source += &format!("[[stage]]\nname = 's{n}'\n{keys}\n");
        }
        Plan::parse(&source).unwrap().stages.iter().map(|stage| stage.segment).collect()
    }

    #[test]
    fn kinds_share_a_segment() {
        assert_eq!(cuts(&["dlf = 'a'", "wasm = 'b'", "spawn = ['c']"]), [0, 0, 0]);
    }

    #[test]
    fn an_isolated_stage_is_alone() {
        let (plain, alone) = ("dlf = 'a'", "dlf = 'a'\nisolate = true");
        assert_eq!(cuts(&[plain, alone, plain, plain]), [0, 1, 2, 2]);
    }

    #[test]
    fn a_lower_class_starts_a_segment() {
        assert_eq!(cuts(&["dlf = 'a'", "dlf = 'a'\nqos = 'best-effort'"]), [0, 1]);
    }

    #[test]
    fn only_libraries_need_the_same_environment() {
        let stages = ["dlf = 'a'\nenv.A = '1'", "wasm = 'b'\nenv.A = '2'", "dlf = 'a'"];
        assert_eq!(cuts(&stages), [0, 0, 1]);
    }
}
