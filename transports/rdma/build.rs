//! Compiles the shim.

#[path = "../native.rs"]
mod native;

fn main() {
    println!("cargo::rerun-if-changed=src/shim.c");
    let flags = [native::link("librdmacm", &["rdmacm"]), native::link("libibverbs", &["ibverbs"])];
    cc::Build::new().file("src/shim.c").flags(flags.concat()).opt_level(2).compile("shim");
}
