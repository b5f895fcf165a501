//! The calls that name a file in a folder.

use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};

use super::abi::{Memory, Outcome, ROFS};
use super::descriptors::{Descriptor, Folder, filestat};
use super::{Role, SET, Wasi};

impl Wasi {
    fn writable(&self, fd: u32) -> Outcome<&Dir> {
        let folder = self.folder(fd)?;
        if folder.writable { Ok(&folder.dir) } else { Err(ROFS.into()) }
    }

    #[expect(clippy::too_many_arguments, reason = "WASI's own signature")]
    pub(super) fn path_open(
        &mut self,
        memory: &mut Memory,
        fd: u32,
        _lookup: u32,
        path: u32,
        len: u32,
        how: u32,
        rights: u64,
        _inherited: u64,
        flags: u32,
        out: u32,
    ) -> Outcome {
        let [create, directory, exclusive, truncate] = [1, 2, 4, 8].map(|bit| how & bit != 0);
        let [read, write] = [1 << 1, 1 << 6].map(|right| rights & right != 0);
        let append = flags & 1 != 0;
        let (folder, path) = (self.folder(fd)?, memory.text(path, len)?);

        let is_set = folder.preopened == Some("/") && path == &SET[1..];
        let descriptor = if is_set && self.role == Role::Command {
            Descriptor::Assignments
        } else if directory || !(write || create) && folder.dir.is_dir(path) {
            let dir = Arc::new(folder.dir.open_dir(path)?);
            Descriptor::Folder(Folder { dir, writable: folder.writable, preopened: None })
        } else if (write || create || truncate) && !folder.writable {
            return Err(ROFS.into());
        } else {
            // `OpenOptions` refuses combinations that POSIX allows, so these go in as they are.
            let posix = [
                (create, libc::O_CREAT),
                (exclusive, libc::O_EXCL),
                (truncate, libc::O_TRUNC),
                (append, libc::O_APPEND),
            ];
            let posix = posix.into_iter().filter(|(set, _)| *set).map(|(_, flag)| flag).sum();
            let mut options = OpenOptions::new();
            options.read(read || !write).write(write).custom_flags(posix);
            Descriptor::File(folder.dir.open_with(path, &options)?.into_std())
        };
        let fd = self.add(descriptor)?;
        memory.put_size(out, fd)
    }

    pub(super) fn path_filestat_get(
        &self,
        m: &mut Memory,
        fd: u32,
        lookup: u32,
        path: u32,
        len: u32,
        out: u32,
    ) -> Outcome {
        let (dir, path) = (&self.folder(fd)?.dir, m.text(path, len)?);
        let follow = lookup & 1 != 0;
        let metadata = if follow { dir.metadata(path)? } else { dir.symlink_metadata(path)? };
        m.put_words(out, filestat(&metadata))
    }

    pub(super) fn path_create_directory(
        &self,
        m: &mut Memory,
        fd: u32,
        path: u32,
        len: u32,
    ) -> Outcome {
        Ok(self.writable(fd)?.create_dir(m.text(path, len)?)?)
    }

    pub(super) fn path_remove_directory(
        &self,
        m: &mut Memory,
        fd: u32,
        path: u32,
        len: u32,
    ) -> Outcome {
        Ok(self.writable(fd)?.remove_dir(m.text(path, len)?)?)
    }

    pub(super) fn path_unlink_file(&self, m: &mut Memory, fd: u32, path: u32, len: u32) -> Outcome {
        Ok(self.writable(fd)?.remove_file(m.text(path, len)?)?)
    }

    #[expect(clippy::too_many_arguments, reason = "WASI's own signature")]
    pub(super) fn path_rename(
        &self,
        memory: &mut Memory,
        fd: u32,
        path: u32,
        len: u32,
        to_fd: u32,
        to_path: u32,
        to_len: u32,
    ) -> Outcome {
        let (from, to) = (memory.text(path, len)?, memory.text(to_path, to_len)?);
        Ok(self.writable(fd)?.rename(from, self.writable(to_fd)?, to)?)
    }
}
