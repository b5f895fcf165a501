//! `check`, `deploy` and `remove`.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use tactus_controller::wire::Workflow;

use crate::client::Client;
use crate::output::{Format, count};
use crate::project::Project;

pub fn check(path: &Path, format: Format) -> Result<()> {
    let project = Project::open(path)?;
    for name in project.check()? {
        eprintln!("note: `{name}` is not there yet; a `build` must make it");
    }
    let plan = &project.plan;
    let (stages, segments) = (plan.stages.len(), plan.segments.len());
    let report =
        json!({ "name": plan.name, "qos": plan.class, "stages": stages, "segments": segments });
    Ok(format.print(&report, |_| {
        let (stages, segments) = (count(stages, "stage"), count(segments, "segment"));
        format!("{} is sound: {}, {stages} in {segments}", plan.name, plan.class)
    })?)
}

pub fn deploy(path: &Path, format: Format) -> Result<()> {
    let project = Project::open(path)?;
    let workflow = Client::find()?.deploy(&project.build()?)?;
    format.print(&workflow, summary)?;
    warn(&workflow);
    Ok(())
}

pub fn remove(name: &str, format: Format) -> Result<()> {
    Client::find()?.remove(name)?;
    Ok(format.print(&json!({ "removed": name }), |_| format!("removed {name}"))?)
}

pub fn summary(Workflow { name, version, url, .. }: &Workflow) -> String {
    format!("{name} version {version} serves at {url}")
}

/// Says so if the workflow did not get the QoS that it asked for.
pub fn warn(workflow: &Workflow) {
    if let Some(shortfall) = &workflow.shortfall {
        eprintln!("warning: {} runs under ordinary scheduling: {shortfall}", workflow.name);
    }
}
