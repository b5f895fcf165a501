//! The recent lines that a workflow's functions wrote.

use std::collections::VecDeque;
use std::time::{SystemTime, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most bytes that one workflow's log holds.
const CAPACITY: usize = 1 << 20;

/// One line of a log.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    /// Counts the workflow's lines from 1, so that a reader can ask for those it has not seen.
    pub sequence: u64,
    /// When the node read it, in microseconds since the Unix epoch.
    pub time_us: u64,
    /// The version that wrote it.
    pub version: u64,
    /// The stage that wrote it, or the libraries of one process joined by `+`.
    pub stage: String,
    /// Without its line break.
    pub text: String,
}

impl Line {
    fn size(&self) -> usize {
        size_of::<Self>() + self.stage.len() + self.text.len()
    }
}

/// A log that forgets its oldest lines.
#[derive(Debug, Default)]
pub struct Log {
    lines: VecDeque<Line>,
    size: usize,
    written: u64,
}

impl Log {
    /// Adds a line.
    pub fn push(&mut self, version: u64, stage: String, text: String) {
        self.written += 1;
        let time_us = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        let line = Line { sequence: self.written, time_us: time_us as u64, version, stage, text };
        self.size += line.size();
        self.lines.push_back(line);
        while self.size > CAPACITY
            && let Some(oldest) = self.lines.pop_front()
        {
            self.size -= oldest.size();
        }
    }

    /// The lines that came after line number `sequence`.
    pub fn after(&self, sequence: u64) -> impl Iterator<Item = &Line> {
        self.lines.range(self.lines.partition_point(|line| line.sequence <= sequence)..)
    }

    /// The number of the newest line.
    pub fn written(&self) -> u64 {
        self.written
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_log_keeps_its_newest_lines() {
        let mut log = Log::default();
        for _ in 0..3000 {
            log.push(1, "stage".into(), "x".repeat(1000));
        }
        assert!((900..1100).contains(&log.after(0).count()));
        assert_eq!(log.after(2998).map(|line| line.sequence).collect::<Vec<_>>(), [2999, 3000]);
    }
}
