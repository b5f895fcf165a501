//! The values of the secrets that one version was given.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

/// Anything shorter is in too many honest messages to be taken out of them.
const SHORTEST: usize = 4;

/// By name.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secrets(pub BTreeMap<String, String>);

impl Secrets {
    /// A function's `text`, with each line of each value replaced by that secret's name.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let lines = self
            .0
            .iter()
            .flat_map(|(name, value)| value.lines().map(move |line| (name, line.trim())));
        let mut found: Vec<_> =
            lines.filter(|(_, line)| line.len() >= SHORTEST && text.contains(line)).collect();
        // One may be a part of another.
        found.sort_by_key(|(_, line)| std::cmp::Reverse(line.len()));
        found.into_iter().fold(text.into(), |text, (name, line)| {
            text.replace(line, &format!("[secret {name}]")).into()
        })
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
