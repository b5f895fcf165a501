//! The flags of `bench`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::error::ErrorKind;
use clap::value_parser;
use tactus_load::{MAX_RATE, MAX_TIME, Pace};
use ureq::http::Uri;

use super::limits::Limits;
use crate::output::Format;

const LOAD: &str = "Load";
const REQUESTS: &str = "Requests";
const CONNECTIONS: u32 = 64;
const MAX_CONNECTIONS: u32 = 10_000;

#[derive(clap::Args)]
pub struct Bench {
    /// The workflows, each with any /PATH and ?QUERY; they are loaded at the same time
    #[arg(value_name = "NAME", required = true)]
    pub names: Vec<String>,
    /// Write a report with plots, as one HTML file
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Write what --json prints to a file
    #[arg(long, value_name = "FILE")]
    pub json_file: Option<PathBuf>,
    #[command(flatten)]
    pub format: Format,

    /// Requests a second to each workflow, or a list with a rate for each
    #[arg(short, long, help_heading = LOAD, group = "pace", value_delimiter = ',', value_parser = parse_rate, default_value = "100")]
    rate: Vec<u32>,
    /// Go evenly from one rate to another, such as 0..5000
    #[arg(long, help_heading = LOAD, group = "pace", value_name = "FROM..TO", value_parser = parse_ramp)]
    ramp: Option<Pace>,
    /// Send this many requests at one instant, again and again
    #[arg(long, help_heading = LOAD, group = "pace", value_name = "COUNT")]
    burst: Option<u32>,
    /// The time from one burst to the next
    #[arg(long, help_heading = LOAD, requires = "burst", conflicts_with_all = ["rate", "ramp", "closed"], value_name = "TIME", value_parser = parse_time, default_value = "1s")]
    every: Duration,
    /// Run a closed loop: each of this many callers sends as soon as it has its reply
    #[arg(long, help_heading = LOAD, group = "pace", value_name = "CALLERS", value_parser = value_parser!(u32).range(1..=MAX_CONNECTIONS.into()))]
    closed: Option<u32>,
    /// How long to keep it up
    #[arg(short = 't', long, help_heading = LOAD, value_name = "TIME", value_parser = parse_time, default_value = "10s")]
    duration: Duration,
    /// First send the same load for this long, and count none of it
    #[arg(long, help_heading = LOAD, value_name = "TIME", value_parser = parse_time)]
    pub warm_up: Option<Duration>,
    /// The most requests in flight to each workflow [default: 64, or a burst of up to 1000]
    #[arg(short, long, help_heading = LOAD, conflicts_with = "closed", value_name = "COUNT", value_parser = value_parser!(u32).range(1..=MAX_CONNECTIONS.into()))]
    connections: Option<u32>,
    /// How long to wait for a connection at the start, and for the last replies at the end
    #[arg(long, help_heading = LOAD, value_name = "TIME", value_parser = parse_time, default_value = "10s")]
    pub patience: Duration,

    /// The body (default: none)
    #[arg(short, long, help_heading = REQUESTS, group = "body", value_name = "TEXT", allow_hyphen_values = true)]
    pub data: Option<OsString>,
    /// A file that holds the body; several are sent in turn
    #[arg(short, long, help_heading = REQUESTS, group = "body")]
    pub file: Vec<PathBuf>,
    /// A body of this size, such as 100KiB
    #[arg(short, long, help_heading = REQUESTS, group = "body")]
    pub size: Option<ByteSize>,
    /// A header to add, such as 'Tactus-Key: sensor-4'
    #[arg(short = 'H', long, help_heading = REQUESTS, value_name = "NAME: VALUE")]
    pub header: Vec<String>,
    /// Have each event stored, and time the 202
    #[arg(long = "async", help_heading = REQUESTS)]
    pub stored: bool,
    /// The bearer token of the workflows with `auth`; or give it once for each workflow
    #[arg(long, help_heading = REQUESTS, env = "TACTUS_BENCH_TOKEN", hide_env_values = true)]
    token: Vec<String>,
    /// Send to this address instead of the workflow's own, such as https://cell-1.example:8080
    #[arg(long, help_heading = REQUESTS, value_parser = parse_origin)]
    pub url: Option<Uri>,

    #[command(flatten)]
    pub limits: Limits,
}

impl Bench {
    /// The rules that span several flags.
    pub fn check(&self) -> Result<(), clap::Error> {
        let wrong = |why: String| clap::Error::raw(ErrorKind::ValueValidation, why + "\n");
        for (flag, count) in [("--rate", self.rate.len()), ("--token", self.token.len())] {
            if count > 1 && count != self.names.len() {
                return Err(wrong(format!("{flag} takes one value, or one for each workflow")));
            }
        }
        if self.names.iter().any(|name| name.starts_with("http://") || name.starts_with("https://"))
        {
            return Err(wrong("give a workflow's name, and any other address with --url".into()));
        }
        if self.html.is_some() && self.html == self.json_file {
            return Err(wrong("--html and --json-file name the same file".into()));
        }
        let mut paces = (0..self.names.len()).map(|index| self.pace(index));
        paces.try_for_each(Pace::check).map_err(|why| wrong(why.to_string()))
    }

    /// That of the workflow at this place in `names`.
    pub fn pace(&self, index: usize) -> Pace {
        let burst = self.burst.map(|size| Pace::Burst { size, every: self.every });
        let constant = Pace::Constant(each(&self.rate, index).copied().unwrap_or_default());
        self.ramp.or(burst).or(self.closed.map(|_| Pace::Closed)).unwrap_or(constant)
    }

    /// With bursts it ends with a period, or the last would inflate the rates.
    pub fn duration(&self) -> Duration {
        let period = self.burst.map_or(1, |_| self.every.as_nanos().max(1));
        let nanos = self.duration.as_nanos().next_multiple_of(period);
        Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }

    pub fn token(&self, index: usize) -> Option<&str> {
        each(&self.token, index).map(|token| token.trim()).filter(|token| !token.is_empty())
    }

    pub fn connections(&self) -> usize {
        let enough = self.burst.map_or(CONNECTIONS, |size| size.clamp(CONNECTIONS, 1000));
        self.closed.or(self.connections).unwrap_or(enough) as usize
    }
}

/// Of a flag with one value for all the workflows, or one for each.
fn each<T>(values: &[T], index: usize) -> Option<&T> {
    values.get(index).or(values.first())
}

fn parse_rate(text: &str) -> Result<u32, &'static str> {
    let rate = text.trim().trim_end_matches("/s").parse().ok().filter(|&rate| rate <= MAX_RATE);
    rate.ok_or("give a whole number of requests a second, up to a million")
}

fn parse_ramp(text: &str) -> Result<Pace, &'static str> {
    let (from, to) = text.split_once("..").ok_or("give two rates, such as 0..5000")?;
    Ok(Pace::Ramp { from: parse_rate(from)?, to: parse_rate(to)? })
}

pub fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let time = tactus_model::parse_time(text).filter(|&time| !time.is_zero() && time <= MAX_TIME);
    time.ok_or("give a time with its unit, such as 500us or 30s, over zero and up to a year")
}

fn parse_origin(text: &str) -> Result<Uri, &'static str> {
    let is_origin = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.path_and_query().is_none_or(|rest| rest == "/")
            && !text.contains('@')
    };
    text.parse()
        .ok()
        .filter(is_origin)
        .ok_or("give http://HOST:PORT or https://HOST:PORT, and no more")
}
