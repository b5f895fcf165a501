//! WASI's errors, and checked access to an instance's memory.

use std::ops::Range;
use std::{fmt, io};

pub(super) const BADF: u16 = 8;
pub(super) const FAULT: u16 = 21;
pub(super) const ILSEQ: u16 = 25;
pub(super) const INVAL: u16 = 28;
pub(super) const MFILE: u16 = 33;
pub(super) const NOSYS: u16 = 52;
pub(super) const NOTDIR: u16 = 54;
pub(super) const ROFS: u16 = 69;
pub(super) const SPIPE: u16 = 70;

/// Ends an instance from inside a host function.
#[derive(Debug)]
pub(in crate::wasm) enum Halt {
    Exit(u32),
    Failed(anyhow::Error),
}

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exit(status) => write!(f, "the module exited with status {status}"),
            Self::Failed(why) => write!(f, "{why:#}"),
        }
    }
}

impl std::error::Error for Halt {}

/// Why a host function did not do what it was asked.
pub(in crate::wasm) enum Fault {
    /// For the module to handle.
    Errno(u16),
    /// A limit of the platform. A module that ignored it would succeed with half an output.
    Halt(Halt),
}

pub(super) type Outcome<T = ()> = Result<T, Fault>;

impl From<u16> for Fault {
    fn from(errno: u16) -> Self {
        Self::Errno(errno)
    }
}

impl From<anyhow::Error> for Fault {
    fn from(why: anyhow::Error) -> Self {
        Self::Halt(Halt::Failed(why))
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::*;
        Self::Errno(match error.kind() {
            _ if error.raw_os_error() == Some(libc::EBADF) => BADF,
            _ if error.raw_os_error() == Some(libc::EMFILE) => MFILE,
            PermissionDenied => 2,
            QuotaExceeded => 19,
            AlreadyExists => 20,
            FileTooLarge => 22,
            InvalidInput => INVAL,
            IsADirectory => 31,
            InvalidFilename => 37,
            NotFound => 44,
            StorageFull => 51,
            NotADirectory => NOTDIR,
            DirectoryNotEmpty => 55,
            ReadOnlyFilesystem => ROFS,
            CrossesDevices => 75,
            _ => 29,
        })
    }
}

/// What a call returns to the module.
pub(super) fn errno(outcome: Outcome) -> Result<u32, Halt> {
    match outcome {
        Ok(()) => Ok(0),
        Err(Fault::Errno(errno)) => Ok(errno.into()),
        Err(Fault::Halt(halt)) => Err(halt),
    }
}

/// An instance's memory. Every address that a module gives is checked here.
pub(in crate::wasm) struct Memory<'a>(pub &'a mut [u8]);

impl Memory<'_> {
    pub fn get(&self, at: u32, len: u32) -> Outcome<&[u8]> {
        Ok(self.0.get(range(at, len as usize)).ok_or(FAULT)?)
    }

    pub fn get_mut(&mut self, at: u32, len: u32) -> Outcome<&mut [u8]> {
        Ok(self.0.get_mut(range(at, len as usize)).ok_or(FAULT)?)
    }

    pub fn put(&mut self, at: u32, bytes: &[u8]) -> Outcome {
        self.0.get_mut(range(at, bytes.len())).ok_or(FAULT)?.copy_from_slice(bytes);
        Ok(())
    }

    pub(super) fn put_size(&mut self, at: u32, size: usize) -> Outcome {
        self.put(at, &u32::try_from(size).map_err(|_| INVAL)?.to_le_bytes())
    }

    /// Writes a record whose fields are each aligned to 8 bytes.
    pub(super) fn put_words<const N: usize>(&mut self, at: u32, words: [u64; N]) -> Outcome {
        self.put(at, words.map(u64::to_le_bytes).as_flattened())
    }

    /// Reads record number `index` of an array of records of `N` words.
    pub(super) fn words<const N: usize>(&self, array: u32, index: u32) -> Outcome<[u64; N]> {
        let at = array as usize + index as usize * N * 8;
        let (words, _) = self.0.get(at..at + N * 8).ok_or(FAULT)?.as_chunks();
        Ok(std::array::from_fn(|word| u64::from_le_bytes(words[word])))
    }

    pub(super) fn text(&self, at: u32, len: u32) -> Outcome<&str> {
        Ok(str::from_utf8(self.get(at, len)?).map_err(|_| ILSEQ)?)
    }

    /// Applies `transfer` to each buffer of a `readv` or `writev`, with the bytes done so far,
    /// until one is short. Stores the total at `out`.
    pub(super) fn vectored(
        &mut self,
        (vectors, count, out): (u32, u32, u32),
        mut transfer: impl FnMut(&mut [u8], u64) -> Outcome<usize>,
    ) -> Outcome {
        let mut total = 0;
        for index in 0..count {
            let [vector] = self.words(vectors, index)?;
            let buffer = self.get_mut(vector as u32, (vector >> 32) as u32)?;
            let done = transfer(buffer, total as u64)?;
            total += done;
            if done < buffer.len() {
                break;
            }
        }
        self.put_size(out, total)
    }
}

fn range(at: u32, len: usize) -> Range<usize> {
    at as usize..at as usize + len
}
