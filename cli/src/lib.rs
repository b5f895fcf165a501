//! All of the `tactus` binary: a node, its supervisor and workers, and the commands that drive it.

mod args;
mod client;
mod commands;
mod diagnostic;
mod drawing;
mod output;
mod project;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tactus_model::FileMistake;

use crate::args::{Args, Command};
use crate::commands::{
    bench, cluster, demo, deploy, dev, doctor, inspect, invoke, new, nodes, reference, runs,
    secret, top, topic, tsn, up,
};

/// Carries out the command line.
pub fn main() -> ExitCode {
    report(run(Args::parse().command)).into()
}

/// Returns the exit status.
fn report(outcome: Result<()>) -> u8 {
    let Err(error) = outcome else { return 0 };
    match (error.downcast_ref::<FileMistake>(), error.downcast_ref::<io::Error>()) {
        (Some(mistake), _) => eprint!("{}", diagnostic::render(mistake)),
        // As in `tactus logs NAME | head`: the reader has all that it wants.
        (_, Some(error)) if error.kind() == ErrorKind::BrokenPipe => return 0,
        _ => eprintln!("error: {}", output::printable(&format!("{error:#}"))),
    }
    1
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Demo { once } => demo::run(once),
        Command::Up(args) => up::run(args),
        Command::New(args) => new::run(args),
        Command::Dev(args) => dev::run(args),
        Command::Top { once } => top::run(once),
        Command::Topic { command } => topic::run(command),
        Command::Schema { subject } => reference::schema(subject),
        Command::Completions { shell } => reference::completions(shell),
        Command::Man { folder } => reference::man(&folder),
        Command::Check { path, config, format } => deploy::check(&path, config.as_deref(), format),
        Command::Deploy { path, canary, format } => deploy::deploy(&path, canary, format),
        Command::Promote { name, format } => deploy::shift(&name, "promote", format),
        Command::Rollback { name, to, format } => deploy::shift(
            &name,
            &to.map_or("rollback".into(), |to| format!("rollback?to={to}")),
            format,
        ),
        Command::Runs { command, list } => runs::run(command.unwrap_or(args::Runs::List(list))),
        Command::Remove { name, format } => deploy::remove(&name, format),
        Command::List { format } => inspect::list(format),
        Command::Describe { name, mermaid, format } => inspect::describe(&name, mermaid, format),
        Command::Logs { name, follow, format } => inspect::logs(&name, follow, format),
        Command::Invoke(args) => invoke::run(args),
        Command::Bench(args) => bench::run(*args),
        Command::Secret { command } => secret::run(command),
        Command::Cluster { command: args::Cluster::Init(args) } => cluster::init(args),
        Command::Nodes { forget: None, format } => nodes::list(format),
        Command::Nodes { forget: Some(name), format } => nodes::forget(&name, format),
        Command::Drain { node, undo: false, format } => nodes::drain(&node, format),
        Command::Drain { node, undo: true, format } => nodes::resume(&node, format),
        Command::Reload { format } => up::reload(format),
        Command::Doctor { config, format } => doctor::run(config.as_deref(), format),
        Command::Tsn { command } => tsn::run(command),
        Command::Walls => Ok(serde_json::to_writer(io::stdout(), &tactus_sandbox::Walls::probe())?),
        Command::Supervisor { .. } => {
            Ok(tactus_supervisor::run(|| report(tactus_worker::run()).into())?)
        }
        Command::Worker { .. } => tactus_worker::run(),
    }
}
