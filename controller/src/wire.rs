//! The JSON of the REST API, which `--json` prints too.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tactus_host::Schedule;
use tactus_model::{
    Choice, Delivery, Function, Grants, Labels, Member, Next, Plan, Queue, Quota, Rate, StageId,
    Wish,
};
use tactus_sandbox::Promise;
use tactus_telemetry::{Line, Runs};

use crate::Deployed;

/// The most bytes in one uploaded file.
pub const MAX_ARTIFACT_SIZE: usize = 4 << 30;
/// The most files in one deploy.
pub const MAX_FILES: usize = 50_000;
/// The most bytes in a secret.
pub const MAX_SECRET_SIZE: usize = 64 << 10;

/// A secret, without its value.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Secret {
    /// Its name.
    pub name: String,
    /// Those that use it.
    pub workflows: Vec<String>,
}

/// A node: where it listens, as URLs, and its classes.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Node {
    /// From its node file.
    pub name: Option<String>,
    /// For every workflow. It is empty on a node that is no trigger, as the next is.
    pub listen: String,
    /// For the strict ones.
    pub strict_listen: String,
    /// For this API.
    pub control: String,
    /// The first served first.
    pub classes: Vec<Class>,
}

/// A node of the cluster, as it is now.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Peer {
    /// What it says of itself.
    #[serde(flatten)]
    pub member: Member,
    /// Whether it answers.
    pub state: State,
    /// Its runs in progress, and the stages that it has from other nodes.
    pub load: Option<u64>,
    /// What is wrong with its channels.
    pub troubles: BTreeSet<String>,
}

/// How a node is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It answers.
    Up,
    /// It answers, and gets no work that another node can take.
    Draining,
    /// It does not answer.
    Down,
    /// It cannot be asked, as the node that was asked cannot reach NATS.
    Unknown,
}

/// A node that has begun to drain.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Drained {
    /// Its name.
    pub node: String,
    /// The stages that it goes on getting, as no other node can take them, by workflow.
    pub only_here: BTreeMap<String, BTreeSet<String>>,
}

/// A class as it was asked for and as it runs.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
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
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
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
    /// The most stages that an event may pass through.
    pub max_steps: u32,
    /// The age at which an event that has not begun is discarded.
    pub max_age_us: Option<u64>,
    /// How often a stored event may run.
    pub delivery: Delivery,
    /// The name of the secret that callers must show.
    pub auth: Option<String>,
    /// What the host enforces.
    pub sandbox: Vec<Promise>,
    /// What it may reach beyond that.
    pub grants: Grants,
    /// Whether every run goes through all the stages, in order.
    pub chain: bool,
    /// The first has the first stage.
    pub segments: Vec<Segment>,
    /// Where its events come from, beside HTTP.
    pub triggers: Vec<String>,
    /// Where its outputs go.
    pub sinks: Vec<String>,
    /// What it asks of the channels between nodes.
    pub channel: Wish,
    /// What it gets.
    pub hops: Vec<Hop>,
    /// A newer version that gets some of the events.
    pub canary: Option<Canary>,
    /// On each node, since this version began to serve there.
    pub runs: Runs,
    /// The nodes that did not answer, and so are not counted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreached: Vec<String>,
    /// What the host withholds from it, and how to get that.
    pub shortfall: Option<String>,
    /// Why it cannot serve at all.
    pub unavailable: Option<String>,
}

/// Pairs of nodes that use the same channel for a workflow, while that is up.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Hop {
    /// Which, and why.
    #[serde(flatten)]
    pub choice: Choice,
    /// Their names. Never empty.
    pub between: Vec<[String; 2]>,
}

/// A version on trial.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Canary {
    /// Its share of the events.
    pub percent: u8,
    /// What it is, and how it runs.
    #[serde(flatten)]
    pub workflow: Box<Workflow>,
}

/// Stages that share their worker processes.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Segment {
    /// The class that they asked for.
    pub qos: String,
    /// How their workers are scheduled.
    /// Nothing is, while the workflow is unavailable.
    pub in_force: Option<Schedule>,
    /// What each may use.
    #[serde(flatten)]
    pub quota: Quota,
    /// How many workers there are now.
    pub workers: u64,
    /// The labels that they ask of their node.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub on: Labels,
    /// In a cluster, the nodes that run them, and the workers on each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<BTreeMap<String, u64>>,
    /// In order.
    pub stages: Vec<Stage>,
}

