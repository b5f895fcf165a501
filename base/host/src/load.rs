//! How busy the processors are, and with what.

use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, thread};

/// The cores that this process may use.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Whether no thread is waiting for a core at this instant.
pub fn has_cores_to_go_round() -> bool {
    runnable_threads().is_some_and(|threads| threads <= cores())
}

/// How many threads of the whole machine want a core at this instant, the caller among them.
pub fn runnable_threads() -> Option<usize> {
    let text = fs::read_to_string("/proc/loadavg").ok()?;
    text.split(' ').nth(3)?.split_once('/')?.0.parse().ok()
}

/// The CPU time of this process and of the descendants that it has reaped.
pub fn cpu_time() -> Duration {
    usage(libc::RUSAGE_SELF) + cpu_time_of_children()
}

/// The CPU time of the descendants that this process has reaped.
pub fn cpu_time_of_children() -> Duration {
    usage(libc::RUSAGE_CHILDREN)
}

#[expect(unsafe_code, reason = "rustix does not wrap getrusage")]
fn usage(who: libc::c_int) -> Duration {
    // SAFETY: the struct is made of integers alone, and the call writes to nothing else.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(who, &mut usage);
        usage
    };
    let times = [usage.ru_utime, usage.ru_stime].into_iter();
    times.map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000)).sum()
}
