//! The WASM ABI of `tactus.h`: the body is copied in when first asked for, and out when the
//! handler returns.

use std::cell::OnceCell;
use std::io::{self, Write};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{panic, ptr};

use crate::Event;
use crate::lifecycle::describe_panic;

mod host {
    #[link(wasm_import_module = "tactus")]
    unsafe extern "C" {
        // libc has symbols by some of these names. The import module keeps them apart.
        pub fn read(to: *mut u8);
        pub fn write(from: *const u8, len: usize);
        pub safe fn forward();
        pub fn get(key: *const u8, key_len: usize, to: *mut u8, room: usize) -> i32;
        pub fn set(key: *const u8, key_len: usize, value: *const u8, len: usize);
        pub fn fail(message: *const u8, len: usize);
        pub safe fn size() -> usize;
        pub fn part(name: *const u8, name_len: usize, to: *mut u8, room: usize) -> i32;
    }

    #[repr(C)]
    pub struct IoVec(pub *const u8, pub usize);

    #[link(wasm_import_module = "wasi_snapshot_preview1")]
    unsafe extern "C" {
        pub fn fd_write(fd: i32, parts: *const IoVec, count: usize, written: *mut usize) -> i32;
    }
}

/// Tells the panic hook whether there is a run to fail.
static HANDLING: AtomicBool = AtomicBool::new(false);

#[doc(hidden)]
#[macro_export]
macro_rules! __export_handle {
    ($run:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn tactus_handle(input_len: usize, max_body: usize) -> i32 {
            let run: fn(&mut $crate::Event) -> i32 = $run;
            // SAFETY: only the worker calls this export, and it passes the body's true length.
            unsafe { $crate::__private::enter(input_len, max_body, run) }
        }
    };
}

/// Lends the worker's event to `run`, and hands the output over if it succeeds.
///
/// # Safety
///
/// The worker is waiting on an event whose body is `input_len` bytes long, unless that is -1.
pub unsafe fn enter(input_len: usize, max_body: usize, run: fn(&mut Event) -> i32) -> i32 {
    let mut event = Event(Call {
        input: Input { len: input_len, bytes: OnceCell::new(), edited: false },
        answer: Answer { max_body, bytes: Vec::new(), is_input: false },
        not_send: PhantomData,
    });
    HANDLING.store(true, Relaxed);
    let status = run(&mut event);
    HANDLING.store(false, Relaxed);
    if status == 0 {
        event.0.finish();
    }
    status
}

/// One call of the handler.
pub(crate) struct Call {
    input: Input,
    answer: Answer,
    /// As in a shared library, so that what compiles for one ABI compiles for the other.
    not_send: PhantomData<*mut ()>,
}

struct Input {
    len: usize,
    bytes: OnceCell<Vec<u8>>,
    edited: bool,
}

struct Answer {
    max_body: usize,
    bytes: Vec<u8>,
    /// Whether the input, and not `bytes`, is the output.
    is_input: bool,
}

impl Input {
    fn bytes(&self) -> &[u8] {
        self.bytes.get_or_init(|| {
            let len = if self.len == usize::MAX { host::size() } else { self.len };
            let mut bytes = Vec::with_capacity(len);
            // SAFETY: `read` writes the whole body, which is `len` bytes, and there is room.
            unsafe {
                host::read(bytes.as_mut_ptr());
                bytes.set_len(len);
            }
            bytes
        })
    }
}

impl Call {
    pub fn input(&self) -> &[u8] {
        self.input.bytes()
    }

    pub fn buffer(&mut self) -> Buffer<'_> {
        Buffer(&mut self.answer)
    }

    pub fn split(&mut self) -> (&[u8], Buffer<'_>) {
        (self.input.bytes(), Buffer(&mut self.answer))
    }

    pub fn edit(&mut self) -> &mut [u8] {
        self.input.bytes();
        self.input.edited = true;
        self.answer.is_input = true;
        self.input.bytes.get_mut().expect("the body was just read")
    }

    pub fn forward(&mut self) {
        self.answer.is_input = true;
    }

    pub fn get(&self, key: &str) -> Option<String> {
        String::from_utf8(fetch(host::get, key)?).ok()
    }

    pub fn part(&self, name: &str) -> Option<Vec<u8>> {
        fetch(host::part, name)
    }

    pub fn set(&self, key: &str, value: &str) {
        // SAFETY: both strings go with their lengths.
        unsafe { host::set(key.as_ptr(), key.len(), value.as_ptr(), value.len()) }
    }

    pub fn fail(&self, message: &str) {
        fail(message);
    }

    fn finish(&self) {
        let output = match (self.answer.is_input, self.input.edited) {
            (true, false) => return host::forward(),
            (true, true) => self.input.bytes(),
            (false, _) => &self.answer.bytes,
        };
        // SAFETY: the output goes with its length.
        unsafe { host::write(output.as_ptr(), output.len()) }
    }
}

/// The right to resize and write the output buffer, and nothing else.
pub(crate) struct Buffer<'call>(&'call mut Answer);

impl Buffer<'_> {
    pub fn len(&self) -> usize {
        self.0.bytes.len()
    }

    pub fn resize(&mut self, len: usize) -> Option<&mut [u8]> {
        if len > self.0.max_body {
            return None;
        }
        let growth = len.saturating_sub(self.len());
        self.0.bytes.try_reserve(growth).ok()?;
        self.0.bytes.resize(len, 0);
        self.0.is_input = false;
        Some(&mut self.0.bytes)
    }
}

/// Asks the host's `get` or `part` for a value's length, and then for the value.
fn fetch(
    ask: unsafe extern "C" fn(*const u8, usize, *mut u8, usize) -> i32,
    key: &str,
) -> Option<Vec<u8>> {
    // SAFETY: the key goes with its length, and with no room nothing is written.
    let len = unsafe { ask(key.as_ptr(), key.len(), ptr::null_mut(), 0) };
    let mut value = vec![0; usize::try_from(len).ok()?];
    // SAFETY: both buffers go with their lengths.
    unsafe { ask(key.as_ptr(), key.len(), value.as_mut_ptr(), value.len()) };
    Some(value)
}

fn fail(message: &str) {
    // SAFETY: the message goes with its length.
    unsafe { host::fail(message.as_ptr(), message.len()) }
}

/// Standard error straight through WASI, since on `wasm32-unknown-unknown` std discards it.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = host::IoVec(bytes.as_ptr(), bytes.len());
        let mut written = 0;
        // SAFETY: there is one part, and it goes with its length.
        match unsafe { host::fd_write(2, &part, 1, &mut written) } {
            0 => Ok(written),
            _ => Err(io::ErrorKind::Other.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn log(line: &str) {
    let _ = writeln!(Stderr, "{line}");
}

/// A panic in WASM traps without unwinding, so the hook is the last chance to say why.
pub(crate) fn report_panics() {
    panic::set_hook(Box::new(|panic| {
        log(&panic.to_string());
        if HANDLING.load(Relaxed) {
            fail(&describe_panic(panic.payload()));
        }
    }));
}
