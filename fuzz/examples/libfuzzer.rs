//! Runs the target that `$FUZZ_TARGET` names: under libFuzzer if `run.sh` built it, and otherwise
//! once on standard input. A second binary in the repository would confuse `cargo install`.

#![allow(unexpected_cfgs, reason = "only `rustc.sh` sets `fuzzing`")]
#![cfg_attr(fuzzing, no_main)]

use std::sync::LazyLock;

use tactus_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("set FUZZ_TARGET to a target").1
});

/// A panic cannot unwind out of this, so it aborts, which libFuzzer takes for a crash.
#[cfg(fuzzing)]
#[expect(unsafe_code, reason = "libFuzzer's entry point")]
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, len: usize) -> i32 {
    // SAFETY: libFuzzer lends `len` bytes, at an address that is never null.
    TARGET(unsafe { std::slice::from_raw_parts(data, len) });
    0
}

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    let mut data = Vec::new();
    std::io::copy(&mut std::io::stdin(), &mut data).map(|_| TARGET(&data))
}
