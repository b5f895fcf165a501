//! A mount namespace in which there is nothing but a worker's places, each at its usual path.
//!
//! Landlock only guards opening a file. This also keeps a worker from `chmod`, `truncate` and Unix
//! sockets outside, and lets another user id reach a place behind a folder that is closed to it.

#![expect(unsafe_code, reason = "unshare, fork and mount_setattr have no safe wrappers")]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown, chroot, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, mknodat};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount, mount_bind,
    mount_change, move_mount, open_tree,
};
use rustix::process::{Pid, Signal, WaitOptions, getegid, geteuid, kill_process, umask, waitpid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::places::Found;
use crate::{Access, Place, Sandbox, checked};

/// Folders that programs take for granted. In a view they are the worker's own, and in memory.
pub(crate) const PRIVATE_FOLDERS: [&str; 2] = ["/tmp", "/dev/shm"];
/// `$TMPDIR` under a second name, which is short enough for the path of a socket.
pub(crate) const SHORT_TMP: &str = "/scratch";
const LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

/// Makes the view, and enters it.
pub(crate) fn enter(sandbox: &Sandbox, found: &Found, scratch: &Path) -> io::Result<()> {
    detach(sandbox.user.is_none())?;
    // One mount costs less than the many files that Landlock allows in it.
    let settings = sandbox.walls.landlock.then(|| Place {
        path: "/etc".into(),
        access: Access::Read,
        granted: false,
    });
    let mut places: Vec<&Place> = found.places.iter().chain(&settings).collect();
    places.sort();
    let mut trees: Vec<(&Place, Metadata, OwnedFd)> = Vec::new();
    for place in places {
        let outer = trees
            .iter()
            .rev()
            .map(|&(outer, ..)| outer)
            .find(|outer| place.path.starts_with(&outer.path));
        if outer.is_none_or(|outer| outer.access < place.access || place.granted && !outer.granted)
        {
            let metadata = fs::metadata(&place.path)?;
            let tree = copy(place, &metadata, sandbox.user)?;
            trees.push((place, metadata, tree));
        }
    }

    // No one may write to the folders that only lead to a place: the write would seem to work.
    let mask = umask(Mode::from_raw_mode(0o222));
    // Landlock looks for rules above the new root too, so it must be on a folder that is in no place.
    let root = scratch.parent().ok_or(io::ErrorKind::InvalidInput)?.to_owned();
    mount_memory(&root, sandbox.quota.memory)?;
    let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    for folder in PRIVATE_FOLDERS.map(|folder| inside(folder.as_ref())) {
        fs::create_dir_all(&folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o1777))?;
    }
    let mut links: BTreeMap<PathBuf, PathBuf> =
        LINKS.map(|(link, target)| (link.into(), target.into())).into();
    links.extend(found.links.clone());
    for (link, target) in links
        .iter()
        .filter(|(link, _)| !trees.iter().any(|(place, ..)| link.starts_with(&place.path)))
    {
        inside(link).parent().map_or(Ok(()), fs::create_dir_all)?;
        symlink(target, inside(link))?;
    }
    for (place, metadata, tree) in trees {
        let at = inside(&place.path);
        fs::create_dir_all(if metadata.is_dir() { &at } else { at.parent().unwrap_or(&root) })?;
        if place.granted
            && sandbox.user.is_some_and(|user| make_device(&at, &metadata, user).is_ok())
        {
            continue;
        }
        if !metadata.is_dir() && !at.exists() {
            File::create(&at)?;
        }
        move_mount(tree, "", CWD, &at, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    }
    fs::create_dir_all(inside(SHORT_TMP.as_ref()))?;
    mount_bind(inside(&scratch.join("tmp")), inside(SHORT_TMP.as_ref()))?;
    // Many programs ask for their user's name and home.
    if let Some(id) = sandbox.user {
        for (name, rest) in
            [("passwd", format!("{id}::{SHORT_TMP}:/bin/sh")), ("group", String::new())]
        {
            let (made, at) = (root.join(format!(".{name}")), root.join("etc").join(name));
            if at.symlink_metadata().is_ok_and(|file| file.is_file()) {
                fs::write(&made, format!("tactus:x:{id}:{rest}\n"))?;
                mount_bind(made, at)?;
            }
        }
    }
    umask(mask);
    // Not `pivot_root`, which makes every start wait for the old tree to be torn down. Leaving a
    // `chroot` takes a capability, or a new user namespace, which the kernel refuses inside one.
    chroot(root)
}

/// Does what [`enter`] needs of the host, on `folder`.
pub(crate) fn try_one(as_any_user: bool, folder: &Path) -> io::Result<()> {
    detach(as_any_user)?;
    let place = Place { path: "/proc".into(), access: Access::Read, granted: false };
    let tree = copy(&place, &fs::metadata(&place.path)?, None)?;
    mount_memory(folder, 1 << 20)?;
    move_mount(tree, "", CWD, folder, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    chroot(folder)
}

/// Leaves the host's mount namespace; without privilege, by way of a user namespace if it `may`.
pub(crate) fn detach(may: bool) -> io::Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    match unshare(UnshareFlags::NEWNS) {
        Err(_) if may => {
            unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
            fs::write("/proc/self/setgroups", "deny")?;
            map_ids("self", (uid, uid), (gid, gid))?;
        }
        unshared => unshared?,
    }
    Ok(mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}

pub(crate) fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: the hazard is in unsharing the table of descriptors, which no caller asks for.
    Ok(unsafe { unshare_unsafe(namespaces) }?)
}

/// Each pair is an id inside the process's user namespace, and the one outside.
fn map_ids(process: &str, uids: (u32, u32), gids: (u32, u32)) -> io::Result<()> {
    fs::write(format!("/proc/{process}/uid_map"), format!("{} {} 1", uids.0, uids.1))?;
    fs::write(format!("/proc/{process}/gid_map"), format!("{} {} 1", gids.0, gids.1))
}

pub(crate) fn mount_memory(at: &Path, size: usize) -> io::Result<()> {
    let options = CString::new(format!("mode=555,nr_inodes=65536,size={size}"))?;
    Ok(mount("tactus", at, "tmpfs", MountFlags::NOSUID, &*options)?)
}

/// A loose mount of `place`. If it was granted, its owner's files are `user`'s in it, where the file
/// system can do that.
pub(crate) fn copy(place: &Place, metadata: &Metadata, user: Option<u32>) -> io::Result<OwnedFd> {
    let tree = clone_tree(&place.path)?;
    let limits = match place.access {
        Access::Read => libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV,
        Access::Write => libc::MOUNT_ATTR_NODEV,
        // A device can still be written to, but its mode cannot be changed.
        Access::Device => libc::MOUNT_ATTR_RDONLY,
    };
    set_attributes(&tree, limits | libc::MOUNT_ATTR_NOSUID, None)?;
    if let Some(user) = user.filter(|_| place.granted && place.access != Access::Device) {
        let mapped = id_mapping((metadata.uid(), user), (metadata.gid(), user));
        // If not, the modes of the files decide.
        let _ = mapped.and_then(|ids| set_attributes(&tree, libc::MOUNT_ATTR_IDMAP, Some(&ids)));
    }
    Ok(tree)
}

/// A loose mount of `path` and all that is mounted beneath it.
pub(crate) fn clone_tree(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    Ok(open_tree(CWD, path, flags)?)
}

fn set_attributes(tree: &OwnedFd, attributes: u64, ids: Option<&File>) -> io::Result<()> {
    // `struct mount_attr`: what to set, what to clear, the propagation, and a user namespace.
    let request = [attributes, 0, 0, ids.map_or(0, |ids| ids.as_raw_fd() as u64)];
    let (tree, flags) = (tree.as_fd().as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE);
    // SAFETY: the path is a C string, and the request goes with its size.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree,
            c"".as_ptr(),
            flags,
            &request,
            size_of_val(&request),
        )
    })
    .map(drop)
}

