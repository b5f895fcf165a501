//! Which worker serves each key, so that a function can keep a key's state in memory.

use rustc_hash::FxHashMap;
use tactus_mom::Key;

use crate::worker::Worker;

/// Up to this many workers, or the cores if those are more, each new key gets one to itself. Keys
/// that share a worker take turns for as long as it lives, so they are spread before any waits.
pub(crate) const SPREAD: usize = 8;

/// By the low bits of a key, which bounds the table however many keys there are: a worker's id.
#[derive(Default)]
pub(crate) struct Affinity(FxHashMap<u16, u64>);

impl Affinity {
    /// Where among `workers` the key's own is, if it has one that can still serve.
    pub fn owner(&self, key: Key, workers: &[Worker]) -> Option<usize> {
        let id = *self.0.get(&(key.0 as u16))?;
        workers.iter().position(|worker| worker.id == id && worker.is_staying())
    }

    pub fn assign(&mut self, key: Key, worker: &mut Worker) {
        self.0.insert(key.0 as u16, worker.id);
        worker.keys += 1;
    }
}
