//! Passing a stage's log on to the node, a line at a time.

use std::io::{self, Write};

use tactus_protocol::tag_line;

/// A longer line is split.
const MAX_LINE: usize = 8 << 10;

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
            let _ = io::stderr().write_all(&tag_line(&self.stage, text));
            self.line.clear();
        }
    }
}
