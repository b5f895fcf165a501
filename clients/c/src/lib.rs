//! The Rust client, as `include/tactus_client.h` declares and documents it.
#![expect(unsafe_code, reason = "C calls these by name, with pointers")]
#![expect(missing_docs, clippy::missing_safety_doc, reason = "the header is the documentation")]

use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::time::Duration;

use tactus_client::{Buffer, Error, Event, Node, Result, Sender, Subscriber};

thread_local! {
    static LAST_ERROR: RefCell<(c_int, CString)> = RefCell::default();
}

/// Keeps the error for [`tactus_error`].
fn noted<T>(result: Result<T>) -> Option<T> {
    let note = |error: Error| {
        let status = if let Error::Refused { status, .. } = error { status } else { 503 };
        LAST_ERROR.set((status.into(), CString::new(error.to_string()).unwrap_or_default()));
    };
    result.map_err(note).ok()
}

/// # Safety
///
/// Each pointer is null or a C string.
unsafe fn attach<T>(
    socket: *const c_char,
    name: *const c_char,
    spin_us: u32,
    open: fn(&Node, &str) -> Result<T>,
) -> Option<Box<T>> {
    // SAFETY: the caller says so.
    let (socket, name) =
        unsafe { (string(socket), string(name).unwrap_or_default().to_string_lossy()) };
    let node =
        socket.map_or_else(Node::find, |path| Ok(Node::at(OsStr::from_bytes(path.to_bytes()))));
    noted(node.and_then(|node| open(&node.spinning(Duration::from_micros(spin_us.into())), &name)))
        .map(Box::new)
}

/// # Safety
///
/// It is null, or a C string that outlasts the result.
unsafe fn string<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller says so.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })
}

#[unsafe(no_mangle)]
pub extern "C" fn tactus_error() -> *const c_char {
    LAST_ERROR.with_borrow(|(_, why)| why.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn tactus_error_status() -> c_int {
    LAST_ERROR.with_borrow(|&(status, _)| status)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tactus_workflow(
    socket: *const c_char,
    name: *const c_char,
    spin_us: u32,
) -> Option<Box<Sender>> {
    // SAFETY: the header asks for strings.
    unsafe { attach(socket, name, spin_us, Node::workflow) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tactus_publisher(
    socket: *const c_char,
    name: *const c_char,
    spin_us: u32,
) -> Option<Box<Sender>> {
    // SAFETY: the header asks for strings.
    unsafe { attach(socket, name, spin_us, Node::publisher) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tactus_subscribe(
    socket: *const c_char,
    name: *const c_char,
    spin_us: u32,
) -> Option<Box<Subscriber>> {
    // SAFETY: the header asks for strings.
    unsafe { attach(socket, name, spin_us, Node::subscribe) }
}

#[unsafe(no_mangle)]
pub extern "C" fn tactus_close(_: Option<Box<Sender>>) {}

#[unsafe(no_mangle)]
pub extern "C" fn tactus_unsubscribe(_: Option<Box<Subscriber>>) {}

#[unsafe(no_mangle)]
pub extern "C" fn tactus_discard(_: Option<Box<Buffer>>) {}

#[unsafe(no_mangle)]
pub extern "C" fn tactus_release(_: Option<Box<Event>>) {}

#[unsafe(no_mangle)]
pub extern "C" fn tactus_borrow(
    sender: &Sender,
    len: usize,
    bytes: &mut *mut u8,
) -> Option<Box<Buffer>> {
    let mut buffer = noted(sender.borrow(len))?;
    *bytes = buffer.as_mut_ptr();
    Some(buffer.into())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tactus_buffer_set(
    buffer: &mut Buffer,
    key: *const c_char,
    value: *const c_char,
) -> c_int {
    // SAFETY: the header asks for strings.
    let [key, value] =
        [key, value].map(|text| unsafe { string(text) }.unwrap_or_default().to_string_lossy());
    noted(buffer.set(&key, &value)).map_or(-1, |()| 0)
}

#[unsafe(no_mangle)]
pub extern "C" fn tactus_send(mut buffer: Box<Buffer>, len: usize) -> Option<Box<Event>> {
    if len > buffer.len() {
        return noted(Err(Error::Refused {
            status: 400,
            detail: "that is more than was borrowed".into(),
        }));
    }
    buffer.truncate(len);
    noted(buffer.send()).map(Box::new)
}

#[unsafe(no_mangle)]
pub extern "C" fn tactus_next(subscriber: &Subscriber, timeout_ms: c_int) -> Option<Box<Event>> {
    let none = || Error::Refused { status: 408, detail: "no event came in time".into() };
    let next = subscriber.next(timeout_ms.try_into().ok().map(Duration::from_millis));
    noted(next.and_then(|event| event.ok_or_else(none))).map(Box::new)
}

#[unsafe(no_mangle)]
pub extern "C" fn tactus_message_body(event: &Event, len: Option<&mut usize>) -> *const u8 {
    len.into_iter().for_each(|len| *len = event.body().len());
    event.body().as_ptr()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tactus_message_get(event: &Event, key: *const c_char) -> *const c_char {
    // SAFETY: the header asks for a string.
    let key = unsafe { string(key) }.unwrap_or_default().to_string_lossy();
    event.get(&key).map_or(ptr::null(), |value| value.as_ptr().cast())
}

#[unsafe(no_mangle)]
pub extern "C" fn tactus_message_sequence(event: &Event) -> u64 {
    event.sequence()
}
