//! `list`, `describe` and `logs`.

use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use tactus_controller::wire::{Canary, Logged, Logs, Segment, Stage, Workflow};
use tactus_model::{Delivery, Function, Grants, Quota, Timestamp, show_size, show_time};
use tactus_telemetry::MeanSplit;

use crate::client::Client;
use crate::drawing;
use crate::output::{self, Format, count, enforcement, measured, table, word};

pub const FOLLOW_EVERY: Duration = Duration::from_millis(200);

pub fn list(format: Format) -> Result<()> {
    let row = |workflow: &Workflow| {
        let Workflow { name, version, qos, segments, url, unavailable, .. } = workflow;
        let sum =
            |count: fn(&Workflow) -> u64| workflow.versions().map(count).sum::<u64>().to_string();
        [
            name.clone(),
            match &workflow.canary {
                Some(Canary { percent, workflow }) => {
                    format!("{version} (+{} at {percent}%)", workflow.version)
                }
                None => version.to_string(),
            },
            qos.clone(),
            segments.iter().map(|segment| segment.stages.len()).sum::<usize>().to_string(),
            sum(|it| it.segments.iter().map(|segment| segment.workers).sum()),
            sum(|it| it.runs.succeeded),
            sum(|it| it.runs.failed),
            sum(|it| it.runs.refused),
            if unavailable.is_some() { "(unavailable)".into() } else { url.clone() },
        ]
    };
    let heading =
        ["NAME", "VERSION", "QOS", "STAGES", "WORKERS", "SUCCEEDED", "FAILED", "REFUSED", "URL"];
    Ok(format.print(&Client::find()?.list()?, |workflows| {
        table([heading.map(String::from)].into_iter().chain(workflows.iter().map(row)))
    })?)
}

pub fn describe(name: &str, mermaid: bool, format: Format) -> Result<()> {
    let one = |w: &Workflow| {
        let tree = if is_straight(w) { String::new() } else { drawing::tree(&w.stages()) + "\n" };
        format!("{}\n{tree}{}\n\n{}", facts(w), segments(w), times(w))
    };
    Ok(format.print(&Client::find()?.describe(name)?, |workflow| match &workflow.canary {
        _ if mermaid => drawing::mermaid(&workflow.stages(), workflow.chain),
        Some(Canary { percent, workflow: canary }) => {
            format!(
                "{}\n\nThe canary, with {percent}% of the events:\n\n{}",
                one(workflow).trim_end(),
                one(canary)
            )
        }
        None => one(workflow),
    })?)
}

fn facts(workflow: &Workflow) -> String {
    let Workflow { name, version, runs, queue, .. } = workflow;
    let size = |bytes: u64| show_size(bytes as usize);
    let deployed = humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(workflow.deployed));
    let facts = [
        ("workflow", Some(format!("{name}, version {version}, deployed {deployed}"))),
        ("url", Some(workflow.url.clone()).filter(|url| !url.is_empty())),
        ("not counted", (!workflow.unreached.is_empty()).then(|| workflow.unreached.join(", "))),
        ("unavailable", workflow.unavailable.clone()),
        ("qos", Some(workflow.qos.clone() + if workflow.singleton { ", singleton" } else { "" })),
        ("not in force", workflow.shortfall.clone()),
        ("deadline", workflow.deadline_us.map(|us| format!("{}, missed {}", time(us), runs.late))),
        ("timeout", Some(time(workflow.timeout_us))),
        (
            "auth",
            workflow.auth.as_ref().map(|name| format!("the secret {name}, as a bearer token")),
        ),
        ("max_age", workflow.max_age_us.map(time)),
        ("delivery", (workflow.delivery != Delivery::default()).then(|| word(workflow.delivery))),
        ("max_body", Some(show_size(workflow.max_body).to_string())),
        ("rate", workflow.rate.map(|rate| rate.to_string())),
        ("concurrency", workflow.concurrency.map(|runs| runs.to_string())),
        (
            "queue",
            Some(format!(
                "{} of {} waiting, up to {}, {} order, {} when full",
                runs.waiting,
                queue.depth,
                show_size(queue.bytes),
                word(queue.order),
                word(queue.full)
            )),
        ),
        (
            "runs",
            Some(format!(
                "{} succeeded, {} dropped, {} failed, {} refused, {} abandoned",
                runs.succeeded, runs.dropped, runs.failed, runs.refused, runs.abandoned
            )),
        ),
        (
            "used",
            Some(format!(
                "{} in, {} out, {:.1?} of CPU",
                size(runs.bytes_in),
                size(runs.bytes_out),
                Duration::from_micros(runs.cpu_us)
            )),
        ),
    ];
    let sandbox =
        workflow.sandbox.iter().map(|promise| [promise.subject.clone(), enforcement(promise)]);
    let Grants { read, write, devices, .. } = &workflow.grants;
    let grants = [("read", read), ("write", write), ("use", devices)].into_iter().flat_map(
        |(verb, paths)| {
            paths.iter().map(move |path| [format!("may {verb}"), path.display().to_string()])
        },
    );
    table(
        facts
            .into_iter()
            .filter_map(|(label, fact)| Some([label.into(), fact?]))
            .chain(workflow.triggers.iter().map(|trigger| ["trigger".into(), trigger.clone()]))
            .chain(workflow.sinks.iter().map(|sink| ["sink".into(), sink.clone()]))
            .chain(workflow.hops.iter().map(|hop| ["channel".into(), output::hop(hop)]))
            .chain(sandbox)
            .chain(grants),
    )
}

