//! The command line.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use clap_complete::Shell;
use tactus_model::parse_address;
use tactus_node::{Config, Home};

use crate::commands::bench::Bench;
use crate::commands::new::New;
use crate::commands::reference::Subject;
use crate::commands::topic::Topic;
use crate::commands::tsn::Tsn;
use crate::output::Format;

/// Serverless workflows for the edge, at shared-memory speed
#[derive(Parser)]
#[command(name = "tactus", version, after_help = ENVIRONMENT)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
}

pub const ENVIRONMENT: &str = "\
A node keeps its state in $TACTUS_HOME (default: ~/.local/state/tactus), where the other commands
find it. Set TACTUS_URL and TACTUS_TOKEN to reach another node's control port, and TACTUS_CA to
trust its certificate.";

#[derive(Subcommand)]
pub enum Command {
    /// Run a built-in workflow on a throwaway node
    Demo {
        /// Exit after the first result
        #[arg(long)]
        once: bool,
    },
    /// Make a folder with a workflow that deploys as it is
    New(New),
    /// Deploy on every save and show the log, on the node that is up or else on a new one
    Dev(Up),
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
        /// Give the new version only this share of the events, until `promote` or `rollback`
        #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
        canary: Option<u8>,
        #[command(flatten)]
        format: Format,
    },
    /// Give a workflow's canary all the events
    Promote {
        /// The workflow
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Drop a workflow's canary, or else go back to the version that served before
    Rollback {
        /// The workflow
        name: String,
        /// Go back to this version instead
        #[arg(long, value_name = "VERSION")]
        to: Option<u64>,
        #[command(flatten)]
        format: Format,
    },
    /// List the deployed workflows
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Show a workflow's graph, and the QoS asked for beside the QoS in force
    Describe {
        /// The workflow
        name: String,
        /// Print only the graph, as a Mermaid flowchart
        #[arg(long, conflicts_with = "json")]
        mermaid: bool,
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
    /// Put workflows under load, and report their latency; by default 100 requests/s for 10 s
    Bench(Box<Bench>),
    /// List, show and replay async runs and dead letters
    #[command(args_conflicts_with_subcommands = true)]
    Runs {
        #[command(subcommand)]
        command: Option<Runs>,
        #[command(flatten)]
        list: ListRuns,
    },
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
    /// Watch classes, workflows and stages
    Top {
        /// Print one second's figures and exit, as it does when stdout is no terminal
        #[arg(long)]
        once: bool,
    },
    /// Publish to a topic of the node on this host, or read one
    Topic {
        #[command(subcommand)]
        command: Topic,
    },
    /// Set, list and remove the secrets that stages and `auth` name
    Secret {
        #[command(subcommand)]
        command: Secrets,
    },
    /// Set up a cluster
    Cluster {
        #[command(subcommand)]
        command: Cluster,
    },
    /// List the nodes of the cluster, with their roles, load and channels
    Nodes {
        /// Take this node, which is down, off the list
        #[arg(long, value_name = "NODE")]
        forget: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Move work off a node, and wait until it has none in progress
    Drain {
        /// Its name
        node: String,
        /// Give it work again
        #[arg(long)]
        undo: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Have the node read its node file again, and apply it
    Reload {
        #[command(flatten)]
        format: Format,
    },
    /// Check this host for real-time work, confinement and channels, and say how to fix what it lacks
    Doctor {
        /// The node file whose classes and channels to check
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// Plan and install the gates of time-sensitive networking
    Tsn {
        #[command(subcommand)]
        command: Tsn,
    },
    /// Print a JSON Schema for editors, or the OpenAPI description
    Schema {
        #[arg(value_enum)]
        subject: Subject,
    },
    /// Print a shell's script for completions
    Completions { shell: Shell },
    /// Write the manual pages
    Man {
        /// Where to
        folder: PathBuf,
    },
    #[command(hide = true)]
    Walls,
    #[command(hide = true)]
    Supervisor { padding: String },
    #[command(hide = true)]
    Worker { title: String },
}

#[derive(clap::Args)]
pub struct Up {
    /// Workflows to deploy once the node is up: files, or folders with workflow.toml
    #[arg(value_name = "WORKFLOW")]
    pub workflows: Vec<PathBuf>,
    /// The node file, with this node's classes, grants, certificate and cluster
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

impl Up {
    pub fn config(&self, home: Home) -> Config {
        let &Self { listen, strict_listen, control, .. } = self;
        Config { home, node_file: self.config.clone(), listen, strict_listen, control }
    }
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
    /// Store the event, print the id of its run, and do not wait for it
    #[arg(long = "async", conflicts_with = "trace")]
    pub stored: bool,
    /// Run after the earlier events with this key, and on their worker
    #[arg(long)]
    pub key: Option<String>,
    /// If an async run was stored with this key already, print that one's id and store nothing
    #[arg(long, value_name = "KEY", requires = "stored")]
    pub idempotency_key: Option<String>,
}

#[derive(Subcommand)]
pub enum Runs {
    /// List the unfinished runs, and then the last to have ended (the default)
    List(ListRuns),
    /// Show what has become of a run
    Show {
        /// Its id
        run: String,
        #[command(flatten)]
        format: Format,
    },
    /// Write the output of a run that has succeeded to stdout
    Output {
        /// Its id
        run: String,
    },
    /// Write the input of a run that has not succeeded to stdout
    Input {
        /// Its id
        run: String,
    },
    /// Queue dead letters again, under the same ids
    Replay(DeadLetters),
    /// Forget runs that have ended
    Discard(DeadLetters),
}

#[derive(clap::Args)]
pub struct ListRuns {
    /// Only those of this workflow
    pub name: Option<String>,
    /// Only those with this status; `failed` lists the dead letters
    #[arg(long, value_parser = ["queued", "running", "succeeded", "failed"])]
    pub status: Option<String>,
    /// How many at most
    #[arg(long, default_value_t = 50)]
    pub limit: usize,
    #[command(flatten)]
    pub format: Format,
}

#[derive(clap::Args)]
pub struct DeadLetters {
    /// Their ids
    #[arg(value_name = "RUN", required_unless_present = "failed")]
    pub runs: Vec<String>,
    /// All the dead letters of this workflow, up to 10,000 at a time
    #[arg(long, value_name = "NAME", conflicts_with = "runs")]
    pub failed: Option<String>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Subcommand)]
pub enum Secrets {
    /// Store a secret, and replace the workers that have its old value
    Set {
        /// Its name, and so its variable's
        name: String,
        /// Its value, which other users of this machine can then see (default: stdin)
        #[arg(conflicts_with = "file")]
        value: Option<String>,
        /// A file that holds the value
        #[arg(short, long)]
        file: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// List their names, and the workflows that use each
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Delete one that no workflow uses
    Remove {
        /// Its name
        name: String,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Subcommand)]
pub enum Cluster {
    /// Write a key, and a file for each node and NATS server; no file is overwritten
    Init(Init),
}

#[derive(clap::Args)]
pub struct Init {
    /// Where to write them
    #[arg(default_value = ".")]
    pub folder: PathBuf,
    /// How many nodes, all on this machine
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=100))]
    pub nodes: u16,
    /// The IP address of each node instead
    #[arg(long, value_name = "IP,...", value_delimiter = ',', conflicts_with = "nodes")]
    pub hosts: Vec<IpAddr>,
    #[command(flatten)]
    pub format: Format,
}

fn parse_percent(text: &str) -> Result<u8, &'static str> {
    let percent =
        text.trim_end_matches('%').parse().ok().filter(|percent| (1..=99).contains(percent));
    percent.ok_or("give a percentage from 1 to 99")
}
