//! The threads of other processes.
//!
//! This reads only those files in `/proc` that take no sleeping lock of their thread. `stat` takes
//! one, and would leave the reader waiting on the very thread that is being starved.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Uid};

/// One thread of some process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Thread {
    /// Its process.
    pub process: Pid,
    /// Its own id.
    pub id: Pid,
}

/// What a thread is doing.
#[derive(Debug, Clone, Copy)]
pub struct Activity {
    /// Whether it is on a core, or waits for one.
    pub runnable: bool,
    /// How often it has gone to sleep.
    pub sleeps: u64,
}

impl Thread {
    /// None if it is gone.
    pub fn activity(self) -> Option<Activity> {
        let status = self.read("status")?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let sleeps = field("voluntary_ctxt_switches:")?.parse().ok()?;
        Some(Activity { runnable: field("State:")?.starts_with('R'), sleeps })
    }

    /// Whom it runs as. None if it is gone.
    pub fn user(self) -> Option<Uid> {
        let status = self.read("status")?;
        let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
        ids.split_whitespace().next()?.parse().ok().map(Uid::from_raw)
    }

    /// None if it is gone, or the kernel does not count it.
    pub fn cpu_time(self) -> Option<Duration> {
        self.read("schedstat")?.split(' ').next()?.parse().ok().map(Duration::from_nanos)
    }

    /// The processes that it has started or adopted. None if it is gone, or the kernel lists none.
    pub fn children(self) -> Option<Vec<Pid>> {
        Some(self.read("children")?.split_whitespace().filter_map(parse_pid).collect())
    }

    fn read(self, file: &str) -> Option<String> {
        let bytes = fs::read(format!("/proc/{}/task/{}/{file}", self.process, self.id)).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// Every thread of `root` and of its descendants, each process before its children and its main
/// thread first.
pub fn family(root: Pid) -> impl Iterator<Item = Thread> {
    let (mut processes, mut threads) = (vec![root], Vec::new());
    std::iter::from_fn(move || {
        while threads.is_empty() {
            let process = processes.pop()?;
            let tasks =
                fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
            let ids = tasks.filter_map(|task| parse_pid(task.file_name().to_str()?));
            threads.extend(ids.map(|id| Thread { process, id }));
            threads.reverse();
        }
        let thread: Thread = threads.pop()?;
        processes.extend(thread.children().into_iter().flatten());
        Some(thread)
    })
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}
