//! The public name of a run, and the record of one that is stored.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::problem::Problem;

/// 128 bits, as 32 hex digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct RunId([u8; 32]);

impl RunId {
    /// The id that `bits` spell.
    pub fn new(bits: u128) -> Self {
        let mut digits = [0; 32];
        hex::encode_to_slice(bits.to_be_bytes(), &mut digits).expect("two digits for each byte");
        Self(digits)
    }

    /// For a stored run: 44 bits of milliseconds, then 84 of `random`. New runs so lie together in
    /// a store, and a commit of many writes few pages.
    pub fn sortable(time: Timestamp, random: u128) -> Self {
        Self::new(u128::from(time.0 / 1000) << 84 | random >> 44)
    }

    /// Its digits.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// What [`new`](Self::new) was given.
    pub fn bits(&self) -> u128 {
        let mut bytes = [0; 16];
        hex::decode_to_slice(self.0, &mut bytes).expect("an id is hex digits");
        u128::from_be_bytes(bytes)
    }

    /// No stored run has this id.
    pub fn unknown(id: impl fmt::Display) -> Problem {
        let detail = format!(
            "no stored run has the id `{id}`; only async runs are stored, and their results expire"
        );
        Problem::new(StatusCode::NOT_FOUND, detail)
    }
}

impl FromStr for RunId {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let mut bytes = [0; 16];
        hex::decode_to_slice(text, &mut bytes).map_err(|_| Self::unknown(text))?;
        Ok(Self::new(u128::from_be_bytes(bytes)))
    }
}

impl TryFrom<String> for RunId {
    type Error = Problem;

    fn try_from(text: String) -> Result<Self, Problem> {
        text.parse()
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(&self.0))
    }
}

impl Serialize for RunId {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

/// The time of day, by this host's clock.
pub fn since_1970() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Microseconds since the Unix epoch.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// By the wall clock.
    pub fn now() -> Self {
        Self(0).plus(since_1970())
    }

    /// So much later.
    pub fn plus(self, time: Duration) -> Self {
        Self(self.0 + time.as_micros() as u64)
    }

    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_micros(self.0)).fmt(f)
    }
}

/// How far a stored run has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It waits.
    Queued,
    /// A worker has begun it.
    Running,
    /// It has an output, or was dropped.
    Succeeded,
    /// It is a dead letter.
    Failed,
}

/// What is known of a stored run, without its bytes.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    /// Its id.
    pub run: RunId,
    /// Its workflow.
    pub workflow: String,
    /// How far it has come.
    pub status: Status,
    /// When its event came.
    pub accepted_us: Timestamp,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_us: Option<Timestamp>,
    /// When it will be forgotten.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_us: Option<Timestamp>,
    /// The version that ran it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
    /// Whether its workflow had `auth`, so that its id alone never opens it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub auth: bool,
    /// Whether a rule dropped it, so that it has no output.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dropped: bool,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Problem>,
}

/// Some stored runs, and how many there are in all.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    /// Those that are queued or running.
    pub unfinished: u64,
    /// Those that succeeded, and have not expired.
    pub succeeded: u64,
    /// The dead letters.
    pub failed: u64,
    /// The unfinished in the order in which they run, and then the last to have finished.
    pub runs: Vec<Record>,
}

/// Which stored runs to list.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    /// Only those of this workflow.
    pub workflow: Option<String>,
    /// Only those that have come this far.
    pub status: Option<Status>,
    /// How many at most.
    pub limit: Option<usize>,
}

impl Selection {
    /// The most runs in one listing.
    pub const MAX_LIMIT: usize = 10_000;
}
