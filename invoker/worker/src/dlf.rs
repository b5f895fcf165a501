//! Handlers in shared libraries. This is the other side of `functions/include/tactus.h`.

#![expect(unsafe_code, reason = "loading and calling C, and being called by it")]

use std::env::consts::ARCH;
use std::ffi::c_int;
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};
use std::{io, ptr, slice};

use anyhow::{Context, Result, anyhow, ensure};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::event::Current;
use crate::segment::Setting;
use crate::{Function, elf};

/// `struct tactus_event`, and behind it what only the worker reads.
#[repr(C)]
struct Handle {
    calls: &'static Calls,
    event: Current,
}

/// `struct tactus_calls`.
#[repr(C)]
struct Calls {
    size: usize,
    input: extern "C" fn(&Handle, Option<&mut usize>) -> *const u8,
    output: extern "C" fn(&Handle, usize) -> *mut u8,
    edit: extern "C" fn(&Handle, Option<&mut usize>) -> *mut u8,
    forward: extern "C" fn(&Handle),
    get: unsafe extern "C" fn(&Handle, *const u8, usize) -> *const u8,
    set: unsafe extern "C" fn(&Handle, *const u8, usize, *const u8, usize),
    fail: unsafe extern "C" fn(&Handle, *const u8, usize),
    part: unsafe extern "C" fn(&Handle, *const u8, usize, Option<&mut usize>) -> *const u8,
}

static CALLS: Calls =
    Calls { size: size_of::<Calls>(), input, output, edit, forward, get, set, fail, part };

struct Dlf {
    handle: Handle,
    handler: unsafe extern "C" fn(&Handle) -> c_int,
    stop: Option<unsafe extern "C" fn()>,
}

pub(crate) fn load(paths: &tactus_model::Library, setting: &Setting) -> Result<Box<dyn Function>> {
    let name = paths.path_for(ARCH).with_context(|| format!("`dlf` has no entry for {ARCH}"))?;
    let path = setting.orders.layout.place(name);
    let library = open(&path).with_context(|| format!("cannot load {name}"))?;
    // SAFETY: these are the types that the header gives the three symbols. The library is leaked
    // below, so the pointers stay valid.
    let (handler, init, stop) = unsafe {
        (
            library.get("tactus_handle").map(|symbol| *symbol),
            library.get::<unsafe extern "C" fn() -> c_int>("tactus_init").map(|symbol| *symbol),
            library.get("tactus_stop").map(|symbol| *symbol).ok(),
        )
    };
    // Unloading would pull the code from under its threads and exit handlers.
    library.into_raw();
    let handler = handler.map_err(|_| anyhow!("{name} does not export `tactus_handle`"))?;
    if let Ok(init) = init {
        // SAFETY: running the user's code is what this process is for.
        let status = unsafe { init() };
        ensure!(status == 0, "`tactus_init` returned {status}");
    }
    Ok(Box::new(Dlf { handle: Handle { calls: &CALLS, event: setting.event }, handler, stop }))
}

fn open(path: &Path) -> Result<Library> {
    elf::check(path)?;
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: `stdout` is libc's own stream. As a pipe it would hold back a `printf` for hours.
    unsafe { libc::setvbuf(stdout, ptr::null_mut(), libc::_IOLBF, 0) };
    // SAFETY: with `RTLD_NOLOAD` no code runs.
    let loaded = unsafe { Library::open(Some(path), RTLD_NOW | libc::RTLD_NOLOAD) }.is_ok();
    let path = if loaded { copy_of(path)? } else { path.to_owned() };
    // `RTLD_NOW` finds a missing symbol at deploy, not in the middle of a run. `RTLD_DEEPBIND` lets
    // the library call its own `step` or `index`, as a program would, and not libc's.
    let flags = RTLD_NOW | RTLD_LOCAL | libc::RTLD_DEEPBIND;
    // SAFETY: this runs the library's constructors, which is what this process is for.
    Ok(unsafe { Library::open(Some(&path), flags) }?)
}

/// The loader gives one file one set of globals. Two stages of one library must each have their
/// own, as they would if `isolate` put them in two processes.
fn copy_of(path: &Path) -> io::Result<PathBuf> {
    let mut copy = File::from(memfd_create("tactus-library", MemfdFlags::CLOEXEC)?);
    io::copy(&mut File::open(path)?, &mut copy)?;
    // It stays open, as the loader would take the next file with this number for this one.
    Ok(format!("/proc/self/fd/{}", copy.into_raw_fd()).into())
}

impl Function for Dlf {
    fn call(&mut self) -> Result<()> {
        // SAFETY: running the user's code is what this process is for.
        let status = unsafe { (self.handler)(&self.handle) };
        ensure!(status == 0, "the handler returned {status}");
        Ok(())
    }

    fn stop(&mut self) {
        if let Some(stop) = self.stop {
            // SAFETY: as for the handler.
            unsafe { stop() }
        }
    }
}

extern "C" fn input(handle: &Handle, len: Option<&mut usize>) -> *const u8 {
    let mut event = handle.event.lock();
    event.insist(|event| event.render().map(drop));
    len.into_iter().for_each(|len| *len = event.input().len());
    event.input().as_ptr()
}

unsafe extern "C" fn part(
    handle: &Handle,
    name: *const u8,
    n: usize,
    len: Option<&mut usize>,
) -> *const u8 {
    // SAFETY: the header passes a string with its length.
    let (event, name) = (handle.event.lock(), unsafe { slice::from_raw_parts(name, n) });
    let part = event.part(name);
    len.into_iter().for_each(|len| *len = part.map_or(0, <[u8]>::len));
    part.map_or(ptr::null(), <[u8]>::as_ptr)
}

extern "C" fn output(handle: &Handle, len: usize) -> *mut u8 {
    handle.event.lock().output(len).map_or(ptr::null_mut(), <[u8]>::as_mut_ptr)
}

extern "C" fn edit(handle: &Handle, len: Option<&mut usize>) -> *mut u8 {
    let mut event = handle.event.lock();
    let bytes = event.edit();
    len.into_iter().for_each(|len| *len = bytes.len());
    bytes.as_mut_ptr()
}

extern "C" fn forward(handle: &Handle) {
    handle.event.lock().forward();
}

unsafe extern "C" fn get(handle: &Handle, key: *const u8, len: usize) -> *const u8 {
    // SAFETY: the header passes a string with its length.
    let key = unsafe { slice::from_raw_parts(key, len) };
    handle.event.lock().get(key).map_or(ptr::null(), <[u8]>::as_ptr)
}

unsafe extern "C" fn set(handle: &Handle, key: *const u8, k: usize, value: *const u8, v: usize) {
    // SAFETY: the header passes two strings with their lengths.
    let (key, value) = unsafe { (slice::from_raw_parts(key, k), slice::from_raw_parts(value, v)) };
    handle.event.lock().set(key, value);
}

unsafe extern "C" fn fail(handle: &Handle, message: *const u8, len: usize) {
    // SAFETY: the header passes a string with its length.
    handle.event.lock().fail(unsafe { slice::from_raw_parts(message, len) });
}
