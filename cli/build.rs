//! Builds the shared library of `tactus demo`, which the binary carries inside it.

use std::path::PathBuf;

fn main() {
    let library =
        PathBuf::from(std::env::var_os("OUT_DIR").expect("Cargo sets it")).join("greet.so");
    let mut compile = cc::Build::new().std("c23").debug(false).get_compiler().to_command();
    compile.args(["-shared", "-I../functions/include", "demo/greet.c", "-o"]).arg(library);
    assert!(compile.status().expect("a C compiler is needed").success(), "{compile:?} failed");
    println!("cargo::rerun-if-changed=demo/greet.c");
    println!("cargo::rerun-if-changed=../functions/include/tactus.h");
}
