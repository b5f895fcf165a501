//! Keeping the runs of one key in order: each waits until the one before it has ended.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::{DefaultHasher, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::Waker;

use rustc_hash::FxHashMap;

/// The hash of an event's key. Two keys that share one merely take turns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(pub u64);

impl Key {
    /// The same for the same text, for as long as the binary is.
    pub fn new(text: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(text);
        Self(hasher.finish())
    }
}

/// The lines of one workflow, which all its versions share so that order holds across a deploy.
///
/// Two threads meet at the lock only while a deploy moves the workflow to another class.
#[derive(Debug, Clone, Default)]
pub struct Keys(Arc<Mutex<FxHashMap<Key, VecDeque<Waiter>>>>);

/// A run, and the way to its broker.
type Waiter = (u64, Arc<Calls>);

/// How one broker hears that it is the turn of some of its runs.
#[derive(Debug)]
pub(crate) struct Calls {
    /// A later broker has a greater one.
    number: u64,
    is_singleton: bool,
    runs: Mutex<Vec<u64>>,
    pub waker: OnceLock<Waker>,
}

impl Calls {
    pub fn new(is_singleton: bool) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self {
            number: MADE.fetch_add(1, Relaxed),
            is_singleton,
            runs: Mutex::default(),
            waker: OnceLock::new(),
        }
    }

    /// Whether `later` can have no worker until this one is gone.
    fn holds_up(&self, later: &Self) -> bool {
        later.number > self.number && (self.is_singleton || later.is_singleton)
    }

    pub fn take(&self) -> Vec<u64> {
        std::mem::take(&mut lock(&self.runs))
    }
}

/// A run's place in the line of its key. Dropping it calls the next.
#[derive(Debug)]
pub struct Place {
    key: Key,
    keys: Keys,
    waiter: Waiter,
}

impl Keys {
    /// Puts a run at the end of a line, and says whether that is its front too.
    pub(crate) fn join(&self, key: Key, waiter: Waiter) -> (Place, bool) {
        let mut lines = lock(&self.0);
        let line = lines.entry(key).or_default();
        // Behind a run that waits for this one's version to end, it would wait for itself.
        let index = line.len()
            - line.iter().rev().take_while(|(_, calls)| waiter.1.holds_up(calls)).count();
        line.insert(index, waiter.clone());
        (Place { key, keys: self.clone(), waiter }, index == 0)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut lines = lock(&self.keys.0);
        let Entry::Occupied(mut line) = lines.entry(self.key) else { return };
        let is_own =
            |(run, calls): &Waiter| *run == self.waiter.0 && Arc::ptr_eq(calls, &self.waiter.1);
        let Some(index) = line.get().iter().position(is_own) else { return };
        line.get_mut().remove(index);
        match line.get().front() {
            None => drop(line.remove()),
            Some((run, calls)) if index == 0 => {
                lock(&calls.runs).push(*run);
                calls.waker.get().into_iter().for_each(Waker::wake_by_ref);
            }
            Some(_) => {}
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
