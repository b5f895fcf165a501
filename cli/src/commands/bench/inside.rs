//! What the node counted and timed during the load.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use tactus_controller::wire::Workflow;
use tactus_telemetry::{BOUNDS, Runs, Times};

use super::target::Target;
use crate::client::Client;

/// A node that the load has brought down must not keep the report back.
const PATIENCE: Duration = Duration::from_secs(10);

/// The runs of one version, whoever called it.
#[derive(Serialize)]
pub struct Inside {
    pub version: u64,
    /// Those that missed their deadline by the node's clock, which starts when it has the request.
    pub late: u64,
    /// From start to end, with the queue.
    pub run: Timing,
    pub stages: Vec<Stage>,
}

#[derive(Serialize)]
pub struct Stage {
    pub name: String,
    #[serde(flatten)]
    pub timing: Timing,
}

#[derive(Serialize)]
pub struct Timing {
    pub timed: u64,
    pub mean_us: Option<f64>,
    /// The end of the node's bucket that holds the 99th percentile.
    pub p99_within_us: Option<f64>,
}

/// The workflow of each target, as it is now.
pub fn look(client: &Arc<Client>, targets: &[Target]) -> Result<Vec<Workflow>> {
    let names: Vec<_> = targets.iter().map(|target| target.workflow.name.clone()).collect();
    let (client, (answer, answered)) = (client.clone(), mpsc::channel());
    thread::spawn(move || {
        answer.send(names.iter().map(|name| client.describe(name)).collect()).is_ok()
    });
    answered.recv_timeout(PATIENCE).ok().context("the node's control port does not answer")?
}

/// One for the version that serves, and one for any canary.
pub fn since(before: &Workflow, after: &Workflow) -> Vec<Inside> {
    let none = Runs::default();
    let inside = |now: &Workflow| {
        let earlier =
            before.versions().find(|it| it.version == now.version).map_or(&none, |it| &it.runs);
        let stages = now.stages().into_iter().zip(&now.runs.stage_times).map(|(stage, times)| {
            let earlier = earlier.stage_times.get(stage.index).unwrap_or(&none.times);
            Stage { name: stage.name.clone(), timing: Timing::of(&times.since(earlier)) }
        });
        Inside {
            version: now.version,
            late: now.runs.late.saturating_sub(earlier.late),
            run: Timing::of(&now.runs.times.since(&earlier.times)),
            stages: stages.collect(),
        }
    };
    after.versions().map(inside).collect()
}

impl Timing {
    fn of(times: &Times) -> Self {
        let (timed, mut seen) = (times.count(), 0);
        let tail = times.buckets.iter().find(|(_, count)| {
            seen += count;
            seen * 100 >= timed * 99
        });
        let [mean_us, p99_within_us] = [
            times.sum_ns.checked_div(timed),
            tail.and_then(|&(bucket, _)| BOUNDS.get(bucket).copied()),
        ]
        .map(|nanos| nanos.map(|nanos| nanos as f64 / 1e3));
        Self { timed, mean_us, p99_within_us }
    }
}
