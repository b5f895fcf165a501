//! The addresses behind a linear memory, which pass from one instance to the next.
//!
//! Mapping them anew, and faulting their pages in, would be half the cost of a small command.

#![expect(unsafe_code, reason = "it changes the protection and the contents of a mapping")]

use std::io;
use std::sync::Mutex;

use rustix::mm::{Advice, MprotectFlags, madvise, mprotect};
use rustix::param::page_size;
use wasmer::sys::vm::{MemoryStyle, Mmap, MmapType};

/// All that a 32-bit address can name.
const ADDRESSABLE: usize = 1 << 32;
/// Compiled code checks no bounds, so whatever an address and an offset add up to must fault.
const RESERVED: usize = ADDRESSABLE + MemoryStyle::static_offset_guard_size() as usize;
/// One that has grown to this goes back to the kernel, which also gives huge pages from here on.
const TOO_LARGE: usize = 2 << 20;

/// One is enough, as a worker runs one stage at a time.
static SPARE: Mutex<Option<Space>> = Mutex::new(None);

#[derive(Debug)]
pub(super) struct Space {
    mapping: Mmap,
    /// How much can be read and written. The rest is zeros.
    len: usize,
}

impl Space {
    /// With `len` zeros.
    pub fn take(len: usize) -> io::Result<Self> {
        let spare = SPARE.lock().expect("no holder panics").take();
        let mut space = spare.map_or_else(Self::reserve, Ok)?;
        space.set_len(len)?;
        Ok(space)
    }

    /// Keeps it for the next instance, if it is small and can be wiped.
    pub fn give_back(mut self) {
        if self.len < TOO_LARGE && self.wipe().is_ok() {
            *SPARE.lock().expect("no holder panics") = Some(self);
        }
    }

    pub fn start(&mut self) -> *mut u8 {
        self.mapping.as_mut_ptr()
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Adds so many zeros.
    pub fn grow(&mut self, more: usize) -> io::Result<()> {
        self.set_len(self.len + more)
    }

    fn reserve() -> io::Result<Self> {
        let mapping = Mmap::accessible_reserved(0, RESERVED, None, MmapType::Private, true);
        Ok(Self { mapping: mapping.map_err(io::Error::other)?, len: 0 })
    }

    /// What it cuts off must be zeros.
    fn set_len(&mut self, len: usize) -> io::Result<()> {
        assert!(len <= ADDRESSABLE);
        if len != self.len {
            let access = if len > self.len {
                MprotectFlags::READ | MprotectFlags::WRITE
            } else {
                MprotectFlags::empty()
            };
            let from = self.start().wrapping_add(len.min(self.len));
            // SAFETY: the range is in the mapping, and no reference to any of it outlives a host call.
            unsafe { mprotect(from.cast(), len.abs_diff(self.len), access) }?;
            self.len = len;
        }
        Ok(())
    }

    /// Writes over the pages that are in memory, and discards the others, which may be in swap.
    /// Either leaves zeros, so it does not matter if a page changes sides meanwhile.
    fn wipe(&mut self) -> io::Result<()> {
        let (mut at, mut pages) = (self.start(), vec![0; self.len / page_size()]);
        // SAFETY: the range is in the mapping, and `pages` has a byte for each page of it.
        if unsafe { libc::mincore(at.cast(), self.len, pages.as_mut_ptr()) } != 0 {
            return Err(io::Error::last_os_error());
        }
        for run in pages.chunk_by(|one, next| one == next) {
            let len = run.len() * page_size();
            // SAFETY: the run is in the writable part, and the instance that used it is gone.
            unsafe {
                match run[0] & 1 {
                    0 => madvise(at.cast(), len, Advice::LinuxDontNeed)?,
                    _ => at.write_bytes(0, len),
                }
            }
            at = at.wrapping_add(len);
        }
        Ok(())
    }
}
