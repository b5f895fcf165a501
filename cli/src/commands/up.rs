//! `up`.

use std::panic;

use anyhow::{Result, bail};
use tactus_controller::wire::Addresses;
use tactus_node::{Config, Home, Node};
use tokio::signal::unix::{SignalKind, signal};

use super::deploy;
use crate::args::Up;
use crate::client::Client;
use crate::output::table;
use crate::project::Project;

/// What a node does once its first job is done.
pub enum Then {
    Serve,
    Stop,
}

pub fn run(Up { workflows, listen, strict_listen, control, format }: Up) -> Result<()> {
    let uploads = workflows.iter().map(|path| Project::open(path)?.build());
    let uploads = uploads.collect::<Result<Vec<_>>>()?;
    let config = Config { home: Home::find()?, listen, strict_listen, control };
    serve(config, move |client, addresses| {
        for upload in &uploads {
            let workflow = client.deploy(upload)?;
            eprintln!("{}", deploy::summary(&workflow));
            deploy::warn(&workflow);
        }
        format.print(addresses, |Addresses { listen, strict_listen, control }| {
            let rows = [["listen", listen], ["strict-listen", strict_listen], ["control", control]];
            table(rows.map(|row| row.map(String::from)))
        })?;
        Ok(Then::Serve)
    })
}

/// Runs a node, and `first` as its client, until a signal. A second signal cuts the drain short.
pub fn serve(
    config: Config,
    first: impl FnOnce(&Client, &Addresses) -> Result<Then> + Send + 'static,
) -> Result<()> {
    // A node that has lost a task would serve some requests and hang others. A restart is cheap.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut signalled = async || {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        };
        let home = config.home.clone();
        let mut node = Node::start(config).await?;
        let (client, addresses) = (Client::local(&home)?, node.addresses().clone());
        let work = async {
            match tokio::task::spawn_blocking(move || first(&client, &addresses)).await?? {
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
