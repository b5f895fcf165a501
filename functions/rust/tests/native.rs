//! Drives the exports of `handler!` as a worker does, through the table in `tactus.h`.

use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use tactus_sdk::{Event, Result};
use worker::{MAX_BODY, run};

static REFUSE_INIT: AtomicBool = AtomicBool::new(false);
static STOPPED_AT: AtomicU32 = AtomicU32::new(0);

tactus_sdk::handler!(handle, init = init, stop = stop);

fn init() -> Result<u32, &'static str> {
    if REFUSE_INIT.load(Relaxed) { Err("refused") } else { Ok(0) }
}

fn handle(count: &mut u32, event: &mut Event) -> Result {
    *count += 1;
    match event.get("do").ok_or("no order")?.as_str() {
        "nothing" => {}
        "count" => write!(event.output(), "{count}")?,
        "forward" => event.forward(),
        "edit" => event.edit().reverse(),
        "twice" => {
            let (input, mut output) = event.split();
            output.write_all(input)?;
            output.write_all(input)?;
        }
        "resize" => {
            event.forward();
            event.output().resize(3)?.copy_from_slice(b"abc");
            event.output().resize(1)?;
            event.output().resize(2)?;
            event.output().write_all(b"z")?;
        }
        "set" => {
            event.set("unit", "µm");
            let unit = event.get("unit").ok_or("the attribute was lost")?;
            event.output().write_all(unit.as_bytes())?;
        }
        "part" => {
            let part = event.part("left").ok_or("no part")?.into_owned();
            assert!(event.part("right").is_none());
            event.output().write_all(&part)?;
        }
        other => panic!("cannot {other}"),
    }
    Ok(())
}

fn stop(count: u32) {
    STOPPED_AT.store(count, Relaxed);
}

/// One test, because a library has one state and a worker makes one call at a time.
#[test]
fn a_handler_lives_from_init_to_stop() {
    REFUSE_INIT.store(true, Relaxed);
    assert_ne!(worker::tactus_init(), 0);
    REFUSE_INIT.store(false, Relaxed);
    assert_eq!(worker::tactus_init(), 0);

    assert_eq!(run(Some("count"), "").unwrap(), "1");
    assert_eq!(run(None, "").unwrap_err(), "no order");
    assert_eq!(run(Some("count"), "").unwrap(), "3", "an error keeps the state");

    for (order, input, output) in [
        ("nothing", "abc", ""),
        ("forward", "abc", "abc"),
        ("edit", "abc", "cba"),
        ("edit", "", ""),
        ("twice", "abc", "abcabc"),
        ("twice", "", ""),
        ("resize", "input", "a\0z"),
        ("set", "", "µm"),
        ("part", "", "raw"),
    ] {
        assert_eq!(run(Some(order), input).unwrap(), output, "{order}");
    }
    let too_large = run(Some("twice"), &"x".repeat(MAX_BODY)).unwrap_err();
    assert_eq!(too_large, "no room for an output of 32 bytes; see max_body");

    assert_eq!(run(Some("fly"), "").unwrap_err(), "panicked: cannot fly");
    assert_eq!(run(Some("count"), "").unwrap(), "1", "a panic discards the state");

    worker::tactus_stop();
    assert_eq!(STOPPED_AT.load(Relaxed), 1);
}

/// The other side of the ABI, written apart from the SDK's own definitions.
#[allow(unsafe_code)]
mod worker {
    use std::collections::HashMap;
    use std::ffi::{CString, c_char, c_void};
    use std::{ptr, slice};

    pub const MAX_BODY: usize = 16;

    unsafe extern "C" {
        pub safe fn tactus_init() -> i32;
        pub safe fn tactus_stop();
        fn tactus_handle(event: *mut c_void) -> i32;
    }

    #[repr(C)]
    struct Calls(usize, [*const (); 8]);

    #[repr(C)]
    struct Event<'a> {
        calls: &'a Calls,
        input: Vec<u8>,
        output: Vec<u8>,
        forwarded: bool,
        attributes: HashMap<String, CString>,
        failure: String,
    }

    pub fn run(order: Option<&str>, body: &str) -> Result<String, String> {
        let table = [
            input as _,
            output as _,
            edit as _,
            forward as _,
            get as _,
            set as _,
            fail as _,
            part as _,
        ];
        let order = order.map(|order| ("do".to_owned(), CString::new(order).unwrap()));
        let mut event = Event {
            calls: &Calls(size_of::<Calls>(), table),
            input: body.into(),
            output: Vec::new(),
            forwarded: false,
            attributes: order.into_iter().collect(),
            failure: String::new(),
        };
        // SAFETY: the event starts with a full table, and outlives the call.
        match unsafe { tactus_handle((&raw mut event).cast()) } {
            0 if event.forwarded => Ok(String::from_utf8(event.input).unwrap()),
            0 => Ok(String::from_utf8(event.output).unwrap()),
            _ => Err(event.failure),
        }
    }

    extern "C" fn input(event: &mut Event, len: &mut usize) -> *mut u8 {
        *len = event.input.len();
        event.input.as_mut_ptr()
    }

    extern "C" fn output(event: &mut Event, len: usize) -> *mut u8 {
        if len > MAX_BODY {
            return ptr::null_mut();
        }
        // Always moves, as the ABI allows.
        event.output.resize(len, 0);
        event.output = event.output.to_vec();
        event.forwarded = false;
        event.output.as_mut_ptr()
    }

    extern "C" fn edit(event: &mut Event, len: &mut usize) -> *mut u8 {
        forward(event);
        input(event, len)
    }

    extern "C" fn forward(event: &mut Event) {
        event.forwarded = true;
    }

    extern "C" fn get(event: &mut Event, key: *const u8, len: usize) -> *const c_char {
        event.attributes.get(&text(key, len)).map_or(ptr::null(), |value| value.as_ptr())
    }

    extern "C" fn set(
        event: &mut Event,
        key: *const u8,
        key_len: usize,
        value: *const u8,
        len: usize,
    ) {
        event.attributes.insert(text(key, key_len), CString::new(text(value, len)).unwrap());
    }

    extern "C" fn fail(event: &mut Event, message: *const u8, len: usize) {
        event.failure = text(message, len);
    }

    extern "C" fn part(
        _: &mut Event,
        name: *const u8,
        name_len: usize,
        len: &mut usize,
    ) -> *const u8 {
        *len = 3;
        if text(name, name_len) == "left" { b"raw".as_ptr() } else { ptr::null() }
    }

    fn text(start: *const u8, len: usize) -> String {
        // SAFETY: every caller passes on a string and its length from the handler.
        String::from_utf8(unsafe { slice::from_raw_parts(start, len) }.to_vec()).unwrap()
    }
}
