//! `schema`, `completions` and `man`: descriptions of Tactus for other programs.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap::{CommandFactory, ValueEnum};
use clap_complete::Shell;
use tactus_controller::openapi;
use tactus_model::schema;

use crate::args::Args;

#[derive(Clone, Copy, ValueEnum)]
pub enum Subject {
    /// The JSON Schema of a workflow file
    Workflow,
    /// The JSON Schema of the node file
    Node,
    /// The OpenAPI description of the control API
    Api,
}

pub fn schema(subject: Subject) -> Result<()> {
    let document = match subject {
        Subject::Workflow => schema::workflow().to_value(),
        Subject::Node => schema::node().to_value(),
        Subject::Api => openapi::document(),
    };
    Ok(writeln!(io::stdout(), "{document:#}")?)
}

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public(), "tactus", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn man(folder: &Path) -> Result<()> {
    let written =
        fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(public(), folder));
    written.with_context(|| format!("cannot write to {}", folder.display()))
}

/// Completions would offer the hidden commands too.
fn public() -> clap::Command {
    let all = Args::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let about = all.get_about().cloned().unwrap_or_default();
    clap::Command::new("tactus")
        .version(env!("CARGO_PKG_VERSION"))
        .about(about)
        .after_help(crate::args::ENVIRONMENT)
        .subcommands(shown)
}