/// A user namespace with this one mapping. Only a process can make one, so a child does.
fn id_mapping(uids: (u32, u32), gids: (u32, u32)) -> io::Result<File> {
    let (mut unshared, mut tell) = io::pipe()?;
    // SAFETY: this process has one thread.
    let Some(child) = Pid::from_raw(checked(unsafe { libc::fork() }.into())? as i32) else {
        if unshare(UnshareFlags::NEWUSER).and_then(|()| tell.write_all(&[0])).is_ok() {
            std::thread::park();
        }
        std::process::exit(1);
    };
    drop(tell);
    let mapped =
        unshared.read_exact(&mut [0]).and_then(|()| map_ids(&child.to_string(), uids, gids));
    let namespace = mapped.and_then(|()| File::open(format!("/proc/{child}/ns/user")));
    kill_process(child, Signal::KILL)?;
    waitpid(Some(child), WaitOptions::empty())?;
    namespace
}

/// A device file that `user` owns, whatever the mode of the host's own.
fn make_device(at: &Path, metadata: &Metadata, user: u32) -> io::Result<()> {
    // A terminal of `/dev/pts` works only through that file system's own file.
    if !metadata.file_type().is_char_device()
        || at.parent().is_some_and(|folder| folder.ends_with("pts"))
    {
        return Err(io::ErrorKind::Unsupported.into());
    }
    mknodat(CWD, at, FileType::CharacterDevice, Mode::empty(), metadata.rdev())?;
    fs::set_permissions(at, Permissions::from_mode(0o600))?;
    chown(at, Some(user), Some(user))
}
