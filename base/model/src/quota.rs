//! What a stage's worker may use.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The limits of one worker, with all that it starts. Stages share a worker only if theirs are equal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Quota {
    /// The most bytes of memory, beside those of events.
    pub memory: usize,
    /// The most processes and threads.
    pub processes: usize,
    /// The most bytes of log in a second.
    pub log_rate: usize,
    /// Whether it may use the network.
    pub network: bool,
    /// The names of the secrets that it is given, in order.
    pub secrets: Vec<String>,
    /// The running container that it enters.
    pub container: Option<String>,
}

/// Whether `text` may name a secret, which is also the name of its variable.
pub fn is_secret_name(text: &str) -> bool {
    text.len() <= 128
        && text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        && !text.starts_with("TACTUS_")
}

/// What [`is_secret_name`] asks.
pub const SECRET_NAMES: &str =
    "use up to 128 letters, digits and `_-.`, from a letter or `_`, and not from `TACTUS_`";
