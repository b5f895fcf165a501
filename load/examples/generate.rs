//! Prints a line of JSON as the load starts, and the report as another when it is over.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, io};

use clap::Parser;
use humantime::parse_duration;
use serde::Serialize;
use tactus_load::{Generator, Pace, Percentiles, Plan, Report, Request};

/// Sends POST requests at a constant rate, and times each from when it was due.
#[derive(Parser)]
struct Arguments {
    /// The server, as IP:PORT
    address: SocketAddr,
    /// The paths to request in turn
    #[arg(required = true)]
    paths: Vec<String>,
    /// Requests a second, in all
    #[arg(long)]
    rate: u32,
    /// How long to keep that up
    #[arg(long, value_parser = parse_duration)]
    duration: Duration,
    /// A file to send as the body
    #[arg(long)]
    body: Option<PathBuf>,
    /// The most requests in flight
    #[arg(long, default_value_t = 64)]
    connections: usize,
    /// Send what is due in bursts, this far apart
    #[arg(long, value_parser = parse_duration, default_value = "0s")]
    tick: Duration,
    /// How long to wait for a connection, and for the last replies
    #[arg(long, value_parser = parse_duration, default_value = "10s")]
    patience: Duration,
    /// Run under SCHED_FIFO at this priority
    #[arg(long)]
    priority: Option<u8>,
}

/// The fields of a [`Report`] that the benchmarks read. They refuse any other.
#[derive(Serialize)]
struct Summary<'a> {
    due: u64,
    statuses: &'a BTreeMap<u16, u64>,
    errors: &'a BTreeMap<String, u64>,
    unanswered: u64,
    unsent: u64,
    offered_per_second: f64,
    completed_per_second: f64,
    latency: Option<Times>,
    lateness: Option<Times>,
    cpu_share: f64,
}

#[derive(Serialize)]
struct Times {
    p50_us: f64,
    p99_us: f64,
    p999_us: f64,
    max_us: f64,
}

fn summarize(report: &Report) -> Summary<'_> {
    let times = |Percentiles { p50_us, p99_us, p999_us, max_us, .. }| Times {
        p50_us,
        p99_us,
        p999_us,
        max_us,
    };
    Summary {
        due: report.due,
        statuses: &report.statuses,
        errors: &report.errors,
        unanswered: report.unanswered,
        unsent: report.unsent,
        offered_per_second: report.offered_per_second,
        completed_per_second: report.completed_per_second,
        latency: report.latency.map(times),
        lateness: report.lateness.map(times),
        cpu_share: report.cpu_share,
    }
}

fn generate(arguments: Arguments) -> io::Result<()> {
    let Arguments { address, paths, rate, duration, body, connections, tick, patience, priority } =
        arguments;
    let body = body.map(fs::read).transpose()?.unwrap_or_default();
    let requests = paths.iter().map(|path| Request::post(&address.to_string(), path, &[], &body));
    let requests = requests.collect::<io::Result<_>>()?;

    tactus_host::raise_descriptor_limit()?;

    let plan = Plan {
        address,
        tls: None,
        requests,
        pace: Pace::Constant(rate),
        duration,
        tick,
        connections,
        patience,
        deadline: None,
        priority,
    };
    let generator = Generator::connect(plan)?;
    println!("{}", serde_json::json!({ "connections": connections }));
    println!("{}", serde_json::to_string(&summarize(&generator.run()?))?);
    Ok(())
}

fn main() -> ExitCode {
    match generate(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
