//! Ending every descendant of a process, with no privilege and no cgroup.
//!
//! A subreaper inherits the orphans of its descendants. Killing its children again and again
//! therefore reaches every one of them, whatever session or group it has moved to.

use std::io;

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpgid, getpid, kill_process,
    kill_process_group, set_child_subreaper, waitid, waitpid,
};

use crate::threads::Thread;

/// Makes this process the parent of its descendants' orphans from now on, or stops that.
pub fn adopt_orphans(adopt: bool) -> io::Result<()> {
    Ok(set_child_subreaper(adopt.then(getpid))?)
}

/// The children of the main thread, dead or alive. Orphans are always its own.
pub fn list() -> io::Result<Vec<Pid>> {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    if matches!(waitid(WaitId::All, peek), Err(Errno::CHILD)) {
        return Ok(Vec::new());
    }
    let main = Thread { process: getpid(), id: getpid() };
    main.children().ok_or_else(|| io::Error::other("this kernel lacks CONFIG_PROC_CHILDREN"))
}

/// Kills the children that are not to `keep`, and returns them. Once they have been reaped, their
/// own children are this process's.
pub fn kill_all_but(keep: impl Fn(Pid) -> bool) -> io::Result<Vec<Pid>> {
    let mut doomed = list()?;
    doomed.retain(|&pid| !keep(pid));
    // One signal reaches a whole group, however fast that forks.
    for group in
        doomed.iter().flat_map(|&pid| getpgid(Some(pid))).filter(|&group| group != getpid())
    {
        let _ = kill_process_group(group, Signal::KILL);
    }
    // One that has gained privileges cannot be killed, and must not be waited for.
    doomed.retain(|&pid| kill_process(pid, Signal::KILL).is_ok());
    Ok(doomed)
}

/// Kills and reaps every descendant, except the children to `keep` and their own.
pub fn sweep(keep: impl Fn(Pid) -> bool) -> io::Result<()> {
    loop {
        let doomed = kill_all_but(&keep)?;
        if doomed.is_empty() {
            return Ok(());
        }
        for pid in doomed {
            retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()))?;
        }
    }
}
