//! What a node records about its workflows. Loops write it without a lock; views only read it.

mod counters;
mod histogram;
mod log;

pub use counters::{Counter, Counters, MeanSplit, Runs, Split, SplitTotals};
pub use histogram::{BOUNDS, Histogram, Times};
pub use log::{Line, Log};
