//! Reading the messages under some keys in order, with no consumer for the servers to keep.

use futures_util::future::try_join_all;

use super::wire::Entry;
use super::{Shelf, Store};
use crate::Result;

/// The most reads at once.
const WIDEST: u64 = 128;

#[derive(Clone)]
pub(crate) struct Scan {
    shelf: Shelf,
    keys: String,
    /// The first sequence that has not been looked at.
    pub from: u64,
    width: u64,
}

impl Scan {
    pub fn new(shelf: Shelf, keys: &str, from: u64) -> Self {
        Self { shelf, keys: keys.into(), from, width: 1 }
    }

    pub fn queue(workflow: &str) -> Self {
        Self::new(Shelf::Queue, workflow, 1)
    }

    /// The next few, and none at the end. It asks for the first match from each of several
    /// sequences at once, and from more of them while the answers differ.
    pub async fn more(&mut self, store: &Store) -> Result<Vec<Entry>> {
        let starts = self.from..self.from + self.width;
        let found =
            try_join_all(starts.map(|from| store.next(self.shelf, &self.keys, from))).await?;
        let mut entries = Vec::new();
        // A read that found nothing may have come before a write that a later one would skip.
        for (start, entry) in (self.from..).zip(found.into_iter().map_while(|entry| entry)) {
            if start == self.from {
                self.from = entry.sequence + 1;
                entries.push(entry);
            }
        }
        self.width = (2 * entries.len() as u64).clamp(1, WIDEST);
        Ok(entries)
    }

    /// The first `limit` whose sequences are less than `end`.
    pub async fn take(mut self, store: &Store, limit: usize, end: u64) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        while entries.len() < limit && self.from < end {
            let more = self.more(store).await?;
            if more.is_empty() {
                break;
            }
            entries.extend(more.into_iter().filter(|entry| entry.sequence < end));
        }
        entries.truncate(limit);
        Ok(entries)
    }
}

impl Store {
    /// The last `limit`, latest first. A stream reads only forwards, so this steps back by spans.
    pub(super) async fn latest(
        &self,
        shelf: Shelf,
        keys: &str,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        let mut end = self.last(shelf, keys).await?.map_or(1, |last| last.sequence + 1);
        let (mut entries, mut span) = (Vec::new(), limit as u64);
        while entries.len() < limit && end > 1 {
            let (from, too_many) = (end.saturating_sub(span).max(1), 2 * limit);
            let found = Scan::new(shelf, keys, from).take(self, too_many, end).await?;
            if found.len() == too_many {
                span /= 2;
            } else {
                entries.extend(found.into_iter().rev());
                (end, span) = (from, span.saturating_mul(2));
            }
        }
        entries.truncate(limit);
        Ok(entries)
    }
}
