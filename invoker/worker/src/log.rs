//! Passing a stage's log on to the node, a line at a time.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;

use tactus_protocol::tag_line;

/// A longer line is split.
const MAX_LINE: usize = 8 << 10;

/// The pipe to the node, whatever a library does to its standard streams. The node takes the end
/// of this pipe for the end of the worker.
static PIPE: OnceLock<File> = OnceLock::new();

/// Call it before any user code runs.
pub(crate) fn hold_pipe() -> io::Result<()> {
    let pipe = io::stderr().as_fd().try_clone_to_owned()?;
    PIPE.get_or_init(|| pipe.into());
    Ok(())
}

pub(crate) struct Log {
    stage: String,
    line: Vec<u8>,
}

impl Log {
    pub fn new(stage: &str) -> Self {
        Self { stage: stage.to_owned(), line: Vec::new() }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n').flat_map(|l| l.chunks(MAX_LINE)) {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.line.len() >= MAX_LINE {
                self.flush();
            }
        }
    }

    /// Sends an unfinished line too.
    pub fn flush(&mut self) {
        if !self.line.is_empty() {
            let text = self.line.strip_suffix(b"\n").unwrap_or(&self.line);
            // The pipe breaks only when the node is gone.
            let _ = PIPE.get().map(|mut pipe| pipe.write_all(&tag_line(&self.stage, text)));
            self.line.clear();
        }
    }
}
