//! Choosing the version of a workflow that gets an event.

use std::cell::Cell;
use std::rc::Rc;

use tactus_mom::Key;

/// The version that serves, and perhaps a canary beside it.
pub struct Versions<W> {
    stable: Rc<W>,
    /// With the percentage of events that it gets.
    canary: Option<(Rc<W>, u8)>,
    /// The hundredths of an event that the canary is owed.
    owed: Cell<u8>,
}

impl<W> Versions<W> {
    /// The canary's share is from 1 to 99.
    pub fn new(stable: Rc<W>, canary: Option<(Rc<W>, u8)>) -> Self {
        Self { stable, canary, owed: Cell::new(0) }
    }

    /// All events with one key go to one version, where its state is. The rest are dealt evenly.
    pub fn pick(&self, key: Option<Key>) -> &Rc<W> {
        let Some((canary, percent)) = &self.canary else { return &self.stable };
        let is_canary = match key {
            Some(Key(hash)) => (hash >> 32) % 100 < u64::from(*percent),
            None => self.owed.replace((self.owed.get() + percent) % 100) + percent >= 100,
        };
        if is_canary { canary } else { &self.stable }
    }

    /// The one that is not the canary.
    pub fn stable(&self) -> &Rc<W> {
        &self.stable
    }

    /// Both.
    pub fn all(&self) -> impl Iterator<Item = &Rc<W>> {
        [&self.stable].into_iter().chain(self.canary.iter().map(|(canary, _)| canary))
    }
}
