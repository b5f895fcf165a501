//! Showing a mistake in the file where it was made.

use std::io::{self, IsTerminal};

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource};
use tactus_model::{FileMistake, Mistake};

use crate::output::printable;

/// A longer one would fill the screen.
const LONGEST_LINE: usize = 1000;

/// The lines at fault, marked, with the cause and the remedy.
pub fn render(found: &FileMistake) -> String {
    let nearby = found.text.lines().skip(found.mistake.line(&found.text).saturating_sub(2)).take(3);
    if nearby.map(str::len).max() > Some(LONGEST_LINE) {
        return format!("error: {}\n", printable(&found.to_string()));
    }
    let Mistake { span, cause, help } = found.mistake.clone();
    let diagnostic = MietteDiagnostic { help, ..MietteDiagnostic::new(cause) };
    let report = miette::Report::new(diagnostic.with_label(LabeledSpan::underline(span)))
        .with_source_code(NamedSource::new(found.file.display().to_string(), found.text.clone()));
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let theme = if colour { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
    let mut shown = String::new();
    let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false);
    handler.render_report(&mut shown, &*report).map_or_else(|_| format!("{found}\n"), |()| shown)
}
