//! The contract that spawned programs and WASI commands share: attributes come in as variables,
//! and go out as lines written to `$TACTUS_SET`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use tactus_model::{attributes, show_size};

use crate::event::Event;

/// The variables of one call: the event's attributes, under those that the stage always has.
pub(crate) fn environment(
    event: &Event,
    fixed: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let spell = |&c: &u8| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { b'_' };
    // `X_User` is spelt as `X-User` is. It goes first, so that it cannot replace what a proxy has set.
    let is_lookalike = |key: &[u8]| {
        key.strip_prefix(b"header.")
            .is_some_and(|name| name.iter().any(|&c| c != b'-' && spell(&c) == b'_'))
    };
    let entries = |lookalikes| {
        attributes::public(event.attributes())
            .filter(move |(key, _)| is_lookalike(key) == lookalikes)
    };
    (entries(true).chain(entries(false)))
        .map(|(key, value)| {
            let name = "TACTUS_".chars().chain(key.iter().map(spell).map(char::from)).collect();
            (name, String::from_utf8_lossy(value).into_owned())
        })
        .chain(fixed.clone())
        .collect()
}

/// What a command has written to `$TACTUS_SET`.
#[derive(Default)]
pub(crate) struct Assignments(Vec<u8>);

impl Assignments {
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let limit = attributes::MAX_SIZE;
        ensure!(self.0.len() + bytes.len() <= limit, "over {} in $TACTUS_SET", show_size(limit));
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    pub fn apply(&mut self, event: &mut Event) {
        for line in std::mem::take(&mut self.0).split(|&byte| byte == b'\n') {
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            match memchr::memchr(b'=', line) {
                Some(at) => event.set(&line[..at], &line[at + 1..]),
                None if line.is_empty() => {}
                None => event.fail(b"each line of $TACTUS_SET must be `key=value`"),
            }
        }
    }
}
