//! Which events of a partition are done.
//!
//! Kafka keeps one offset for a group, but events are acknowledged in any order. So the offset is
//! that of the first open event, and the note that goes with it lists the open ones and where the
//! list ends. Whoever gets the partition next passes over the rest.

use std::collections::BTreeSet;

/// A note of this many fits in the 4 KiB that a broker takes by default.
const LISTED: usize = 190;

#[derive(Default)]
pub struct Ledger {
    /// Every event before this is done, unless it is open.
    end: i64,
    open: BTreeSet<i64>,
    /// Where reading goes on.
    position: i64,
}

impl Ledger {
    /// As its last owner left it.
    pub fn resume(offset: i64, note: &str) -> Self {
        let listed: Option<BTreeSet<i64>> = note.split(' ').map(|word| word.parse().ok()).collect();
        // A note that does not begin at the offset is another program's.
        let mut open = listed.filter(|listed| listed.first() == Some(&offset)).unwrap_or_default();
        Self { end: open.pop_last().unwrap_or(offset), open, position: offset }
    }

    /// The offset and the note to commit.
    pub fn summary(&self) -> (i64, String) {
        let listed = self.open.iter().chain([&self.end]).take(LISTED);
        let note: Vec<_> = listed.map(i64::to_string).collect();
        (self.open.first().copied().unwrap_or(self.end), note.join(" "))
    }

    /// Whether reading has gone back, as when the broker has lost the end of its log. The same
    /// offsets then stand for other events.
    pub fn is_rewound(&self, offset: i64) -> bool {
        offset < self.position
    }

    /// Notes that an event has been read, and says whether it is to be handed out.
    pub fn read(&mut self, offset: i64) -> bool {
        // Those that were passed over have expired, and can never be acknowledged.
        while let Some(&gone) = self.open.range(self.position..offset).next() {
            self.open.remove(&gone);
        }
        self.position = offset + 1;
        if offset >= self.end {
            self.end = offset + 1;
            self.open.insert(offset);
        }
        self.open.contains(&offset)
    }

    pub fn close(&mut self, offset: i64) {
        self.open.remove(&offset);
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn handed(ledger: &mut Ledger, offsets: Range<i64>) -> Vec<i64> {
        offsets.filter(|&offset| ledger.read(offset)).collect()
    }

    fn pass_on(ledger: &Ledger) -> Ledger {
        let (offset, note) = ledger.summary();
        assert!(note.len() <= 4096);
        Ledger::resume(offset, &note)
    }

    #[test]
    fn the_next_owner_gets_only_what_is_open() {
        let mut first = Ledger::default();
        assert_eq!(handed(&mut first, 0..6), [0, 1, 2, 3, 4, 5]);
        [5, 0, 3, 2].into_iter().for_each(|offset| first.close(offset));
        assert_eq!(first.summary(), (1, "1 4 6".into()));
        // One that has read nothing passes on what it was given.
        assert_eq!(handed(&mut pass_on(&pass_on(&first)), 1..8), [1, 4, 6, 7]);
    }

    #[test]
    fn a_list_that_is_cut_short_repeats_and_loses_nothing() {
        let (mut first, start) = (Ledger::default(), i64::MAX - 2000);
        let all = handed(&mut first, start..start + 1000);
        let (done, open): (Vec<_>, Vec<_>) = all.iter().partition(|&offset| offset % 2 == 0);
        done.into_iter().for_each(|offset| first.close(offset));
        let again = handed(&mut pass_on(&first), first.summary().0..start + 1000);
        assert!(open.iter().all(|offset| again.contains(offset)) && again.len() < all.len());
    }

    #[test]
    fn an_expired_event_does_not_hold_the_offset_back() {
        let mut ledger = Ledger::resume(1, "1 4 6");
        assert_eq!(handed(&mut ledger, 3..6), [4]);
        assert_eq!(ledger.summary().0, 4);
    }

    #[test]
    fn a_strange_note_skips_nothing() {
        for note in ["", "hello", "9", "2 9"] {
            assert_eq!(handed(&mut Ledger::resume(3, note), 3..5), [3, 4]);
        }
    }
}
