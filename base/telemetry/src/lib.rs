//! What a node records about its workflows. Loops write it without a lock; views only read it.

mod counters;
mod log;

pub use counters::{Counter, Counters, Counts};
pub use log::{Line, Log};
