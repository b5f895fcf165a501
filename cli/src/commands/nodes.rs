//! `nodes` and `drain`.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::json;
use tactus_controller::quoted;
use tactus_controller::wire::{Drained, Peer, State};
use tactus_model::{BEST_EFFORT, Offer};

use crate::client::Client;
use crate::output::{Format, count, table, word};

const POLL_EVERY: Duration = Duration::from_millis(100);

pub fn list(format: Format) -> Result<()> {
    let cell = |parts: Vec<String>| if parts.is_empty() { "-".into() } else { parts.join(",") };
    let channel = |Offer { adapter, addresses, .. }: &Offer| {
        addresses.get(BEST_EFFORT).map_or(adapter.to_string(), |at| format!("{adapter}={at}"))
    };
    let row = |Peer { member, state, load, .. }: &Peer| {
        [
            if member.name.is_empty() { "-".into() } else { member.name.clone() },
            word(state),
            load.map_or("-".into(), |load| load.to_string()),
            cell(member.roles.iter().map(ToString::to_string).collect()),
            cell(member.labels.iter().map(|(key, value)| format!("{key}={value}")).collect()),
            cell(member.channels.iter().map(channel).collect()),
        ]
    };
    let heading = ["NAME", "STATE", "LOAD", "ROLES", "LABELS", "CHANNELS"].map(String::from);
    let nodes = Client::find()?.nodes()?;
    if nodes.iter().any(|node| node.state == State::Unknown) {
        eprintln!("warning: this node cannot reach NATS, so it cannot ask the others how they are");
    }
    Ok(format.print(&nodes, |nodes| {
        let mut text = table([heading].into_iter().chain(nodes.iter().map(row)));
        for Peer { member, troubles, .. } in nodes {
            text.extend(troubles.iter().map(|trouble| format!("\n{}: {trouble}", member.name)));
        }
        text
    })?)
}

pub fn forget(name: &str, format: Format) -> Result<()> {
    Client::find()?.forget(name)?;
    Ok(format.print(&json!({ "forgot": name }), |_| format!("forgot {name}"))?)
}

pub fn resume(name: &str, format: Format) -> Result<()> {
    Client::find()?.resume(name)?;
    Ok(format.print(&json!({ "resumed": name }), |_| format!("{name} takes work again"))?)
}

pub fn drain(name: &str, format: Format) -> Result<()> {
    let client = Client::find()?;
    let drained = client.drain(name)?;
    for (workflow, stages) in &drained.only_here {
        let stages = quoted(stages);
        eprintln!("warning: no other node can take {stages} of {workflow}, so {name} still does");
    }
    let mut has_said = false;
    let outcome = loop {
        let node = client.nodes()?.into_iter().find(|node| node.member.name == name);
        let Peer { member, state, load, .. } = node.context("the node has been forgotten")?;
        match load {
            _ if !member.draining => bail!("the drain of {name} was undone"),
            None if state == State::Unknown => bail!("NATS has gone away; run this again"),
            None => break "is down, and will get no work when it is back",
            Some(0) => break "has nothing in progress",
            Some(load) if !has_said => {
                eprintln!("waiting for {} on {name}", count(load, "run"));
                has_said = true;
            }
            Some(_) => thread::sleep(POLL_EVERY),
        }
    };
    Ok(format.print(&drained, |Drained { node, .. }| {
        format!("{node} {outcome}; `tactus drain --undo {node}` gives it work again")
    })?)
}
