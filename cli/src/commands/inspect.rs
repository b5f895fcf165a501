//! `list`, `describe` and `logs`.

use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use tactus_controller::wire::{Stage, Workflow};
use tactus_model::{Function, show_size, show_time};

use crate::client::Client;
use crate::output::{Format, count, table};

const FOLLOW_EVERY: Duration = Duration::from_millis(200);

pub fn list(format: Format) -> Result<()> {
    let row = |workflow: &Workflow| {
        let Workflow { name, version, qos, segments, runs, url, unavailable, .. } = workflow;
        [
            name.clone(),
            version.to_string(),
            qos.to_string(),
            segments.iter().map(|segment| segment.stages.len()).sum::<usize>().to_string(),
            segments.iter().map(|segment| segment.workers).sum::<u64>().to_string(),
            runs.succeeded.to_string(),
            runs.failed.to_string(),
            if unavailable.is_some() { "(unavailable)".into() } else { url.clone() },
        ]
    };
    let heading = ["NAME", "VERSION", "QOS", "STAGES", "WORKERS", "SUCCEEDED", "FAILED", "URL"];
    Ok(format.print(&Client::find()?.list()?, |workflows| {
        table([heading.map(String::from)].into_iter().chain(workflows.iter().map(row)))
    })?)
}

pub fn describe(name: &str, format: Format) -> Result<()> {
    Ok(format.print(&Client::find()?.describe(name)?, |w| format!("{}\n{}", facts(w), graph(w)))?)
}

fn facts(workflow: &Workflow) -> String {
    let Workflow { name, version, runs, .. } = workflow;
    let deployed = humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(workflow.deployed));
    let facts = [
        ("workflow", Some(format!("{name}, version {version}, deployed {deployed}"))),
        ("url", Some(workflow.url.clone())),
        ("unavailable", workflow.unavailable.clone()),
        ("qos", Some(workflow.qos.to_string())),
        ("not in force", workflow.shortfall.clone()),
        ("deadline", workflow.deadline_us.map(|us| format!("{}, missed {}", time(us), runs.late))),
        ("timeout", Some(time(workflow.timeout_us))),
        ("max_body", Some(show_size(workflow.max_body).to_string())),
        ("runs", Some(format!("{} succeeded, {} failed", runs.succeeded, runs.failed))),
    ];
    table(facts.into_iter().filter_map(|(label, fact)| Some([label.into(), fact?])))
}

/// The chain, with a bracket around the stages that share a process.
fn graph(workflow: &Workflow) -> String {
    let stage = |stage: &Stage| {
        let function = match &stage.function {
            Function::Spawn(words) => format!("{words:?}"),
            function => function.modules().join(", "),
        };
        let timeout =
            stage.timeout_us.map(|us| format!("timeout {}", time(us))).unwrap_or_default();
        [format!("│ {}", stage.name), stage.function.kind().into(), function, timeout]
    };
    let segments = workflow.segments.iter().map(|segment| {
        let (qos, in_force, workers) = (segment.qos, segment.in_force, segment.workers);
        let stages = table(segment.stages.iter().map(stage));
        format!("╭ asked for {qos}, in force {in_force}, {}\n{stages}", count(workers, "worker"))
    });
    segments.collect::<Vec<_>>().join("▼\n") + "╰ reply"
}

fn time(micros: u64) -> String {
    show_time(Duration::from_micros(micros)).to_string()
}

pub fn logs(name: &str, follow: bool, format: Format) -> Result<()> {
    let (client, mut after) = (Client::find()?, 0);
    loop {
        let logs = client.logs(name, after)?;
        for line in &logs.lines {
            format.print(line, |line| {
                let time = UNIX_EPOCH + Duration::from_micros(line.time_us);
                let time = humantime::format_rfc3339_millis(time);
                format!("{time} v{} {}: {}", line.version, line.stage, line.text)
            })?;
        }
        if !follow {
            return Ok(());
        }
        after = logs.next;
        thread::sleep(FOLLOW_EVERY);
    }
}
