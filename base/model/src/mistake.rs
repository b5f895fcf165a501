//! What is wrong with a file, where, and what to do about it.

use std::ops::Range;
use std::path::PathBuf;

use crate::file::is_workflow_key;

/// A fault in a workflow file or the node file.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Mistake {
    /// The bytes of the file that are at fault.
    pub span: Range<usize>,
    /// What is wrong.
    pub cause: String,
    /// What to write instead.
    pub help: Option<String>,
}

impl Mistake {
    /// A mistake with its remedy.
    pub fn new(span: Range<usize>, cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { span, cause: cause.into(), help: Some(help.into()) }
    }

    /// The line of `source` that the mistake starts on, from 1.
    pub fn line(&self, source: &str) -> usize {
        source.bytes().take(self.span.start).filter(|&byte| byte == b'\n').count() + 1
    }

    /// All of it in one line, for where the file cannot be shown.
    pub fn in_a_line(&self, source: &str) -> String {
        let help = self.help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
        format!("line {}: {self}{help}", self.line(source))
    }

    /// The one of `known` that `word` is likely a slip for.
    pub fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
        let word = word.to_lowercase();
        let likeness = |option: &str| strsim::jaro_winkler(&word, &option.to_lowercase());
        let best = known.iter().map(|&option| (likeness(option), option));
        best.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|best| best.0 > 0.8).map(|best| best.1)
    }

    /// Advice for a `word` that is none of `known`: the nearest one, or else all of them.
    pub(crate) fn suggest(word: &str, known: &[&str]) -> String {
        match Self::nearest(word, known) {
            Some(option) => format!("did you mean `{option}`?"),
            None => format!("expected one of `{}`", known.join("`, `")),
        }
    }
}

/// A mistake, with the file that it is in.
#[derive(Debug, thiserror::Error)]
#[error("{}, {}", file.display(), mistake.in_a_line(text))]
pub struct FileMistake {
    /// What is wrong.
    pub mistake: Mistake,
    /// The file's path.
    pub file: PathBuf,
    /// Its content.
    pub text: String,
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        let span = error.span().unwrap_or_default();
        let message = error.message().trim_end();
        // Serde reports an unknown name as text: "unknown field `a`, expected one of `b`, `c`".
        let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
        match (message.split('`').next(), quoted.as_slice()) {
            (Some("unknown field "), [word, known @ ..])
                if known.contains(&"spawn") && is_workflow_key(word) =>
            {
                let cause = format!("`{word}` is a key of the workflow, not of a stage");
                Self::new(span, cause, "move it above the first [[stage]]")
            }
            (Some("unknown field "), [word, known @ ..]) => {
                Self::new(span, format!("unknown key `{word}`"), Self::suggest(word, known))
            }
            (Some("unknown variant "), [word, known @ ..]) => {
                Self::new(span, format!("unknown value `{word}`"), Self::suggest(word, known))
            }
            (Some("missing field "), [key]) => {
                Self::new(span, format!("`{key}` is missing"), format!("add `{key} = \"…\"`"))
            }
            _ => match message
                .strip_prefix("invalid type: ")
                .and_then(|m| m.rsplit_once(", expected "))
            {
                Some((found, "i64" | "usize")) => {
                    Self::new(span, format!("unexpected {found}"), "write a whole number")
                }
                Some((found, wanted)) => {
                    Self::new(span, format!("unexpected {found}"), format!("write {wanted}"))
                }
                None => Self { span, cause: message.to_owned(), help: None },
            },
        }
    }
}
