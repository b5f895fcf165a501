//! An event's attributes as they lie in shared memory: `key NUL value NUL`, over and over.
//!
//! Setting one appends an entry, and the last entry of a key wins. So a value is a C string
//! where it lies, nothing that a handler was given ever moves, and what the stages set is
//! simply all that follows the trigger's entries.

use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode, header};

use crate::plan::StageId;
use crate::run::RunId;

/// The most bytes in the attributes of one event.
pub const MAX_SIZE: usize = 128 << 10;
/// Room for those that stages usually set.
pub const SLACK: usize = 256;

/// The id of the run.
pub const RUN: &str = "run";
/// The name of the workflow.
pub const WORKFLOW: &str = "workflow";
/// Events with the same value of this run in order.
pub const KEY: &str = "key";
/// The media type of the body.
pub const CONTENT_TYPE: &str = "content-type";
/// The media type of a join's input, and of what `each` collects.
pub const JSON: &str = "application/json";
/// The W3C trace context.
pub const TRACE_PARENT: &str = "traceparent";
/// In a dead letter that is an output, the sink that did not take it.
pub const SINK: &str = "tactus.sink";
/// Why a stage failed.
pub const ERROR: &str = "error";
/// In a timed run, one entry for each stage: its id, its time, and the Unix time of its end, in
/// nanoseconds and with spaces between.
pub const TIMING: &str = "tactus.timing";

/// Whether to add a [`TIMING`] entry. A long loop stops being timed before it runs out of room.
pub fn may_time(encoded: &[u8]) -> bool {
    encoded.len() < MAX_SIZE / 2
}

/// The value of a [`TIMING`] entry, for a stage that has just ended.
pub fn timing(stage: StageId, time: Duration) -> String {
    let now = crate::since_1970();
    format!("{stage} {} {}", time.as_nanos() as u64, now.as_nanos() as u64)
}

/// Whether a function may set `key`. The characters are those of an HTTP header's name.
pub fn is_key(key: &[u8]) -> bool {
    !key.is_empty()
        && !key.starts_with(b"tactus.")
        && key.iter().all(|c| c.is_ascii_alphanumeric() || b"._-!#$%&'*+^`|~".contains(c))
}

/// What an attribute means for an HTTP reply.
#[derive(Debug)]
pub enum ReplyPart {
    /// Nothing.
    None,
    /// Its status.
    Status(StatusCode),
    /// One of its headers.
    Header(HeaderName, HeaderValue),
}

impl ReplyPart {
    /// Reads an entry, or says why no reply could carry it.
    pub fn of(key: &[u8], value: &[u8]) -> Result<Self, &'static str> {
        const FRAMING: [&str; 7] = [
            "connection",
            "content-length",
            "keep-alive",
            "te",
            "trailer",
            "transfer-encoding",
            "upgrade",
        ];
        let name = if key == CONTENT_TYPE.as_bytes() {
            header::CONTENT_TYPE
        } else if let Some(name) = key.strip_prefix(b"response.header.") {
            HeaderName::from_bytes(name).map_err(|_| "that is not a header's name")?
        } else if key == b"response.status" {
            let status =
                StatusCode::from_bytes(value).ok().filter(|s| (200..600).contains(&s.as_u16()));
            return status.map(Self::Status).ok_or("a status is a number from 200 to 599");
        } else {
            return Ok(Self::None);
        };
        if FRAMING.contains(&name.as_str()) {
            return Err("only the server may set that header");
        }
        let value = HeaderValue::from_bytes(value)
            .map_err(|_| "a header cannot hold control characters")?;
        Ok(Self::Header(name, value))
    }
}

/// Appends an entry. Neither part may hold a NUL.
pub fn push(encoded: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    for part in [key, value] {
        encoded.extend_from_slice(part);
        encoded.push(0);
    }
}

/// The same for a value that may not be text. Its other bytes are replaced.
pub fn push_text(encoded: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    if value.is_ascii() {
        push(encoded, key, value);
    } else {
        push(encoded, key, String::from_utf8_lossy(value).as_bytes());
    }
}

/// Appends the entries that say which run an event belongs to.
pub fn push_run(encoded: &mut Vec<u8>, run: RunId, workflow: &str) {
    push(encoded, RUN.as_bytes(), run.as_bytes());
    push(encoded, WORKFLOW.as_bytes(), workflow.as_bytes());
}

/// Appends an entry from outside, unless no function could have set it. Other bytes than text are replaced.
pub fn push_foreign(encoded: &mut Vec<u8>, key: &str, value: &[u8]) {
    if is_key(key.as_bytes()) && encoded.len() + key.len() + value.len() < MAX_SIZE / 2 {
        push(
            encoded,
            key.as_bytes(),
            String::from_utf8_lossy(value).replace('\0', "\u{fffd}").as_bytes(),
        );
    }
}

/// The entries, oldest first. Any bytes are safe to read: an unfinished entry is no entry.
pub fn entries(encoded: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut rest = encoded;
    let mut part = move || {
        let (part, after) = rest.split_at(memchr::memchr(0, rest)?);
        rest = &after[1..];
        Some(part)
    };
    std::iter::from_fn(move || Some((part()?, part()?)))
}

/// The entries that are not the node's own notes.
pub fn public(encoded: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    entries(encoded).filter(|(key, _)| *key != TIMING.as_bytes())
}

/// The current value of `key`. The byte after it is a NUL.
pub fn get<'a>(encoded: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    entries(encoded).filter(|(name, _)| *name == key).last().map(|(_, value)| value)
}

/// The stages that a timed run has been through, with their times and the Unix times of their ends.
pub fn timings(encoded: &[u8]) -> impl Iterator<Item = (StageId, Duration, Duration)> {
    entries(encoded).filter(|(key, _)| *key == TIMING.as_bytes()).filter_map(|(_, value)| {
        let mut numbers =
            str::from_utf8(value).ok()?.split(' ').map_while(|word| word.parse::<u64>().ok());
        Some((
            numbers.next()? as StageId,
            Duration::from_nanos(numbers.next()?),
            Duration::from_nanos(numbers.next()?),
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_entry_wins() {
        let mut encoded = Vec::new();
        for (key, value) in [("a", "1"), ("b", ""), ("a", "2")] {
            push(&mut encoded, key.as_bytes(), value.as_bytes());
        }
        assert_eq!(get(&encoded, b"a"), Some(&b"2"[..]));
        assert_eq!(get(&encoded, b"b"), Some(&b""[..]));
        assert_eq!(get(&encoded, b"1"), None);
    }

    #[test]
    fn an_unfinished_entry_is_ignored() {
        assert_eq!(entries(b"a\0x\0b\0y").count(), 1);
    }
}
