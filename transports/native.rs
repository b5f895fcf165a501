//! What the plugins' build scripts share: finding a C library, wherever it is installed.

use std::process::Command;

/// Links these libraries of a pkg-config package, and returns the flags for compiling against it.
pub fn link(package: &str, libraries: &[&str]) -> Vec<String> {
    let ask = |question: &str| {
        let answer = Command::new("pkg-config")
            .args([question, package])
            .output()
            .expect("pkg-config is installed");
        assert!(answer.status.success(), "{}", String::from_utf8_lossy(&answer.stderr));
        String::from_utf8_lossy(&answer.stdout).trim().to_owned()
    };
    let folder = ask("--variable=libdir");
    println!("cargo::rerun-if-env-changed=PKG_CONFIG_PATH");
    println!("cargo::rustc-link-search={folder}");
    libraries.iter().for_each(|library| println!("cargo::rustc-link-lib={library}"));
    if !folder.starts_with("/usr/lib") {
        // The older kind of path holds for what those libraries load in turn, such as their drivers.
        println!("cargo::rustc-link-arg=-Wl,--disable-new-dtags,-rpath,{folder}");
    }
    ask("--cflags").split_whitespace().map(String::from).collect()
}
