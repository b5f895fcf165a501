//! The JSON of the REST API, which `--json` prints too.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use tactus_host::Schedule;
use tactus_model::{Function, Queue, Rate};
use tactus_telemetry::{Line, Runs};

use crate::{Deployed, Status};

/// The most bytes in one uploaded file.
pub const MAX_ARTIFACT_SIZE: usize = 4 << 30;
/// The most files in one deploy.
pub const MAX_FILES: usize = 50_000;

/// A node: where it listens, as URLs, and its classes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Node {
    /// From its node file.
    pub name: Option<String>,
    /// For every workflow.
    pub listen: String,
    /// For the strict ones.
    pub strict_listen: String,
    /// For this API.
    pub control: String,
    /// The first served first.
    pub classes: Vec<Class>,
}

/// A class as it was asked for and as it runs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Class {
    /// Its name.
    pub name: String,
    /// Its own port.
    pub url: Option<String>,
    /// What the node file says.
    pub asked: Schedule,
    /// How its workers are scheduled.
    pub in_force: Schedule,
    /// What the host withholds from it, and how to get that.
    pub shortfall: Option<String>,
    /// The most connections to its port.
    pub connections: Option<usize>,
}

/// A workflow as it was asked for and as it runs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Workflow {
    /// Its name.
    pub name: String,
    /// The number of the version that serves.
    pub version: u64,
    /// When that was deployed, in seconds since the Unix epoch.
    pub deployed: u64,
    /// The best address at which to invoke it.
    pub url: String,
    /// The class that it asked for.
    pub qos: String,
    /// Its soft deadline.
    pub deadline_us: Option<u64>,
    /// Its hard one.
    pub timeout_us: u64,
    /// The most bytes in any input or output.
    pub max_body: usize,
    /// How its events wait.
    pub queue: Queue,
    /// The most runs that it accepts.
    pub rate: Option<Rate>,
    /// The most runs at work at once.
    pub concurrency: Option<usize>,
    /// Whether each segment has exactly one worker.
    pub singleton: bool,
    /// In order.
    pub segments: Vec<Segment>,
    /// Since this version began to serve on this node.
    pub runs: Runs,
    /// What the host withholds from it, and how to get that.
    pub shortfall: Option<String>,
    /// Why it cannot serve at all.
    pub unavailable: Option<String>,
}

/// Stages that share their worker processes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Segment {
    /// The class that they asked for.
    pub qos: String,
    /// How their workers are scheduled.
    /// Nothing is, while the workflow is unavailable.
    pub in_force: Option<Schedule>,
    /// How many workers there are now.
    pub workers: u64,
    /// In order.
    pub stages: Vec<Stage>,
}

/// One stage.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stage {
    /// Its name.
    pub name: String,
    /// `dlf`, `wasm` or `spawn`, as in the workflow file.
    #[serde(flatten)]
    pub function: Function,
    /// Its own timeout.
    pub timeout_us: Option<u64>,
}

/// Part of a workflow's log.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Logs {
    /// Oldest first.
    pub lines: Vec<Line>,
    /// The `after` with which to ask for more.
    pub next: u64,
}

impl Workflow {
    pub(crate) fn new(Deployed { version, plan }: &Deployed, status: Status) -> Self {
        let micros = |time: Duration| time.as_micros() as u64;
        let stage = |stage: &tactus_model::Stage| Stage {
            name: stage.name.clone(),
            function: stage.function.value.clone(),
            timeout_us: stage.timeout.map(micros),
        };
        let segments = (plan.segments.iter().enumerate())
            .map(|(index, segment)| Segment {
                qos: segment.class.clone(),
                in_force: status.segments.get(index).map(|(schedule, _)| schedule.clone()),
                workers: status.segments.get(index).map_or(0, |&(_, workers)| workers),
                stages: plan.stages_of(index).iter().map(stage).collect(),
            })
            .collect();

        Self {
            name: plan.name.clone(),
            version: version.number,
            deployed: version.created.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
            url: status.url,
            qos: plan.class.value.clone(),
            deadline_us: plan.deadline.map(micros),
            timeout_us: micros(plan.timeout),
            max_body: plan.max_body,
            queue: plan.queue,
            rate: plan.rate,
            concurrency: plan.concurrency,
            singleton: plan.singleton,
            segments,
            runs: status.runs,
            shortfall: status.shortfall,
            unavailable: status.unavailable,
        }
    }
}
