//! Counting the memory and the threads of a worker and of all that it started.

use std::cell::OnceCell;
use std::fs;

use rustix::process::{Pid, getpgid};
use tactus_host::threads::{Thread, family};
use tactus_model::show_size;

use super::Ward;

/// The supervisor's children that are no workers, each with its process group. A library's orphans
/// are among them; those that have left its worker's group are killed by the supervisor.
#[derive(Default)]
pub(super) struct Strays(OnceCell<Vec<(Pid, Pid)>>);

/// Every thread of a worker and its descendants.
pub(super) fn members(worker: Pid, strays: &Strays) -> impl Iterator<Item = Thread> {
    let find = || {
        let supervisor = Pid::from_raw(field(&read(worker, "status")?, "PPid:")? as i32)?;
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
    let sum = |file, [private, swapped, shared]: [&str; 3]| {
        let texts = threads.iter().map(|thread| read(thread.id, file).ok_or(()));
        let kibibytes = texts.map(|text| {
            text.map(|text| [private, swapped, shared].map(|name| field(&text, name).unwrap_or(0)))
        });
        let (mut own, mut mapped, mut whole) = (0, 0, true);
        for reading in kibibytes {
            let [private, swapped, shared] =
                reading.inspect_err(|()| whole = false).unwrap_or_default();
            (own, mapped) = (own + private + swapped, mapped + shared);
        }
        ((own << 10) + (mapped << 10).saturating_sub(events.max((ward.events)())), whole)
    };
    let (resident, _) = sum("status", ["RssAnon:", "VmSwap:", "RssShmem:"]);
    if resident <= limit {
        return Ok(limit - resident);
    }
    // That counts a page once for each process that shares it. This is exact but slow, and a process
    // can forbid it.
    match sum("smaps_rollup", ["Pss_Anon:", "SwapPss:", "Pss_Shmem:"]) {
        (exact, true) if exact <= limit => Ok(limit - exact),
        (_, false) if sum("status", ["RssAnon:", "VmSwap:", "RssShmem:"]).0 <= limit => Ok(0),
        _ => Err(format!(
            "passed its limit of {} of memory; raise the stage's `memory`",
            show_size(limit)
        )),
    }
}

fn read(pid: Pid, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into_owned())
}

fn field(text: &str, name: &str) -> Option<usize> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}
