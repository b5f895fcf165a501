//! The calls on open descriptors.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use cap_std::fs::{Dir, FileType, Metadata, MetadataExt};

use super::Wasi;
use super::abi::{BADF, INVAL, MFILE, Memory, NOTDIR, Outcome, SPIPE};

const MAX_DESCRIPTORS: usize = 1024;

/// WASI's file types. A stream is of no type, as a character device would pass for a terminal.
const STREAM: u64 = 0;
const DIRECTORY: u64 = 3;
const REGULAR: u64 = 4;
const SYMLINK: u64 = 7;

/// No path leads out of a `Dir`, by `..` or by a link.
#[derive(Clone)]
pub(super) struct Folder {
    pub dir: Arc<Dir>,
    pub writable: bool,
    /// Its path in the module's eyes, if it was open from the start.
    pub preopened: Option<&'static str>,
}

pub(super) enum Descriptor {
    Nothing,
    Body { read: usize },
    Output,
    Log,
    Assignments,
    Folder(Folder),
    File(File),
}

impl Wasi {
    pub(super) fn add(&mut self, descriptor: Descriptor) -> Outcome<usize> {
        let free = self.descriptors.iter().position(Option::is_none);
        let fd = free.unwrap_or(self.descriptors.len());
        if fd == MAX_DESCRIPTORS {
            return Err(MFILE.into());
        }
        self.descriptors.resize_with(self.descriptors.len().max(fd + 1), || None);
        self.descriptors[fd] = Some(descriptor);
        Ok(fd)
    }

    fn descriptor(&self, fd: u32) -> Outcome<&Descriptor> {
        Ok(self.descriptors.get(fd as usize).and_then(Option::as_ref).ok_or(BADF)?)
    }

    pub(super) fn folder(&self, fd: u32) -> Outcome<&Folder> {
        let Descriptor::Folder(folder) = self.descriptor(fd)? else { return Err(NOTDIR.into()) };
        Ok(folder)
    }

    fn file(&self, fd: u32) -> Outcome<&File> {
        let Descriptor::File(file) = self.descriptor(fd)? else { return Err(SPIPE.into()) };
        Ok(file)
    }

