//! Compiles the filter that runs in the kernel.

#[path = "../native.rs"]
mod native;

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/filter.c");
    native::link("libxdp", &["xdp"]);
    let [out, architecture] =
        ["OUT_DIR", "CARGO_CFG_TARGET_ARCH"].map(|key| env::var(key).expect("Cargo sets it"));
    let mut clang = Command::new("clang");
    clang
        .args(["--target=bpf", "-O2", "-g", "-Wall", "-c", "src/filter.c", "-o"])
        .arg(format!("{out}/filter.o"));
    clang.args(native::link("libbpf", &["bpf"]));
    // For this target clang does not look where the system has the kernel's headers.
    clang.args([
        "-idirafter",
        "/usr/include",
        "-idirafter",
        &format!("/usr/include/{architecture}-linux-gnu"),
    ]);
    assert!(clang.status().expect("clang is installed").success(), "the filter does not compile");
}
