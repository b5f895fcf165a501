//! `check`, `deploy`, `promote`, `rollback` and `remove`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use tactus_controller::wire::{Canary, Workflow};
use tactus_node::read_node_file;

use crate::client::Client;
use crate::output::{self, Format, count};
use crate::project::Project;

pub fn check(path: &Path, config: Option<&Path>, format: Format) -> Result<()> {
    let project = Project::open(path)?;
    let classes = read_node_file(config, None)?.classes;
    match classes.stranger(&project.plan).filter(|_| config.is_none()) {
        Some(class) => {
            eprintln!("note: the node file must have a class `{class}`; check it with --config");
        }
        None => classes.check(&project.plan).map_err(|mistake| project.locate(mistake))?,
    }
    for name in project.check()? {
        eprintln!("note: `{name}` is not there yet; a `build` must make it");
    }
    let plan = &project.plan;
    let (stages, segments) = (plan.stages.len(), plan.segments.len());
    let report = json!({ "name": plan.name, "qos": plan.class.value, "stages": stages, "segments": segments });
    Ok(format.print(&report, |_| {
        let (stages, segments) = (count(stages, "stage"), count(segments, "segment"));
        format!("{} is sound: {}, {stages} in {segments}", plan.name, plan.class.value)
    })?)
}

pub fn deploy(path: &Path, canary: Option<u8>, format: Format) -> Result<()> {
    let project = Project::open(path)?;
    report(&Client::find()?.deploy(&project.build()?, canary)?, format)
}

/// `how` is `promote` or `rollback`, with any query.
pub fn shift(name: &str, how: &str, format: Format) -> Result<()> {
    report(&Client::find()?.shift(name, how)?, format)
}

fn report(workflow: &Workflow, format: Format) -> Result<()> {
    format.print(workflow, summary)?;
    warn(workflow);
    Ok(())
}

pub fn remove(name: &str, format: Format) -> Result<()> {
    Client::find()?.remove(name)?;
    Ok(format.print(&json!({ "removed": name }), |_| format!("removed {name}"))?)
}

pub fn summary(Workflow { name, version, url, segments, canary, .. }: &Workflow) -> String {
    let place = if url.is_empty() { "once a trigger is up".into() } else { format!("at {url}") };
    let mut text = format!("{name} version {version} serves {place}");
    let classes: BTreeMap<_, _> =
        segments.iter().map(|segment| (&segment.qos, &segment.in_force)).collect();
    for (class, in_force) in classes {
        text.extend(in_force.iter().map(|in_force| format!("\n  {class}: {in_force}")));
    }
    if let Some(Canary { percent, workflow }) = canary {
        let number = workflow.version;
        text += &format!(
            "\nversion {number} gets {percent}% of the events, until `tactus promote {name}` or `tactus rollback {name}`"
        );
    }
    text
}

/// Says so if the workflow did not get the QoS or the channel that it asked for, all of its sandbox, or every node.
pub fn warn(workflow: &Workflow) {
    if !workflow.unreached.is_empty() {
        let nodes = workflow.unreached.join(", ");
        eprintln!("warning: no answer from {nodes}; a node catches up when it is back");
    }
    if let Some(why) = &workflow.unavailable {
        eprintln!("warning: not every node serves {}: {why}", workflow.name);
    }
    if let Some(shortfall) = &workflow.shortfall {
        eprintln!("warning: {} did not get its QoS: {shortfall}", workflow.name);
    }
    for hop in workflow.hops.iter().filter(|hop| !hop.choice.suits) {
        eprintln!("warning: {} falls back on {}", workflow.name, output::hop(hop));
    }
    for (subject, fix) in workflow
        .sandbox
        .iter()
        .filter_map(|promise| Some((&promise.subject, promise.fix.as_ref()?)))
    {
        eprintln!("warning: this host does not confine the {subject} of {}; {fix}", workflow.name);
    }
}
