//! The database's file, and the disk that it is on.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use http::StatusCode;
use redb::{CompactionMode, Database, ReadableDatabase};
use tactus_model::{Problem, show_size};

use crate::feeds::Leases;
use crate::tables::{self, Aftermath, Reader, Writer};

/// It bounds the store's memory, however many runs there are.
const CACHE: usize = 4 << 20;
/// New runs leave a tenth of the disk, or this much if that is less, for the results of those that
/// were accepted and for the rest of the node.
const RESERVE: u64 = 256 << 20;

pub(crate) struct Volume {
    folder: PathBuf,
    /// None until it is needed, and after an error, from which it recovers by opening again.
    database: Option<Database>,
    /// Whether runs have been forgotten since the last compaction, and when there may be another.
    has_gaps: bool,
    next_compaction: Instant,
}

/// What one commit may still write.
pub(crate) struct Room {
    free: u64,
    reserve: u64,
    was_short: bool,
}

impl Room {
    /// For a new run.
    pub fn take(&mut self, bytes: usize) -> Result<(), Problem> {
        if self.take_above(self.reserve, bytes) {
            return Ok(());
        }
        let [free, reserve] = [self.free, self.reserve].map(|bytes| show_size(bytes as usize));
        let detail = format!(
            "the node's disk is too full to store the run: {free} is free, and {reserve} is kept for results"
        );
        Err(Problem::new(StatusCode::INSUFFICIENT_STORAGE, detail))
    }

    /// For results.
    pub fn take_from_reserve(&mut self, bytes: usize) -> bool {
        self.take_above(0, bytes)
    }

    fn take_above(&mut self, floor: u64, bytes: usize) -> bool {
        // A value's page is the next power of two, and its record and index take a little more.
        let left = self.free.checked_sub(2 * bytes as u64 + 1024).filter(|&left| left >= floor);
        self.was_short |= left.is_none();
        left.map(|left| self.free = left).is_some()
    }
}

impl Volume {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, database: None, has_gaps: true, next_compaction: Instant::now() }
    }

    /// A file system that gives no figures is left to refuse the write itself.
    pub fn room(&self) -> Room {
        let disk = rustix::fs::statvfs(&self.folder).ok().filter(|disk| disk.f_blocks > 0);
        let (free, size) =
            disk.map_or((u64::MAX, 0), |d| (d.f_bavail * d.f_frsize, d.f_blocks * d.f_frsize));
        Room { free, reserve: RESERVE.min(size / 10), was_short: false }
    }

    /// If the disk was short of room, gives it back that of the runs which were forgotten.
    pub fn tidy(&mut self, room: &Room) {
        let began = Instant::now();
        if let Some(database) = &mut self.database
            && room.was_short
            && self.has_gaps
            && began >= self.next_compaction
        {
            if database.compact(CompactionMode::Balanced).is_err() {
                self.database = None;
            }
            (self.has_gaps, self.next_compaction) = (false, began + began.elapsed() * 10);
        }
    }

    /// Returns once all that `change` did is on disk.
    pub fn write<T>(
        &mut self,
        leases: &Leases,
        change: impl FnOnce(&mut Writer) -> Result<T>,
    ) -> Result<(T, Aftermath)> {
        let write = |database: &Database| {
            let transaction = database.begin_write()?;
            let mut tables = Writer::new(&transaction, leases)?;
            let (result, aftermath) = (change(&mut tables)?, tables.close()?);
            if aftermath.changed {
                transaction.commit()?;
            } else {
                transaction.abort()?;
            }
            anyhow::Ok((result, aftermath))
        };
        let written = self.open().and_then(write);
        match &written {
            Ok((_, aftermath)) => self.has_gaps |= aftermath.freed,
            Err(_) => self.database = None,
        }
        written
    }

    pub fn read<'a>(&mut self, leases: &'a Leases) -> Result<Reader<'a>> {
        let reader = self.open().and_then(|database| Reader::new(&database.begin_read()?, leases));
        reader.inspect_err(|_| self.database = None)
    }

    fn open(&mut self) -> Result<&Database> {
        let path = self.folder.join("runs.redb");
        let open = || {
            fs::create_dir_all(&self.folder)?;
            let database = Database::builder().set_cache_size(CACHE).create(&path)?;
            tables::prepare(&database)?;
            // Or a power cut could take the new file with it, however often that was flushed.
            for folder in self.folder.ancestors().take(2) {
                File::open(folder)?.sync_all()?;
            }
            anyhow::Ok(database)
        };
        let database = self.database.take().map_or_else(open, Ok).context("cannot open it")?;
        Ok(self.database.insert(database))
    }
}

/// A refusal as it is, and a fault of the store as one.
pub(crate) fn explain(error: anyhow::Error) -> Problem {
    error.downcast().unwrap_or_else(|error| {
        Problem::new(
            StatusCode::INSUFFICIENT_STORAGE,
            format!("the store of runs has failed: {error:#}"),
        )
    })
}
