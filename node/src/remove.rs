//! Removing a tree, or a lone file, that a function has had the run of.

use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::{fs, io, thread};

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, chmodat, openat, renameat, unlinkat};
use rustix::io::{Errno, Result};
use rustix::path::Arg;
use rustix::process::geteuid;

/// Removes what is in `folder` now, on a thread of its own. What is added later stays.
pub(crate) fn empty_meanwhile(folder: &Path) -> io::Result<()> {
    let entries =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    thread::Builder::new()
        .spawn(move || entries.iter().for_each(|path| remove_tree(path)))
        .map(drop)
}

/// It may have closed folders, and be too deep for any recursion or path. So each folder's own
/// are moved up to the top, and emptied there. What will not go is tried again at the next start.
pub(crate) fn remove_tree(root: &Path) {
    if unlinkat(CWD, root, AtFlags::empty()).is_ok() {
        return;
    }
    let Ok(top) = enter(CWD, root) else { return };
    let mut folders = remove_files(&top);
    while let Some(name) = folders.pop() {
        let Ok(folder) = enter(&top, &*name) else { continue };
        for inner in remove_files(&folder) {
            let moved = CString::new(format!("{:x}", rand::random::<u128>())).unwrap_or_default();
            // Moving a folder writes to it.
            if enter(&folder, &*inner).and_then(|_| renameat(&folder, inner, &top, &moved)).is_ok()
            {
                folders.push(moved);
            }
        }
        let _ = unlinkat(&top, name, AtFlags::REMOVEDIR);
    }
    let _ = unlinkat(CWD, root, AtFlags::REMOVEDIR);
}

fn enter(parent: impl AsFd, name: impl Arg + Copy) -> Result<OwnedFd> {
    // Root has no need to, and so cannot be misled by a link that was put there meanwhile.
    if !geteuid().is_root() {
        chmodat(&parent, name, Mode::RWXU, AtFlags::empty())?;
    }
    openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Returns the folders, which are all that is left.
fn remove_files(folder: &OwnedFd) -> Vec<CString> {
    let entries = Dir::read_from(folder).into_iter().flatten().map_while(Result::ok);
    let names = entries
        .map(|entry| entry.file_name().to_owned())
        .filter(|name| ![c".", c".."].contains(&&**name));
    names.filter(|name| unlinkat(folder, name, AtFlags::empty()) == Err(Errno::ISDIR)).collect()
}
