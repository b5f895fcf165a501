//! What came of a run: the JSON, from which the text and the page are made.

use std::time::{Duration, SystemTime};

use serde::Serialize;
use tactus_load::{Bottleneck, Report};

use super::inside::Inside;
use super::limits::{Check, Limits};
use super::tables::percent;
use super::target::{Setup, Target};
use crate::output::count;

#[derive(Serialize)]
pub struct Results {
    pub tactus: &'static str,
    pub started: String,
    pub interrupted: bool,
    /// Whether `failures` is empty, and so whether the exit status is 0.
    pub passed: bool,
    pub failures: Vec<String>,
    pub workflows: Vec<Outcome>,
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub setup: Setup,
    #[serde(flatten)]
    pub report: Report,
    /// The ways in which the generator was the limit.
    pub bottlenecks: Vec<Bottleneck>,
    pub node: Vec<Inside>,
    pub limits: Vec<Check>,
    /// What to know before trusting the figures.
    pub warnings: Vec<String>,
}

impl Results {
    pub fn new(
        started: SystemTime,
        workflows: Vec<Outcome>,
        interrupted: bool,
        limits: &Limits,
    ) -> Self {
        let mut failures: Vec<_> = workflows.iter().flat_map(Outcome::failures).collect();
        if interrupted && limits.are_set() {
            failures.push("a run that was interrupted cannot show that it keeps its limits".into());
        }
        Self {
            tactus: env!("CARGO_PKG_VERSION"),
            started: humantime::format_rfc3339_seconds(started).to_string(),
            interrupted,
            passed: failures.is_empty(),
            failures,
            workflows,
        }
    }
}

impl Outcome {
    pub fn new(
        target: &Target,
        report: Report,
        node: Result<Vec<Inside>, &anyhow::Error>,
        limits: &Limits,
    ) -> Self {
        let (setup, bottlenecks) = (target.setup.clone(), report.bottlenecks());
        let mut warnings: Vec<_> =
            bottlenecks.iter().map(|&it| explain(it, &setup, &report)).collect();
        let lost = report.unanswered + report.unsent;
        if lost > 0 {
            warnings.push(format!(
                "{} had no reply by the end; the latencies leave those out, and so are too low.",
                count(lost, "request")
            ));
        }
        if let Some(shortfall) = &target.workflow.shortfall {
            warnings.push(format!("The workflow's QoS is not in force: {shortfall}"));
        }
        match &node {
            Ok(versions) if versions.iter().any(|it| it.version == setup.version) => {}
            Ok(_) => warnings.push("Another version was deployed during the run.".into()),
            Err(why) => warnings.push(format!("There are no times from the node: {why:#}")),
        }
        Self {
            limits: limits.check(&report),
            node: node.unwrap_or_default(),
            setup,
            report,
            bottlenecks,
            warnings,
        }
    }

    fn failures(&self) -> Vec<String> {
        let name = &self.setup.name;
        if self.report.succeeded == 0 {
            return vec![format!("no request to `{name}` succeeded")];
        }
        let broken = self.limits.iter().filter(|check| !check.kept).map(Check::shown);
        broken.map(|[limit, measured]| format!("`{name}` broke {limit}, with {measured}")).collect()
    }
}

fn explain(bottleneck: Bottleneck, setup: &Setup, report: &Report) -> String {
    let how = match bottleneck {
        Bottleneck::Cpu => {
            format!(
                "it used {} of a core. The node may well do more.",
                percent(100.0 * report.cpu_share)
            )
        }
        Bottleneck::Lateness => {
            "its own part is half or more of the p99. Give it a free core, or less to send at once."
                .into()
        }
        Bottleneck::Connections => format!(
            "{} waited for one of its {}, and that wait counts as latency. If the node is not simply overloaded, raise --connections.",
            count(report.held_back, "request"),
            count(setup.connections, "connection")
        ),
    };
    format!("The generator was a limit: {how}")
}

pub fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}