/// Whether every run goes through the segments from the first to the last.
fn is_straight(workflow: &Workflow) -> bool {
    let stages = workflow.segments.iter().flat_map(|segment| &segment.stages);
    workflow.chain && stages.is_sorted_by_key(|stage| stage.index)
}

/// The lines above a segment's stages.
fn bracket(segment: &Segment) -> String {
    let (qos, workers) = (&segment.qos, count(segment.workers, "worker"));
    let in_force = segment.in_force.as_ref().map_or("nothing".into(), ToString::to_string);
    let nodes = segment.nodes.as_ref().map(|nodes| {
        let nodes: Vec<_> =
            nodes.iter().map(|(node, workers)| format!("{node} ({workers})")).collect();
        format!(", on {}", if nodes.is_empty() { "no node".into() } else { nodes.join(", ") })
    });
    let nodes = nodes.unwrap_or_default();

    let Quota { memory, processes, log_rate, network, secrets, container } = &segment.quota;
    let (memory, log_rate) = (show_size(*memory), show_size(*log_rate));
    let network = if *network { "the" } else { "no" };
    let secrets = secrets.iter().map(|name| format!(", the secret {name}"));
    let container = container.iter().map(|name| format!(", the container {name}"));
    let rest: String = secrets.chain(container).collect();
    format!(
        "╭ asked for {qos}, in force {in_force}, {workers}{nodes}\n\
         │ each with {memory}, {processes} processes, {log_rate}/s of log, {network} network{rest}\n"
    )
}

/// The stages, with a bracket around those that share a process.
fn segments(workflow: &Workflow) -> String {
    let stage = |stage: &Stage| {
        let function = match &stage.function {
            Function::Spawn(words) | Function::Lambda(words) => format!("{words:?}"),
            Function::Python(handler) => handler.clone(),
            function => function.modules().join(", "),
        };
        let timeout = stage.timeout_us.map(|us| format!("timeout {}", time(us)));
        let notes: Vec<_> = drawing::notes(stage).chain(timeout).collect();
        [format!("│ {}", stage.name), stage.function.kind().into(), function, notes.join(", ")]
    };
    let segments = workflow.segments.iter();
    let segments = segments.map(|it| bracket(it) + &table(it.stages.iter().map(stage)));
    let (between, last) =
        if is_straight(workflow) { ("▼\n", "╰ reply") } else { ("╰\n", "╰") };
    segments.collect::<Vec<_>>().join(between) + last
}

/// Where the time goes in the runs that were timed, and in those of them that were late.
fn times(workflow: &Workflow) -> String {
    let Some(all) = &workflow.runs.mean else { return String::new() };
    let column = |title: &str, mean: &MeanSplit| -> Vec<String> {
        let parts =
            [mean.queue_ns, mean.transport_ns].into_iter().chain(mean.stages_ns.iter().copied());
        let title = format!("{title} ({})", mean.runs);
        [title].into_iter().chain(parts.map(|ns| measured(Duration::from_nanos(ns)))).collect()
    };
    let late = workflow.runs.mean_when_late.as_ref().map(|late| column("LATE RUNS", late));
    let stages = workflow.stages().into_iter();
    let labels =
        ["MEAN TIME", "(queue)", "(transport)"].into_iter().chain(stages.map(|stage| &*stage.name));
    let late = late.unwrap_or_default().into_iter().chain(std::iter::repeat(String::new()));
    table(
        labels
            .zip(column("ALL RUNS", all))
            .zip(late)
            .map(|((label, all), late)| [label.into(), all, late]),
    )
}

fn time(micros: u64) -> String {
    show_time(Duration::from_micros(micros)).to_string()
}

pub fn logs(name: &str, follow: bool, format: Format) -> Result<()> {
    let (client, mut after) = (Client::find()?, String::new());
    loop {
        after = print_logs(&client.logs(name, &after)?, format)?;
        if !follow {
            return Ok(());
        }
        thread::sleep(FOLLOW_EVERY);
    }
}

/// Returns where to read on.
pub fn print_logs(logs: &Logs, format: Format) -> Result<String> {
    for line in &logs.lines {
        format.print(line, |Logged { node, line }| {
            let time = Timestamp(line.time_us);
            let node = node.as_ref().map(|node| format!(" {node}")).unwrap_or_default();
            format!("{time}{node} v{} {}: {}", line.version, line.stage, line.text)
        })?;
    }
    Ok(logs.next.as_str().map_or(logs.next.to_string(), String::from))
}
