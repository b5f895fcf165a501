//! Counting the memory and the threads of a worker and of all that it started.

use std::cell::OnceCell;
use std::fs;
use std::io::ErrorKind;

use rustix::process::{Pid, getpgid};
use tactus_host::threads::{Thread, family};
use tactus_model::show_size;

use super::Ward;
use crate::identity::as_user;

/// The supervisor's children that are no workers, each with its process group. A library's orphans
/// are among them; those that have left its worker's group are killed by the supervisor.
#[derive(Default)]
pub(super) struct Strays(OnceCell<Vec<(Pid, Pid)>>);

/// Every thread of a worker and its descendants.
pub(super) fn members(worker: Pid, strays: &Strays) -> impl Iterator<Item = Thread> {
    let find = || {
        let status = fs::read(format!("/proc/{worker}/status")).ok()?;
        let supervisor = Pid::from_raw(field(&String::from_utf8_lossy(&status), "PPid:")? as i32)?;
        let children = Thread { process: supervisor, id: supervisor }.children()?.into_iter();
        Some(
            children
                .filter_map(|pid| {
                    Some((pid, getpgid(Some(pid)).ok().filter(|&group| group != pid)?))
                })
                .collect(),
        )
    };
    let own = strays
        .0
        .get_or_init(|| find().unwrap_or_default())
        .iter()
        .filter(move |&&(_, group)| group == worker);
    [worker].into_iter().chain(own.map(|&(pid, _)| pid)).flat_map(family)
}

/// The bytes that it may still take, or else the limit that it has passed.
pub(super) fn check(ward: &Ward, strays: &Strays) -> Result<usize, String> {
    let (most, limit) = (ward.quota.processes, ward.quota.memory);
    let mut threads: Vec<_> = members(ward.pid, strays).take(most + 2).collect();
    // The worker's own thread is not the function's.
    if threads.len() > most + 1 {
        return Err(format!(
            "passed its limit of {most} processes and threads; raise the stage's `processes`"
        ));
    }
    // A process whose main thread has ended shows its memory only through another.
    threads.reverse();
    threads.dedup_by_key(|thread| thread.process);
    // Before and after, as the arena may grow or shrink meanwhile.
    let events = (ward.events)();
    let own = |(private, shared): (usize, usize)| {
        private + shared.saturating_sub(events.max((ward.events)()))
    };
    let resident = || own(sum(&threads, "status", ["RssAnon:", "VmSwap:", "RssShmem:"]).0);
    if let Some(headroom) = limit.checked_sub(resident()) {
        return Ok(headroom);
    }
    // That counts a page once for each process that shares it. This is exact but slow, and a root
    // without CAP_SYS_PTRACE can read it only as the worker's user.
    let exact = || sum(&threads, "smaps_rollup", ["Pss_Anon:", "SwapPss:", "Pss_Shmem:"]);
    let used = match ward.user.and_then(|user| as_user(user, exact)).unwrap_or_else(exact) {
        (bytes, true) => own(bytes),
        (_, false) => resident(),
    };
    let passed = || {
        format!("passed its limit of {} of memory; raise the stage's `memory`", show_size(limit))
    };
    limit.checked_sub(used).ok_or_else(passed)
}

/// The private and the shared bytes of some processes, and whether all that are alive could be read.
fn sum(processes: &[Thread], file: &str, fields: [&str; 3]) -> ((usize, usize), bool) {
    let (mut own, mut mapped, mut whole) = (0, 0, true);
    for process in processes {
        let text = match fs::read(format!("/proc/{}/{file}", process.id)) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => {
                whole &= error.kind() != ErrorKind::PermissionDenied;
                continue;
            }
        };
        let [private, swapped, shared] = fields.map(|name| field(&text, name).unwrap_or(0) << 10);
        (own, mapped) = (own + private + swapped, mapped + shared);
    }
    ((own, mapped), whole)
}

fn field(text: &str, name: &str) -> Option<usize> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}
