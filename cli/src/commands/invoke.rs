//! `invoke`.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tactus_model::Record;
use ureq::http::HeaderMap;

use crate::args::Invoke;
use crate::client::{self, Client};
use crate::output::{copy_out, measured, table};

pub fn run(Invoke { name, data, file, trace, stored, key, idempotency_key }: Invoke) -> Result<()> {
    let headers = [
        ("tactus-trace", trace.then_some("1")),
        ("prefer", stored.then_some("respond-async")),
        ("tactus-key", key.as_deref()),
        ("idempotency-key", idempotency_key.as_deref()),
    ];
    let headers: Vec<_> =
        headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    let client = Client::find()?;
    let began = Instant::now();
    let response = match (data, file) {
        (Some(text), _) => client.invoke(&name, text.as_encoded_bytes(), &headers),
        (None, Some(path)) => {
            let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()));
            send_file(&client, &name, file?, &headers)
        }
        (None, None) => {
            if io::stdin().is_terminal() {
                eprintln!("type the body, and end it with Ctrl-D");
            }
            send_file(&client, &name, io::stdin().as_fd().try_clone_to_owned()?.into(), &headers)
        }
    };
    if stored {
        let Record { run, .. } = client::read(response?)?;
        return Ok(writeln!(io::stdout(), "{run}")?);
    }
    let (round_trip, (head, body)) = (began.elapsed(), response?.into_parts());
    copy_out(body.into_reader())?;
    if trace {
        let stages = timings(&head.headers).chain([("(round trip)".into(), round_trip)]);
        write!(io::stderr(), "\n{}", table(stages.map(|(stage, time)| [stage, measured(time)])))?;
    }
    ensure!(head.status.as_u16() < 400, "the workflow answered {}", head.status);
    Ok(())
}

/// With its length if it has one, so that the node can refuse it or make room for it at once.
fn send_file(
    client: &Client,
    name: &str,
    mut file: File,
    headers: &[(&str, &str)],
) -> Result<ureq::http::Response<ureq::Body>> {
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "the body is a folder");
    if metadata.is_file() && metadata.len() > 0 && io::Seek::stream_position(&mut file)? == 0 {
        client.invoke(name, file, headers)
    } else {
        client.invoke(name, ureq::SendBody::from_owned_reader(file), headers)
    }
}

/// The queue and the transport of a traced run, and then its stages, with their times.
pub fn timings(headers: &HeaderMap) -> impl Iterator<Item = (String, Duration)> {
    let all = headers.get_all("server-timing").iter().filter_map(|value| value.to_str().ok());
    all.flat_map(|value| value.split(", ")).filter_map(|timing| {
        let (stage, milliseconds) = timing.split_once(";dur=")?;
        let time = Duration::try_from_secs_f64(milliseconds.parse::<f64>().ok()? / 1e3).ok()?;
        Some((stage.strip_prefix("tactus.").map_or(stage.into(), |part| format!("({part})")), time))
    })
}
