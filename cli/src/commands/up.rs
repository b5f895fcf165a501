//! `up` and `reload`.

use std::panic;

use anyhow::{Result, bail};
use rustix::process::Signal;
use tactus_controller::wire;
use tactus_node::{Config, Home, Node};
use tokio::runtime::{Builder, LocalOptions};
use tokio::signal::unix::{SignalKind, signal};

use super::deploy;
use crate::args::Up;
use crate::client::Client;
use crate::output::{Format, table};
use crate::project::Project;

/// What a node does once its first job is done.
pub enum Then {
    Serve,
    Stop,
}

pub fn run(args: Up) -> Result<()> {
    let uploads = args.workflows.iter().map(|path| Project::open(path)?.build());
    let uploads = uploads.collect::<Result<Vec<_>>>()?;
    serve(args.config(Home::find()?), move |client| {
        for upload in &uploads {
            let workflow = client.deploy(upload, None)?;
            eprintln!("{}", deploy::summary(&workflow));
            deploy::warn(&workflow);
        }
        args.format.print(&client.node()?, describe)?;
        Ok(Then::Serve)
    })
}

pub fn reload(format: Format) -> Result<()> {
    Ok(format.print(&Client::find()?.reload()?, describe)?)
}

fn describe(node: &wire::Node) -> String {
    let classes = node.classes.iter().map(|class| {
        let asked =
            class.shortfall.as_ref().map(|_| format!("(not {}; see `tactus doctor`)", class.asked));
        [
            class.name.clone(),
            class.url.clone().unwrap_or_default(),
            class.in_force.to_string(),
            asked.unwrap_or_default(),
        ]
    });
    let name = node.name.as_ref().map(|name| format!("node {name}\n")).unwrap_or_default();
    name + &table(classes.chain([["control API", &node.control, "", ""].map(String::from)]))
}

/// Runs a node, and `first` as its client, until a signal. A second signal cuts the drain short.
pub fn serve(
    config: Config,
    first: impl FnOnce(&Client) -> Result<Then> + Send + 'static,
) -> Result<()> {
    // A node that has lost a task would serve some requests and hang others. A restart is cheap.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?;
    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut signalled = async || {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        };
        // A file that may not grow is then an error to report, and not the end of the node.
        drop(signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
        let home = config.home.clone();
        // A node that joins a cluster may wait a long while for NATS.
        let mut node = tokio::select! {
            node = Node::start(config) => node?,
            () = signalled() => return Ok(()),
        };
        let client = Client::local(&home)?;
        let work = async {
            match tokio::task::spawn_blocking(move || first(&client)).await?? {
                Then::Serve => Err(node.failure().await),
                Then::Stop => Ok(()),
            }
        };
        let outcome = tokio::select! { outcome = work => outcome, () = signalled() => Ok(()) };
        tokio::select! {
            () = node.drain() => outcome,
            () = signalled() => bail!("stopped before the runs in progress had ended"),
        }
    });
    runtime.shutdown_background();
    outcome
}