/// One stage.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Stage {
    /// Its name.
    pub name: String,
    /// `dlf`, `wasm`, `spawn`, `python` or `lambda`, as in the workflow file.
    #[serde(flatten)]
    pub function: Function,
    /// Its own timeout.
    pub timeout_us: Option<u64>,
    /// Its place in the workflow file, from 0.
    pub index: StageId,
    /// Whether it is called for each element of an array.
    pub each: bool,
    /// The most calls for one input.
    pub attempts: u32,
    /// The stage that takes its input when those have failed.
    pub catch: Option<String>,
    /// Where its output goes: by the first of these that holds.
    pub next: Vec<Rule>,
}

/// One way out of a stage, as the workflow file has it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    /// Its condition.
    pub when: Option<String>,
    /// A stage, `end` or `drop`. With branches, that is their join.
    pub to: String,
    /// The first stage of each branch.
    pub all: Vec<String>,
}

impl Stage {
    fn new(plan: &Plan, index: StageId) -> Self {
        let (stage, name) = (&plan.stages[index], |id: StageId| plan.stages[id].name.clone());
        let rule = |rule: &tactus_model::Rule| {
            let (to, all) = match &rule.to {
                Next::Stage(next) => (name(*next), Vec::new()),
                Next::End => ("end".into(), Vec::new()),
                Next::Drop => ("drop".into(), Vec::new()),
                Next::Fork { all, join } => {
                    (join.map_or("end".into(), name), all.iter().copied().map(name).collect())
                }
            };
            Rule { when: rule.when.clone(), to, all }
        };
        Self {
            name: name(index),
            function: stage.function.value.clone(),
            timeout_us: stage.timeout.map(micros),
            index,
            each: stage.each,
            attempts: stage.retry.map_or(1, |retry| retry.attempts),
            catch: stage.catch.map(name),
            next: stage.next.iter().map(rule).collect(),
        }
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}

/// Part of a workflow's log.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Logs {
    /// Oldest first.
    pub lines: Vec<Logged>,
    /// The `after` with which to ask for more: a number, or in a cluster a string.
    pub next: serde_json::Value,
}

/// A line of a log.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Logged {
    /// In a cluster, the node that has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// What it says.
    #[serde(flatten)]
    pub line: Line,
}

impl Workflow {
    /// As it was asked for, with nothing yet of how it runs.
    pub(crate) fn new(Deployed { version, plan }: &Deployed, is_cluster: bool) -> Self {
        let segments = (plan.segments.iter())
            .map(|segment| Segment {
                qos: segment.class.clone(),
                quota: segment.quota.clone(),
                in_force: None,
                workers: 0,
                on: segment.on.clone(),
                nodes: is_cluster.then(BTreeMap::new),
                stages: segment.stages.iter().map(|&id| Stage::new(plan, id)).collect(),
            })
            .collect();

        Self {
            name: plan.name.clone(),
            version: version.number,
            deployed: version.created.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
            url: String::new(),
            qos: plan.class.value.clone(),
            deadline_us: plan.deadline.map(micros),
            timeout_us: micros(plan.timeout),
            max_body: plan.max_body,
            queue: plan.queue,
            rate: plan.rate,
            concurrency: plan.concurrency,
            singleton: plan.singleton,
            max_steps: plan.max_steps,
            max_age_us: plan.max_age.map(micros),
            delivery: plan.terms.delivery,
            auth: plan.auth.clone(),
            sandbox: Vec::new(),
            grants: Grants::default(),
            chain: plan.is_chain,
            canary: None,
            triggers: plan
                .triggers
                .iter()
                .map(|trigger| trigger.value.source.to_string())
                .collect(),
            sinks: plan.sinks.iter().map(|sink| sink.value.target.to_string()).collect(),
            channel: plan.channel,
            hops: Vec::new(),
            segments,
            runs: Runs::default(),
            unreached: Vec::new(),
            shortfall: None,
            unavailable: None,
        }
    }

    /// Its stages, in file order.
    pub fn stages(&self) -> Vec<&Stage> {
        let mut stages: Vec<_> = self.segments.iter().flat_map(|segment| &segment.stages).collect();
        stages.sort_by_key(|stage| stage.index);
        stages
    }

    /// The version that serves, and then any canary.
    pub fn versions(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.canary.iter().map(|canary| &*canary.workflow))
    }
}
