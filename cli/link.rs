//! How the binary is linked.

use std::env;
use std::process::Command;

/// The first glibc that loads packed relocations. Unpacked, they are 2 MB that every start reads.
const PACKS: (u32, u32) = (2, 36);

fn main() {
    if env::var_os("HOST") == env::var_os("TARGET") && glibc() >= Some(PACKS) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    println!("cargo::rerun-if-changed=cli/link.rs");
}

fn glibc() -> Option<(u32, u32)> {
    let said = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let mut numbers = str::from_utf8(&said).ok()?.trim().strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
