//! The command line.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use tactus_model::parse_address;

use crate::output::Format;

/// Serverless workflows for the edge, at shared-memory speed
#[derive(Parser)]
#[command(version, after_help = ENVIRONMENT)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
}

const ENVIRONMENT: &str = "\
A node keeps its state in $TACTUS_HOME (default: ~/.local/state/tactus), where the other commands
find it. Set TACTUS_URL and TACTUS_TOKEN to reach another node's control port.";

#[derive(Subcommand)]
pub enum Command {
    /// Run a built-in workflow on a throwaway node
    Demo {
        /// Exit after the first result
        #[arg(long)]
        once: bool,
    },
    /// Run a node in the foreground, until SIGTERM or Ctrl-C
    Up(Up),
    /// Check a workflow file, with no node
    Check {
        /// A workflow file, or a folder with workflow.toml
        path: PathBuf,
        /// The node file whose classes it may name
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// Build and upload a workflow, and wait until its new version serves
    Deploy {
        /// A workflow file, or a folder with workflow.toml
        path: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// List the deployed workflows
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Show a workflow's stages, and the QoS asked for beside the QoS in force
    Describe {
        /// The workflow
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Stop serving a workflow and forget its versions; its $TACTUS_STATE is kept
    Remove {
        /// The workflow
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Run a workflow, and write its output to stdout
    Invoke(Invoke),
    /// Show what a workflow's functions have logged
    Logs {
        /// The workflow
        name: String,
        /// Keep printing new lines
        #[arg(short, long)]
        follow: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Have the node read its node file again, and apply it
    Reload {
        #[command(flatten)]
        format: Format,
    },
    /// Check this host for real-time work, and say how to fix what it lacks
    Doctor {
        /// The node file whose classes to check
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    #[command(hide = true)]
    Watchdog,
    #[command(hide = true)]
    Supervisor,
    #[command(hide = true)]
    Worker { title: String },
}

#[derive(clap::Args)]
pub struct Up {
    /// Workflows to deploy once the node is up
    #[arg(value_name = "WORKFLOW")]
    pub workflows: Vec<PathBuf>,
    /// The node file, with this node's classes
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where to serve every workflow; port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address, default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,
    /// Where to serve the strict workflows alone, on a real-time thread
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address, default_value = "127.0.0.1:8081")]
    pub strict_listen: SocketAddr,
    /// Where to serve the control API
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address, default_value = "127.0.0.1:8079")]
    pub control: SocketAddr,
    #[command(flatten)]
    pub format: Format,
}

#[derive(clap::Args)]
pub struct Invoke {
    /// The workflow, with any /PATH and ?QUERY
    pub name: String,
    /// The body (default: stdin)
    #[arg(short, long, value_name = "TEXT", conflicts_with = "file", allow_hyphen_values = true)]
    pub data: Option<OsString>,
    /// A file that holds the body
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    /// Write to stderr where the time went: queue, transport and each stage
    #[arg(long)]
    pub trace: bool,
}
