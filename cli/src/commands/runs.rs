//! `runs`: async runs and dead letters.

use anyhow::{Result, ensure};
use serde_json::json;
use tactus_model::{Listing, Problem, Record, RunId, Selection};
use ureq::Body;
use ureq::http::Response;

use crate::args::{DeadLetters, ListRuns, Runs};
use crate::client::Client;
use crate::output::{copy_out, count, printable, table, word};

pub fn run(command: Runs) -> Result<()> {
    let client = Client::find()?;
    match command {
        Runs::List(ListRuns { name, status, limit, format }) => {
            Ok(format.print(&client.runs(name.as_deref(), status.as_deref(), limit)?, listing)?)
        }
        Runs::Show { run, format } => Ok(format.print(&client.run(run.parse()?)?, facts)?),
        Runs::Output { run } => write(client.output(run.parse()?)?),
        Runs::Input { run } => write(client.input(run.parse()?)?),
        Runs::Replay(which) => for_each(&client, which, "replayed", Client::replay),
        Runs::Discard(which) => for_each(&client, which, "discarded", Client::discard),
    }
}

fn write(response: Response<Body>) -> Result<()> {
    let (head, body) = response.into_parts();
    copy_out(body.into_reader())?;
    ensure!(head.status.as_u16() < 400, "the workflow answered {}", head.status);
    Ok(())
}

/// One that is refused does not keep the others from their turn.
fn for_each(
    client: &Client,
    which: DeadLetters,
    done: &str,
    act: fn(&Client, RunId) -> Result<()>,
) -> Result<()> {
    let mut runs: Vec<RunId> =
        which.runs.iter().map(|run| run.parse()).collect::<Result<_, _>>()?;
    if let Some(name) = &which.failed {
        let mut listing = client.runs(Some(name), Some("failed"), Selection::MAX_LIMIT)?;
        if listing.failed > Selection::MAX_LIMIT as u64 {
            eprintln!(
                "note: there are {} dead letters; run this again for the older ones",
                listing.failed
            );
        }
        listing.runs.sort_by_key(|record| record.accepted_us);
        runs = listing.runs.iter().map(|record| record.run).collect();
    }
    let asked = runs.len();
    runs.retain(|&run| {
        act(client, run).inspect_err(|why| eprintln!("{}", printable(&format!("{why:#}")))).is_ok()
    });
    ensure!(runs.len() == asked, "{done} {} of {}", runs.len(), count(asked, "run"));
    Ok(which.format.print(&json!({ done: runs }), |_| format!("{done} {}", count(asked, "run")))?)
}

fn listing(Listing { unfinished, succeeded, failed, runs }: &Listing) -> String {
    let row = |record: &Record| {
        let Record { run, workflow, accepted_us, error, .. } = record;
        let error = error.as_ref().map(cause).unwrap_or_default();
        let first_line = error.lines().next().unwrap_or_default().chars().take(100).collect();
        [run.to_string(), workflow.clone(), status(record), accepted_us.to_string(), first_line]
    };
    let heading = ["RUN", "WORKFLOW", "STATUS", "ACCEPTED", "ERROR"].map(String::from);
    let rows = table([heading].into_iter().chain(runs.iter().map(row)));
    format!("{rows}\n{unfinished} queued or running, {succeeded} succeeded, {failed} failed")
}

fn facts(record: &Record) -> String {
    let version = record.version.map(|number| format!(", version {number}")).unwrap_or_default();
    let facts = [
        ("run", Some(record.run.to_string())),
        ("workflow", Some(format!("{}{version}", record.workflow))),
        ("status", Some(status(record))),
        ("accepted", Some(record.accepted_us.to_string())),
        ("finished", record.finished_us.map(|time| time.to_string())),
        ("expires", record.expires_us.map(|time| time.to_string())),
        ("error", record.error.as_ref().map(cause)),
    ];
    table(facts.into_iter().filter_map(|(label, fact)| Some([label.into(), fact?])))
}

fn status(record: &Record) -> String {
    word(record.status) + if record.dropped { " (dropped)" } else { "" }
}

fn cause(Problem { stage, detail, .. }: &Problem) -> String {
    stage.as_ref().map_or(detail.clone(), |stage| format!("stage `{stage}`: {detail}"))
}
