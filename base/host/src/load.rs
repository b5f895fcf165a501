//! How busy the processors are.

use std::sync::LazyLock;
use std::{fs, thread};

/// The cores that this process may use.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Whether, at this instant, a core would be idle if the caller slept.
pub fn has_idle_core() -> bool {
    let runnable = fs::read_to_string("/proc/loadavg").ok().and_then(|text| {
        let (runnable, _total) = text.split(' ').nth(3)?.split_once('/')?;
        runnable.parse::<usize>().ok()
    });
    runnable.is_some_and(|threads| threads <= cores())
}
