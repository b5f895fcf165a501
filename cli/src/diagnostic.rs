//! Showing a mistake in the file where it was made.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource};
use tactus_model::Mistake;

/// A mistake, with the file that it is in.
#[derive(Debug, thiserror::Error)]
#[error("{}:{}: {mistake}", file.display(), mistake.line(text))]
pub struct FileMistake {
    pub mistake: Mistake,
    pub file: PathBuf,
    pub text: String,
}

impl FileMistake {
    /// The lines at fault, marked, with the cause and the remedy.
    pub fn render(&self) -> String {
        let Mistake { span, cause, help } = self.mistake.clone();
        let diagnostic = MietteDiagnostic { help, ..MietteDiagnostic::new(cause) };
        let report = miette::Report::new(diagnostic.with_label(LabeledSpan::underline(span)))
            .with_source_code(NamedSource::new(self.file.display().to_string(), self.text.clone()));
        let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let theme =
            if colour { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
        let mut shown = String::new();
        let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false);
        handler.render_report(&mut shown, &*report).map_or_else(|_| format!("{self}\n"), |()| shown)
    }
}
