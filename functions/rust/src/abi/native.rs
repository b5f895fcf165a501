//! The shared-library ABI of `tactus.h`: bodies stay in the worker's memory, behind its table of
//! calls.
//!
//! The worker keeps every pointer valid until the handler returns, with two hazards: `edit` may
//! hand out the input's own memory, and `output` may move what it returned before. Both take
//! `&mut self` here, which ends the borrows that they would break.

use std::ffi::{CStr, c_char, c_void};
use std::io::{self, Write};
use std::slice;

use crate::Event;

/// `struct tactus_calls`. Newer workers only add to its end.
#[repr(C)]
struct Calls {
    size: usize,
    input: unsafe extern "C" fn(*mut c_void, *mut usize) -> *const u8,
    output: unsafe extern "C" fn(*mut c_void, usize) -> *mut u8,
    edit: unsafe extern "C" fn(*mut c_void, *mut usize) -> *mut u8,
    forward: unsafe extern "C" fn(*mut c_void),
    get: unsafe extern "C" fn(*mut c_void, *const u8, usize) -> *const c_char,
    set: unsafe extern "C" fn(*mut c_void, *const u8, usize, *const u8, usize),
    fail: unsafe extern "C" fn(*mut c_void, *const u8, usize),
    part: unsafe extern "C" fn(*mut c_void, *const u8, usize, *mut usize) -> *const u8,
}

#[doc(hidden)]
#[macro_export]
macro_rules! __export_handle {
    ($run:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn tactus_handle(event: *mut ::core::ffi::c_void) -> i32 {
            let run: fn(&mut $crate::Event) -> i32 = $run;
            // SAFETY: only the worker calls this export, and it passes the current event.
            unsafe { $crate::__private::enter(event, run) }
        }
    };
}

/// Lends the worker's event to `run`.
///
/// # Safety
///
/// `event` is a `tactus_event` that stays live, and is used by nothing else, until this returns.
pub unsafe fn enter(event: *mut c_void, run: fn(&mut Event) -> i32) -> i32 {
    // SAFETY: an event starts with a pointer to the table, which outlives it.
    let calls = unsafe { &**event.cast::<*const Calls>() };
    run(&mut Event(Call { event, calls, output_len: 0 }))
}

/// One call of the handler. It exists only inside [`enter`], so `event` and `calls` are live; the
/// raw pointer keeps it on the worker's thread.
pub(crate) struct Call {
    event: *mut c_void,
    calls: &'static Calls,
    output_len: usize,
}

impl Call {
    pub fn input(&self) -> &[u8] {
        // SAFETY: the slice borrows `self`, which rules out `edit`.
        unsafe { self.input_until_edit() }
    }

    pub fn part(&self, name: &str) -> Option<&[u8]> {
        let mut len = 0;
        // SAFETY: the event is live, and the name goes with its length.
        let start = unsafe { (self.calls.part)(self.event, name.as_ptr(), name.len(), &mut len) };
        // SAFETY: anything but null is `len` bytes that nothing writes to while the event lasts.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, len) })
    }

    pub fn buffer(&mut self) -> Buffer<'_> {
        Buffer(self)
    }

    pub fn split(&mut self) -> (&[u8], Buffer<'_>) {
        // SAFETY: both halves borrow `self`, and a `Buffer` never calls `edit`.
        (unsafe { self.input_until_edit() }, Buffer(self))
    }

    /// # Safety
    ///
    /// `'a` ends before `self` does, and before the next call of `edit`.
    unsafe fn input_until_edit<'a>(&self) -> &'a [u8] {
        let mut len = 0;
        // SAFETY: the event is live.
        let start = unsafe { (self.calls.input)(self.event, &mut len) };
        if len == 0 {
            return &[];
        }
        // SAFETY: the worker gave `len` bytes, and only `edit` lets anything write to them.
        unsafe { slice::from_raw_parts(start, len) }
    }

    pub fn edit(&mut self) -> &mut [u8] {
        let mut len = 0;
        // SAFETY: the event is live.
        let start = unsafe { (self.calls.edit)(self.event, &mut len) };
        if len == 0 {
            return &mut [];
        }
        // SAFETY: the worker gave `len` writable bytes, and `&mut self` ended every other view.
        unsafe { slice::from_raw_parts_mut(start, len) }
    }

    pub fn forward(&mut self) {
        // SAFETY: the event is live.
        unsafe { (self.calls.forward)(self.event) }
    }

    pub fn get(&self, key: &str) -> Option<String> {
        // SAFETY: the event is live, and the key goes with its length.
        let value = unsafe { (self.calls.get)(self.event, key.as_ptr(), key.len()) };
        // SAFETY: anything but null is a C string that lasts as long as the event.
        (!value.is_null()).then(|| unsafe { CStr::from_ptr(value) }.to_string_lossy().into_owned())
    }

    pub fn set(&self, key: &str, value: &str) {
        let set = self.calls.set;
        // SAFETY: the event is live, and both strings go with their lengths.
        unsafe { set(self.event, key.as_ptr(), key.len(), value.as_ptr(), value.len()) }
    }

    pub fn fail(&self, message: &str) {
        // SAFETY: the event is live, and the message goes with its length.
        unsafe { (self.calls.fail)(self.event, message.as_ptr(), message.len()) }
    }
}

/// The right to resize and write the output buffer, and nothing else.
pub(crate) struct Buffer<'call>(&'call mut Call);

impl Buffer<'_> {
    pub fn len(&self) -> usize {
        self.0.output_len
    }

    pub fn resize(&mut self, len: usize) -> Option<&mut [u8]> {
        // SAFETY: the event is live, and `&mut self` ended the view that this may move.
        let start = unsafe { (self.0.calls.output)(self.0.event, len) };
        if start.is_null() {
            return None;
        }
        self.0.output_len = len;
        // SAFETY: the worker gave `len` initialised bytes that are no part of the input.
        Some(unsafe { slice::from_raw_parts_mut(start, len) })
    }
}

pub(crate) fn log(line: &str) {
    // Unlike `eprintln!`, this does not panic when the log is closed.
    let _ = writeln!(io::stderr(), "{line}");
}

/// Nothing to set up: the default hook logs a panic, and unwinding carries its message.
pub(crate) fn report_panics() {}
