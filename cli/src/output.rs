//! Writing results, for people or as JSON.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use serde::Serialize;
use tactus_controller::wire::Hop;
use tactus_sandbox::Promise;

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Format {
    pub fn is_json(self) -> bool {
        self.json
    }

    /// Prints `value` as one line of JSON, or else as `text` says.
    pub fn print<T: Serialize>(self, value: &T, text: impl FnOnce(&T) -> String) -> io::Result<()> {
        let text = if self.json { json(value)? } else { printable(&text(value)) };
        writeln!(io::stdout(), "{}", text.trim_end_matches('\n'))
    }
}

/// Writes bytes to stdout, past the line buffer that would search a large output for line breaks.
/// A terminal gets them as printable text.
pub fn copy_out(mut bytes: impl Read) -> io::Result<()> {
    if io::stdout().is_terminal() {
        let mut all = Vec::new();
        bytes.read_to_end(&mut all)?;
        return write!(
            io::stdout(),
            "{}",
            printable(&String::from_utf8_lossy(&all).replace("\r\n", "\n"))
        );
    }
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    io::copy(&mut io::BufReader::with_capacity(1 << 18, bytes), &mut stdout).map(drop)
}

/// What keeps a promise of the sandbox.
pub fn enforcement(promise: &Promise) -> String {
    if promise.by.is_empty() {
        "NOT confined".into()
    } else {
        format!("confined by {}", promise.by.join(", "))
    }
}

/// A channel, the first few pairs of nodes that use it, and why they do.
pub fn hop(Hop { choice, between }: &Hop) -> String {
    const NAMED: usize = 4;
    let named = between.iter().take(NAMED).map(|[one, other]| format!("{one} ↔ {other}"));
    let more = (between.len() > NAMED).then(|| count(between.len() - NAMED, "more pair"));
    format!(
        "{} for {}: {}",
        choice.adapter,
        Vec::from_iter(named.chain(more)).join(", "),
        choice.reason
    )
}

/// A choice, as JSON and a workflow file spell it.
pub fn word(choice: impl Serialize) -> String {
    serde_json::json!(choice).as_str().unwrap_or_default().into()
}

/// JSON leaves the controls above ASCII as they are, and terminals obey some of those too.
pub fn json(value: &impl Serialize) -> io::Result<String> {
    let escape =
        |c: char| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    Ok(serde_json::to_string(value)?.chars().map(escape).collect())
}

/// Spells out control characters, so that a function's words cannot steer the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && !matches!(c, '\n' | '\t') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Lines up the columns of `rows`.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

/// `1 stage`, `2 stages`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A measured time, right-aligned.
pub fn measured(time: Duration) -> String {
    format!("{time:>9.1?}")
}
