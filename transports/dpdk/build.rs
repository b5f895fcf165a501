//! Compiles the shim.

#[path = "../native.rs"]
mod native;

fn main() {
    println!("cargo::rerun-if-changed=src/shim.c");
    let flags = native::link("libdpdk", &["rte_ethdev", "rte_mbuf", "rte_mempool", "rte_eal"]);
    cc::Build::new().file("src/shim.c").flags(flags).opt_level(2).compile("shim");
}