    fn preopened(&self, fd: u32) -> Outcome<&'static str> {
        Ok(self.folder(fd).ok().and_then(|folder| folder.preopened).ok_or(BADF)?)
    }

    pub(super) fn fd_read(
        &mut self,
        m: &mut Memory,
        fd: u32,
        at: u32,
        n: u32,
        out: u32,
    ) -> Outcome {
        let event = self.event();
        let descriptor =
            self.descriptors.get_mut(fd as usize).and_then(Option::as_mut).ok_or(BADF)?;
        m.vectored((at, n, out), |buffer, _| match descriptor {
            Descriptor::Nothing => Ok(0),
            Descriptor::Body { read } => {
                Ok((&event.input()[*read..]).read(buffer).inspect(|count| *read += count)?)
            }
            Descriptor::File(file) => Ok(file.read(buffer)?),
            _ => Err(BADF.into()),
        })
    }

    pub(super) fn fd_write(
        &mut self,
        m: &mut Memory,
        fd: u32,
        at: u32,
        n: u32,
        out: u32,
    ) -> Outcome {
        let descriptor =
            self.descriptors.get_mut(fd as usize).and_then(Option::as_mut).ok_or(BADF)?;
        m.vectored((at, n, out), |bytes, _| {
            match descriptor {
                Descriptor::Output => self.world.event.lock().append(bytes)?,
                Descriptor::Log => self.log.write(bytes),
                Descriptor::Assignments => self.assignments.write(bytes)?,
                Descriptor::File(file) => file.write_all(bytes)?,
                _ => return Err(BADF.into()),
            }
            Ok(bytes.len())
        })
    }

    pub(super) fn fd_pread(
        &self,
        m: &mut Memory,
        fd: u32,
        at: u32,
        n: u32,
        from: u64,
        out: u32,
    ) -> Outcome {
        let file = self.file(fd)?;
        m.vectored((at, n, out), |to, done| Ok(file.read_at(to, from.saturating_add(done))?))
    }

    pub(super) fn fd_pwrite(
        &self,
        m: &mut Memory,
        fd: u32,
        at: u32,
        n: u32,
        to: u64,
        out: u32,
    ) -> Outcome {
        let file = self.file(fd)?;
        m.vectored((at, n, out), |bytes, done| Ok(file.write_at(bytes, to.saturating_add(done))?))
    }

    pub(super) fn fd_seek(
        &self,
        m: &mut Memory,
        fd: u32,
        by: i64,
        whence: u32,
        out: u32,
    ) -> Outcome {
        let origins = [SeekFrom::Start(by as u64), SeekFrom::Current(by), SeekFrom::End(by)];
        let position = self.file(fd)?.seek(*origins.get(whence as usize).ok_or(INVAL)?)?;
        m.put_words(out, [position])
    }

    pub(super) fn fd_tell(&self, memory: &mut Memory, fd: u32, out: u32) -> Outcome {
        memory.put_words(out, [self.file(fd)?.stream_position()?])
    }

    pub(super) fn fd_close(&mut self, _: &mut Memory, fd: u32) -> Outcome {
        self.descriptors.get_mut(fd as usize).and_then(Option::take).ok_or(BADF)?;
        Ok(())
    }

    pub(super) fn fd_sync(&self, _: &mut Memory, fd: u32) -> Outcome {
        match self.descriptor(fd)? {
            Descriptor::File(file) => Ok(file.sync_all()?),
            Descriptor::Folder(folder) => Ok(folder.dir.open(".")?.sync_all()?),
            _ => Err(INVAL.into()),
        }
    }

    pub(super) fn fd_datasync(&self, memory: &mut Memory, fd: u32) -> Outcome {
        self.fd_sync(memory, fd)
    }

    pub(super) fn fd_fdstat_get(&self, memory: &mut Memory, fd: u32, out: u32) -> Outcome {
        let kind = match self.descriptor(fd)? {
            Descriptor::Folder(_) => DIRECTORY,
            Descriptor::File(_) => REGULAR,
            _ => STREAM,
        };
        // It claims every right; each call decides for itself.
        const RIGHTS: u64 = (1 << 30) - 1;
        memory.put_words(out, [kind, RIGHTS, RIGHTS])
    }

    pub(super) fn fd_filestat_get(&self, memory: &mut Memory, fd: u32, out: u32) -> Outcome {
        let stat = match self.descriptor(fd)? {
            Descriptor::Folder(folder) => filestat(&folder.dir.dir_metadata()?),
            Descriptor::File(file) => filestat(&Metadata::from_file(file)?),
            _ => [0, 0, STREAM, 1, 0, 0, 0, 0],
        };
        memory.put_words(out, stat)
    }

    pub(super) fn fd_filestat_set_size(&self, _: &mut Memory, fd: u32, size: u64) -> Outcome {
        Ok(self.file(fd)?.set_len(size)?)
    }

    pub(super) fn fd_prestat_get(&self, memory: &mut Memory, fd: u32, out: u32) -> Outcome {
        memory.put_words(out, [(self.preopened(fd)?.len() as u64) << 32])
    }

    pub(super) fn fd_prestat_dir_name(
        &self,
        m: &mut Memory,
        fd: u32,
        to: u32,
        room: u32,
    ) -> Outcome {
        let name = self.preopened(fd)?.as_bytes();
        m.put(to, &name[..name.len().min(room as usize)])
    }

    /// An entry's cookie is its place in the listing. The last entry may be cut off, as WASI asks.
    pub(super) fn fd_readdir(
        &self,
        m: &mut Memory,
        fd: u32,
        to: u32,
        room: u32,
        cookie: u64,
        out: u32,
    ) -> Outcome {
        let mut records = Vec::new();
        for (place, entry) in (1..).zip(self.folder(fd)?.dir.entries()?).skip(cookie as usize) {
            let entry = entry?;
            let (name, metadata) = (entry.file_name(), entry.metadata()?);
            let size_and_type = name.len() as u64 | file_type(metadata.file_type()) << 32;
            records.extend([place, metadata.ino(), size_and_type].map(u64::to_le_bytes).concat());
            records.extend(name.as_encoded_bytes());
            if records.len() >= room as usize {
                records.truncate(room as usize);
                break;
            }
        }
        m.put(to, &records)?;
        m.put_size(out, records.len())
    }
}

fn file_type(kind: FileType) -> u64 {
    let kinds =
        [(kind.is_dir(), DIRECTORY), (kind.is_file(), REGULAR), (kind.is_symlink(), SYMLINK)];
    kinds.into_iter().find(|(is, _)| *is).map_or(STREAM, |(_, number)| number)
}

pub(super) fn filestat(file: &Metadata) -> [u64; 8] {
    let time = |s: i64, ns: i64| (s as u64).wrapping_mul(1_000_000_000).wrapping_add(ns as u64);
    [
        file.dev(),
        file.ino(),
        file_type(file.file_type()),
        file.nlink(),
        file.len(),
        time(file.atime(), file.atime_nsec()),
        time(file.mtime(), file.mtime_nsec()),
        time(file.ctime(), file.ctime_nsec()),
    ]
}
