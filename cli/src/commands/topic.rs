//! `topic pub` and `topic sub`, which attach to the node on this host.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use serde::Serialize;
use serde_json::value::RawValue;
use tactus_client::Node;

use crate::output::{Format, copy_out};

#[derive(Subcommand)]
pub enum Topic {
    /// Publish one event
    Pub {
        /// The topic
        name: String,
        /// The body (default: stdin)
        #[arg(
            short,
            long,
            value_name = "TEXT",
            conflicts_with = "file",
            allow_hyphen_values = true
        )]
        data: Option<OsString>,
        /// A file that holds the body
        #[arg(short, long)]
        file: Option<PathBuf>,
        /// An attribute
        #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
        set: Vec<(String, String)>,
    },
    /// Write each event's body to stdout, with a line break after it
    Sub {
        /// The topic
        name: String,
        /// Exit after so many
        #[arg(short = 'n', long)]
        count: Option<usize>,
        /// Add no line break
        #[arg(long, conflicts_with = "json")]
        raw: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub fn run(command: Topic) -> Result<()> {
    let is_remote = std::env::var_os("TACTUS_URL").is_some_and(|url| !url.is_empty());
    ensure!(!is_remote, "a topic can be reached only on its node's own host; unset TACTUS_URL");
    let node = Node::find()?;
    match command {
        Topic::Pub { name, data, file, set } => {
            let (publisher, mut body) = (node.publisher(&name)?, Vec::new());
            match (data, file) {
                (Some(text), _) => body = text.into_encoded_bytes(),
                (None, Some(path)) => {
                    body = fs::read(&path)
                        .with_context(|| format!("cannot read {}", path.display()))?;
                }
                (None, None) => _ = io::stdin().read_to_end(&mut body)?,
            }
            let mut buffer = publisher.borrow(body.len())?;
            buffer.copy_from_slice(&body);
            set.iter().try_for_each(|(key, value)| buffer.set(key, value))?;
            Ok(buffer.send().map(drop)?)
        }
        Topic::Sub { name, count, raw, format } => {
            let (subscriber, mut last) = (node.subscribe(&name)?, None);
            eprintln!("subscribed to {name}");
            for event in std::iter::from_fn(|| subscriber.next(None).transpose())
                .take(count.unwrap_or(usize::MAX))
            {
                let event = event?;
                if let Some(lost @ 1..) =
                    last.replace(event.sequence()).map(|last| event.sequence() - last - 1)
                {
                    eprintln!(
                        "warning: {lost} events were lost, as they came faster than they were written"
                    );
                }
                if format.is_json() {
                    let (mut body, attributes) =
                        (Vec::new(), BTreeMap::from_iter(event.attributes()));
                    tactus_model::push_value(&mut body, event.body());
                    // JSON has these only between its words.
                    body.iter_mut().filter(|byte| **byte < b' ').for_each(|byte| *byte = b' ');
                    let (sequence, body) = (event.sequence(), serde_json::from_slice(&body)?);
                    format.print(&Line { sequence, attributes, body }, |_| String::new())?;
                } else {
                    copy_out(event.body().chain(&b"\n"[usize::from(raw)..]))?;
                }
            }
            Ok(())
        }
    }
}

#[derive(Serialize)]
struct Line<'a> {
    sequence: u64,
    attributes: BTreeMap<&'a str, &'a str>,
    body: &'a RawValue,
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("write it as KEY=VALUE")
}
