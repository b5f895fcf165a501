//! The values of the secrets that one version was given.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use memchr::memmem;

/// Anything shorter is in too many honest messages to be taken out of them.
const SHORTEST: usize = 4;
/// A text of this many bytes may have been cut at both ends.
const LONG: usize = 1024;

/// By name.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secrets(pub BTreeMap<String, String>);

impl Secrets {
    /// A function's `text`, with each line of each value replaced by that secret's name. The text may
    /// be a piece of a longer one, so the part of a line at either of its ends is replaced too.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let lines = self
            .0
            .iter()
            .flat_map(|(name, value)| value.lines().map(move |line| (name, line.trim())));
        let mut found = Vec::new();
        for (name, line) in lines.filter(|(_, line)| line.len() >= SHORTEST) {
            let (line, whole) = (line.as_bytes(), text.len());
            found.extend(
                memmem::find_iter(text.as_bytes(), line).map(|at| (at, at + line.len(), name)),
            );
            // A cut through a character leaves a mark in its place.
            let (rest, start) =
                (text.trim_start_matches('\u{fffd}'), text.trim_end_matches('\u{fffd}'));
            found.extend(
                overlap(line, rest.as_bytes()).map(|len| (0, whole - rest.len() + len, name)),
            );
            found.extend(
                overlap(start.as_bytes(), line).map(|len| (start.len() - len, whole, name)),
            );
            if whole >= LONG
                && memmem::find(line, rest.trim_end_matches('\u{fffd}').as_bytes()).is_some()
            {
                found.push((0, whole, name));
            }
        }
        if found.is_empty() {
            return text.into();
        }
        found.sort_by_key(|&(from, to, _)| (from, Reverse(to)));
        let (mut redacted, mut done) = (String::new(), 0);
        for (from, to, name) in found {
            if to > done {
                redacted += &format!("{}[secret {name}]", &text[done..from.max(done)]);
                done = to;
            }
        }
        (redacted + &text[done..]).into()
    }
}

/// The most bytes with which `first` ends and `second` starts, if those are enough to matter.
fn overlap(first: &[u8], second: &[u8]) -> Option<usize> {
    let seed = second.get(..SHORTEST)?;
    let tail = &first[first.len().saturating_sub(second.len())..];
    let mut starts = memchr::memchr_iter(seed[0], tail).map(|at| &tail[at..]);
    starts.find(|rest| rest.len() >= SHORTEST && second.starts_with(rest)).map(<[u8]>::len)
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_whole_within_another_and_on_both_sides_of_a_cut() {
        let secrets = Secrets(
            [("A", "sésame ouvre-toi"), ("B", "ouvre")]
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
        );
        assert_eq!(secrets.redact("dis sésame ouvre-toi, ouvre!"), "dis [secret A], [secret B]!");
        assert_eq!(secrets.redact("dis sésa"), "dis [secret A]");
        assert_eq!(secrets.redact("\u{fffd}same ouvre-toi!"), "[secret A]!");
        assert_eq!(secrets.redact("toi et sé"), "toi et sé");
    }
}
