//! A handler on the Rust SDK, with state and both hooks, for the tests to build as both kinds.

use std::io::Write;

use tactus_sdk::{Event, Result};

tactus_sdk::handler!(handle, init = init, stop = stop);

fn init() -> Result<u32> {
    Ok(100)
}

fn handle(count: &mut u32, event: &mut Event) -> Result {
    *count += 1;
    event.set("response.header.x-count", &count.to_string());
    match event.get("path").map(|path| path.to_string()).as_deref() {
        Some("/upper") => event.edit().make_ascii_uppercase(),
        Some("/twice") => {
            let (input, mut output) = event.split();
            output.write_all(input)?;
            output.write_all(input)?;
        }
        Some("/error") => return Err("an error".into()),
        Some("/panic") => panic!("a panic"),
        _ => event.forward(),
    }
    Ok(())
}

fn stop(count: u32) {
    panic!("stopped at {count}");
}
