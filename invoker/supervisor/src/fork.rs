//! The supervisor's children are forks with no `exec`, which would take half the time of a cold
//! start, and over a megabyte each for the binary's relocated tables.

#![expect(unsafe_code, reason = "`fork`, and closing what a child inherits, have no safe wrappers")]

use std::ffi::CStr;
use std::os::fd::RawFd;
use std::{fs, io, process};

use rustix::process::Pid;

/// Starts a child that has only the standard streams and `keep`, and exits with what `live` returns.
pub(crate) fn fork(
    name: &CStr,
    keep: Option<RawFd>,
    live: impl FnOnce() -> i32,
) -> io::Result<Pid> {
    // SAFETY: the supervisor has one thread, so the child may allocate and lock as it likes.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid if let Some(pid) = Pid::from_raw(pid) => Ok(pid),
        _ => {
            let is_ready = close_all_but(keep).is_ok() && rustix::thread::set_name(name).is_ok();
            process::exit(if is_ready { live() } else { 1 })
        }
    }
}

/// Those of the supervisor and its workers, and whatever the node's own parent left open.
fn close_all_but(keep: Option<RawFd>) -> io::Result<()> {
    let open = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in open.filter(|&one| one > 2 && Some(one) != keep).collect::<Vec<_>>() {
        // SAFETY: their owners are in the supervisor's frames, to which a child never returns.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}
