//! The `tactus` binary: a node, its supervisor and workers, and the commands that drive it.

mod args;
mod client;
mod commands;
mod diagnostic;
mod output;
mod project;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::args::{Args, Command};
use crate::commands::{demo, deploy, inspect, invoke, up};
use crate::diagnostic::FileMistake;

fn main() -> ExitCode {
    let Err(error) = run(Args::parse().command) else { return ExitCode::SUCCESS };
    match (error.downcast_ref::<FileMistake>(), error.downcast_ref::<io::Error>()) {
        (Some(mistake), _) => eprint!("{}", mistake.render()),
        // As in `tactus logs NAME | head`: the reader has all that it wants.
        (_, Some(error)) if error.kind() == ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
        _ => eprintln!("error: {}", output::printable(&format!("{error:#}"))),
    }
    ExitCode::FAILURE
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Demo { once } => demo::run(once),
        Command::Up(args) => up::run(args),
        Command::Check { path, format } => deploy::check(&path, format),
        Command::Deploy { path, format } => deploy::deploy(&path, format),
        Command::Remove { name, format } => deploy::remove(&name, format),
        Command::List { format } => inspect::list(format),
        Command::Describe { name, format } => inspect::describe(&name, format),
        Command::Logs { name, follow, format } => inspect::logs(&name, follow, format),
        Command::Invoke(args) => invoke::run(args),
        Command::Supervisor => Ok(tactus_supervisor::run()?),
        Command::Worker { .. } => tactus_worker::run(),
    }
}
