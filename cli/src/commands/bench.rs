//! `bench`: load on deployed workflows, with a generator for each, and what came of it.

mod args;
mod body;
mod destination;
mod endpoint;
mod html;
mod inside;
mod limits;
mod plot;
mod results;
mod tables;
mod target;
mod watch;

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, ensure};

pub use self::args::Bench;
use self::destination::Destination;
use self::results::{Outcome, Results};
use self::target::Target;
use self::watch::Watcher;
use crate::client::Client;

pub fn run(args: Bench) -> Result<()> {
    args.check().unwrap_or_else(|mistake| mistake.exit());
    let client = Arc::new(Client::find()?);
    let targets = Target::all(&args, &client)?;
    let [html, json] =
        [&args.html, &args.json_file].map(|path| path.as_deref().map(Destination::open));
    let (html, json) = (html.transpose()?, json.transpose()?);

    let results = measure(&args, &client, &targets)?;

    // Each is tried, so that one full disk or closed pipe loses no other copy.
    let saved = [
        html.map(|file| file.write(&html::page(&results)?)),
        json.map(|file| file.write(&format!("{}\n", crate::output::json(&results)?))),
    ];
    let printed = args.format.print(&results, tables::text);
    saved.into_iter().flatten().collect::<Result<()>>()?;
    ensure!(results.passed, "{}", results.failures.join("; "));
    Ok(printed?)
}

fn measure(args: &Bench, client: &Arc<Client>, targets: &[Target]) -> Result<Results> {
    tactus_host::raise_descriptor_limit()?;

    let mut watcher = Watcher::default();
    if let Some(duration) = args.warm_up {
        watcher.run("warming up", targets, duration)?;
        ensure!(!watcher.is_interrupted(), "interrupted while warming up");
    }
    let (before, started) = (inside::look(client, targets)?, SystemTime::now());
    let reports = watcher.run("measuring", targets, args.duration())?;
    let after = inside::look(client, targets);

    let outcomes = targets.iter().zip(reports).enumerate().map(|(index, (target, report))| {
        let inside = after.as_ref().map(|after| inside::since(&before[index], &after[index]));
        Outcome::new(target, report, inside, &args.limits)
    });
    Ok(Results::new(started, outcomes.collect(), watcher.is_interrupted(), &args.limits))
}
