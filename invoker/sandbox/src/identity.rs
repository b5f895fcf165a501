//! Whom a worker runs as, and what it gives up.

use std::ops::Range;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;
use std::{fs, io, thread};

use rustix::process::{Gid, Resource, Rlimit, Uid, getrlimit, setrlimit};
use rustix::thread::{
    CapabilitiesSecureBits as Bits, CapabilitySet, CapabilitySets, capabilities,
    clear_ambient_capability_set, configure_capability_in_ambient_set, set_capabilities,
    set_capabilities_secure_bits, set_no_new_privs, set_thread_groups, set_thread_res_gid,
    set_thread_res_uid,
};

use crate::{Access, Place, Sandbox};

/// Two ranges that systemd, `useradd` and container runtimes all leave alone. The small one is for a
/// container that has only 16 bits of ids.
const WIDE: Range<u32> = 1_900_000_000..1_916_777_216;
const NARROW: Range<u32> = 60_578..61_184;

/// How far past its limit a fork bomb can get between two of the warden's counts.
const OVERSHOOT: usize = 4096;

/// The ids that workflows may be given.
pub fn user_ids() -> Range<u32> {
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    let has_all = map.split_whitespace().nth(2).is_none_or(|count| count == u32::MAX.to_string());
    if has_all { WIDE } else { NARROW }
}

/// Gives a tree to `user`, unless its top is that user's already. It follows no link.
pub fn adopt(path: &Path, user: u32) -> io::Result<()> {
    fn give(path: &Path, user: u32) -> io::Result<()> {
        if fs::symlink_metadata(path)?.is_dir() {
            fs::read_dir(path)?.try_for_each(|entry| give(&entry?.path(), user))?;
        }
        // Last, so that a crash on the way leaves it to be done again.
        lchown(path, Some(user), Some(user))
    }
    if fs::metadata(path)?.uid() == user { Ok(()) } else { give(path, user) }
}

/// Sets the limits that the kernel keeps by itself.
pub(crate) fn limit(processes: usize) -> io::Result<()> {
    // Short of memory, the kernel is to kill any worker before the node.
    fs::write("/proc/self/oom_score_adj", "1000")?;
    // The kernel counts all the threads of a user, who may be the node's and have a desktop.
    let threads = usize::from(rustix::system::sysinfo().procs) + processes + OVERSHOOT;
    for (resource, most) in
        [(Resource::Nproc, threads as u64), (Resource::Nice, 0), (Resource::Core, 0)]
    {
        let most = Some(most.min(getrlimit(resource).maximum.unwrap_or(u64::MAX)));
        setrlimit(resource, Rlimit { current: most, maximum: most })?;
    }
    Ok(())
}

/// Takes the sandbox's user id, and drops every privilege.
pub(crate) fn assume(sandbox: &Sandbox, places: &[Place]) -> io::Result<()> {
    let mut kept = CapabilitySet::empty();
    let held = capabilities(None)?.permitted;
    if held.contains(CapabilitySet::SETPCAP) {
        // Root gets nothing back by `exec`, and what is kept below outlasts the change of user.
        set_capabilities_secure_bits(Bits::NO_ROOT | Bits::NO_ROOT_LOCKED | Bits::NO_SETUID_FIXUP)?;
    }
    if let Some(user) = sandbox.user {
        switch(user, &groups(places))?;
        // With no view of its own, its files lie behind folders that only root may enter. Landlock
        // is then what keeps it from the rest.
        kept.set(CapabilitySet::DAC_OVERRIDE, !sandbox.walls.mounts);
    }
    kept &= held;
    clear_ambient_capability_set()?;
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: kept })?;
    if !kept.is_empty() {
        configure_capability_in_ambient_set(kept, true)?;
    }
    Ok(set_no_new_privs(true)?)
}

/// Whether this process can run workers as other users.
pub(crate) fn may_switch() -> bool {
    let needed = CapabilitySet::CHOWN
        | CapabilitySet::KILL
        | CapabilitySet::DAC_OVERRIDE
        | CapabilitySet::SETPCAP;
    // With no need there is no thread: one that is still exiting would fail a new user namespace.
    capabilities(None).is_ok_and(|held| held.effective.contains(needed))
        && as_user(user_ids().start, || ()).is_some()
}

/// Does something on a thread that has a worker's user id, and this process's capabilities.
pub(crate) fn as_user<T: Send>(user: u32, act: impl FnOnce() -> T + Send) -> Option<T> {
    let attempt = || {
        set_capabilities_secure_bits(Bits::NO_SETUID_FIXUP).ok()?;
        set_thread_groups(&[]).ok()?;
        // Only the effective ids, or the worker could signal this thread and so kill its process.
        set_thread_res_gid(None, Gid::from_raw(user), None).ok()?;
        set_thread_res_uid(None, Uid::from_raw(user), None).ok().map(|()| act())
    };
    thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, attempt).ok()?.join().ok()?)
}

fn switch(user: u32, groups: &[Gid]) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(user), Gid::from_raw(user));
    set_thread_groups(groups)?;
    set_thread_res_gid(gid, gid, gid)?;
    Ok(set_thread_res_uid(uid, uid, uid)?)
}

/// Those of the devices that were granted, such as `video`, and of the devices in a granted folder.
fn groups(places: &[Place]) -> Vec<Gid> {
    let devices = places.iter().filter(|place| place.access == Access::Device && place.granted);
    let inside = |place: &Place| {
        fs::read_dir(&place.path).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let paths = devices.flat_map(|place| inside(place).chain([place.path.clone()]));
    let groups = paths.filter_map(|path| Some(fs::metadata(path).ok()?.gid()));
    groups.filter(|&group| group != 0).map(Gid::from_raw).collect()
}
