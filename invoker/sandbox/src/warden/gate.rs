//! Answering the system calls that a worker's filter asks about.

#![expect(unsafe_code, reason = "the listener's ioctls have no safe wrappers")]

use std::ffi::{CStr, OsStr};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;

use libc::{
    SECCOMP_IOCTL_NOTIF_RECV, SECCOMP_IOCTL_NOTIF_SEND, c_long, seccomp_notif, seccomp_notif_resp,
};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, getpgid, test_kill_process, test_kill_process_group};

use super::Ward;
use super::usage::{Strays, members};

const NETWORK: &str =
    "a function was refused a socket; if it needs the network, give its stage `network = true`";
const SIGNAL: &str = "a function tried to signal a process that its worker did not start";
const CHMOD: &str = "a function tried to change the mode of a file that it may not write";

enum Answer {
    /// The kernel is to make the call.
    Proceed,
    /// It has been made on the caller's behalf, or has failed as it would have.
    Done(io::Result<()>),
    Denied(i32, &'static str),
}

/// Answers the call that waits, and returns the reason if it was denied.
pub(super) fn answer(ward: &Ward) -> Option<&'static str> {
    let listener = ward.listener.as_ref()?;
    let request = receive(listener)?;
    let answer = match c_long::from(request.data.nr) {
        libc::SYS_socket => Answer::Denied(libc::EACCES, NETWORK),
        libc::SYS_fchmod => chmod(ward, &request, (request.data.args[0], None), 1),
        libc::SYS_fchmodat => chmod(ward, &request, (request.data.args[0], Some(1)), 2),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => chmod(ward, &request, (libc::AT_FDCWD as u64, Some(0)), 1),
        _ => signal(ward, request.data.args[0] as i32),
    };
    let (errno, flags, denial) = match answer {
        Answer::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32, None),
        Answer::Done(result) => {
            (result.err().map_or(0, |error| error.raw_os_error().unwrap_or(libc::EIO)), 0, None)
        }
        Answer::Denied(errno, why) => (errno, 0, Some(why)),
    };
    let response = seccomp_notif_resp { id: request.id, val: 0, error: -errno, flags };
    // SAFETY: this is the struct that the ioctl reads. It fails only if the caller has died.
    unsafe { libc::ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_SEND, &response) };
    denial
}

fn receive(listener: &OwnedFd) -> Option<seccomp_notif> {
    // SAFETY: the struct is made of integers alone, and is the one that the ioctl writes.
    unsafe {
        let mut request: seccomp_notif = std::mem::zeroed();
        (libc::ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_RECV, &mut request) == 0)
            .then_some(request)
    }
}

/// The target is in a register, so it cannot change once it has been looked at. A process can join
/// no group but one that it makes, so a group with one of the worker's has no other's.
fn signal(ward: &Ward, target: i32) -> Answer {
    let Some(pid) = Pid::from_raw(target.saturating_abs()) else { return Answer::Proceed };
    let is_target = |id| if target > 0 { id == pid } else { getpgid(Some(id)) == Ok(pid) };
    let is_own = members(ward.pid, &Strays::default()).any(|thread| is_target(thread.id));
    let exists = if target > 0 { test_kill_process(pid) } else { test_kill_process_group(pid) };
    match exists {
        _ if target == -1 => Answer::Denied(libc::EPERM, SIGNAL),
        _ if is_own => Answer::Proceed,
        Err(gone @ rustix::io::Errno::SRCH) => Answer::Done(Err(gone.into())),
        _ => Answer::Denied(libc::EPERM, SIGNAL),
    }
}

/// The caller could change the path after any check, so the warden opens the file and makes the
/// change itself. The file is named by a descriptor, and perhaps a path in that argument.
fn chmod(
    ward: &Ward,
    request: &seccomp_notif,
    (from, path): (u64, Option<usize>),
    mode: usize,
) -> Answer {
    let (process, arguments) = (PathBuf::from(format!("/proc/{}", request.pid)), request.data.args);
    let open = || {
        let mut named = process.join(match from as i32 {
            libc::AT_FDCWD => "cwd".into(),
            descriptor => format!("fd/{descriptor}"),
        });
        if let Some(path) = path {
            let mut bytes = [0; libc::PATH_MAX as usize];
            let len = File::open(process.join("mem"))?.read_at(&mut bytes, arguments[path])?;
            let path = CStr::from_bytes_until_nul(&bytes[..len]).map_err(io::Error::other)?;
            named.push(OsStr::from_bytes(path.to_bytes()));
        }
        // That is how libc changes a mode without following a link.
        let named = named.strip_prefix("/proc/self").map_or(named.clone(), |own| process.join(own));
        let file = rustix::fs::open(named, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let handle = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        io::Result::Ok((fs::read_link(&handle)?, handle, file))
    };
    let is_writable = |real: &PathBuf| {
        ward.writable.iter().flat_map(fs::canonicalize).any(|folder| real.starts_with(folder))
    };
    match open() {
        Ok((real, handle, _file)) if is_writable(&real) => Answer::Done(fs::set_permissions(
            handle,
            Permissions::from_mode(arguments[mode] as u32 & 0o1777),
        )),
        Ok(_) => Answer::Denied(libc::EPERM, CHMOD),
        Err(error) => Answer::Done(Err(error)),
    }
}
