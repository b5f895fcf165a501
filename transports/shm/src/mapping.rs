//! A sealed `memfd`, mapped. Every access to raw shared memory goes through here.

#![expect(unsafe_code, reason = "mmap, and references into memory that another process maps")]

use std::hint::black_box;
use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::os::fd::{AsFd, OwnedFd};
use std::{io, ptr, slice};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, ftruncate, memfd_create};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mlock, mmap, munmap};
use rustix::param::page_size;

/// The part of a real-time workflow's arena that is always in memory.
pub(crate) const LOCKED_RESERVE: usize = 64 << 10;

/// Bytes that another process maps too.
///
/// The two sides take turns on each range, by the messages on their rings. A peer that writes out
/// of turn changes bytes under a slice, so these slices are only ever copied, or handed to the
/// kernel or a function, and never validated in place.
#[derive(Debug)]
pub struct Mapping {
    base: *mut u8,
    len: usize,
}

// SAFETY: the mapping belongs to no thread, and `&self` alone gives no safe way to write to it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Makes `len` zero bytes, which take memory only once they are touched.
    pub(crate) fn create(name: &str, len: usize) -> io::Result<(Self, OwnedFd)> {
        let file = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&file, len as u64)?;
        // A peer that could shrink the file could kill this process with SIGBUS.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::open(&file)?, file))
    }

    /// Maps all of a file that the node made.
    pub fn open(file: impl AsFd) -> io::Result<Self> {
        let len = usize::try_from(fstat(&file)?.st_size).map_err(io::Error::other)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let base = unsafe { mmap(ptr::null_mut(), len, access, MapFlags::SHARED, &file, 0)? };
        let mapping = Self { base: base.cast(), len };
        // SAFETY: this changes no content. A core dump would otherwise write out every sparse page.
        unsafe { madvise(base, len, Advice::LinuxDontDump)? };
        Ok(mapping)
    }

    pub(crate) fn size(&self) -> usize {
        self.len
    }

    /// Touches the start of an arena, where small events land, and locks it if the limit allows.
    pub fn lock_reserve(&self) {
        let reserve = self.bytes(0..LOCKED_RESERVE.min(self.len));
        // SAFETY: the range is inside the mapping, and locking changes none of its bytes.
        if unsafe { mlock(self.base.cast(), reserve.len()) }.is_err() {
            black_box(reserve.iter().step_by(page_size()).fold(0, |all, byte| all | byte));
        }
    }

    /// Reads a range. Panics if it is not inside the mapping.
    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: `start` checks the bounds, and the pages live as long as `self`.
        unsafe { slice::from_raw_parts(self.start(&range), range.len()) }
    }

    /// Writes a range. Panics if it is not inside the mapping.
    pub fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: `&mut self` rules out every other slice in this process.
        unsafe { slice::from_raw_parts_mut(self.start(&range), range.len()) }
    }

    /// Where a range starts, for a holder that has been lent it. Panics if it is not inside the mapping.
    pub fn start(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.len, "outside the mapping");
        self.base.wrapping_add(range.start)
    }

    /// Copies the range `from` to the offset `to`.
    pub fn copy(&mut self, from: Range<usize>, to: usize) {
        let (len, to) = (from.len(), self.start(&(to..to + from.len())));
        // SAFETY: both ranges are in bounds, `copy` lets them overlap, and no slice is alive.
        unsafe { ptr::copy(self.start(&from), to, len) }
    }

    /// Writes `bytes` at `offset`, which must be in a block that the caller alone holds.
    pub(crate) fn fill(&self, offset: usize, bytes: &[u8]) {
        let to = self.start(&(offset..offset + bytes.len()));
        // SAFETY: in bounds. Only `Buffer` calls this, through `&mut`, past the end of every
        // slice that it has given out, and the allocator gives no two buffers the same block.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `open` mapped, and nothing borrows it any more.
        let _ = unsafe { munmap(self.base.cast(), self.len) };
    }
}

/// A type that can live in shared memory.
///
/// # Safety
///
/// It must be `repr(C)` and hold nothing but atomic integers, so that any bytes are a value of it
/// and any write by another process is a write that its users expect.
pub unsafe trait Atomics: Sync {}

/// One `T` that two processes share.
#[derive(Debug)]
pub struct Shared<T> {
    mapping: Mapping,
    value: PhantomData<T>,
}

impl<T: Atomics> Shared<T> {
    /// Makes a zeroed `T`, and the file by which another process can open it.
    pub fn create(name: &str) -> io::Result<(Self, OwnedFd)> {
        let (mapping, file) = Mapping::create(name, size_of::<T>())?;
        Ok((Self { mapping, value: PhantomData }, file))
    }

    /// Maps a `T` that another process made.
    pub fn open(file: impl AsFd) -> io::Result<Self> {
        let mapping = Mapping::open(file)?;
        if mapping.len != size_of::<T>() {
            return Err(io::Error::other("shared memory of the wrong size"));
        }
        Ok(Self { mapping, value: PhantomData })
    }
}

impl<T: Atomics> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is page-aligned and of `T`'s size, and `Atomics` promises the rest.
        unsafe { &*self.mapping.base.cast() }
    }
}
