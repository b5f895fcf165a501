//! What `ps` shows of a worker. Nothing depends on it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

/// This process's command line.
pub(crate) struct Title {
    memory: File,
    start: u64,
    room: usize,
}

impl Title {
    pub fn find() -> Option<Self> {
        // The fields after the name start at the third, and the 48th and 49th bound the arguments.
        let stat = fs::read_to_string("/proc/self/stat").ok()?;
        let mut bounds = stat
            .rsplit_once(") ")?
            .1
            .split(' ')
            .skip(45)
            .map_while(|field| field.parse::<u64>().ok());
        let (start, end) = (bounds.next()?, bounds.next()?);
        let memory = File::options().write(true).open("/proc/self/mem").ok()?;
        Some(Self { memory, start, room: end.checked_sub(start + 1)? as usize })
    }

    /// Writes over it, as far as it has room.
    pub fn set(&self, words: &[&str]) {
        let mut line = format!("tactus\0{}", words.join("\0")).into_bytes();
        line.resize(self.room, 0);
        let _ = self.memory.write_all_at(&line, self.start);
    }
}
