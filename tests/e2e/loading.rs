//! What a deploy uploads, and the faults that it catches in a function's files.

use std::env::consts::ARCH;
use std::fs;

use crate::harness::{Kind, Node, compile, probe};

fn library(node: &Node, name: &str, source: &str, flags: &[&str]) {
    fs::create_dir_all(node.path(name).parent().unwrap()).unwrap();
    compile(Kind::Dlf, &node.write("source.c", source), &node.path(name), flags);
}

#[test]
fn a_bad_library_fails_the_deploy() {
    let node = Node::start();
    let refused = |words: &[&str]| {
        node.deploy("", &["spawn = ['cat']", "dlf = 'a.so'"])
            .fails_with(&[&["stage `s2`"], words].concat());
    };
    library(&node, "a.so", "int other(void) { return 0; }", &[]);
    refused(&["a.so does not export `tactus_handle`"]);
    library(&node, "a.so", "int absent(void); int tactus_handle(void) { return absent(); }", &[]);
    refused(&["undefined symbol: absent"]);
    let crashes =
        "int tactus_handle(void) { return 0; } int tactus_init(void) { __builtin_trap(); }";
    library(&node, "a.so", crashes, &[]);
    refused(&["died of signal"]);

    let mut bytes = fs::read(node.path("a.so")).unwrap();
    // `e_machine`, to that of IBM Z.
    bytes[18..20].copy_from_slice(&22u16.to_le_bytes());
    node.write("a.so", bytes);
    refused(&["built for s390x", ARCH]);
    node.write("a.so", "\0asm\x01\0\0\0 and so on, in WASM");
    refused(&["not a Linux (ELF) binary"]);
    assert_eq!(node.cli(&["list", "--json"]).ok(), "[]\n");
}

#[test]
fn a_bad_module_fails_the_deploy() {
    let node = Node::start();
    for (module, why) in [
        ("\x7fELF", "not a WASM module"),
        ("(module (func (i32.add)))", "not a WASM module"),
        ("(module)", "neither `tactus_handle`"),
        (r#"(module (func (export "tactus_handle")))"#, "wrong signature"),
        (r#"(module (import "env" "now" (func)) (func (export "_start")))"#, "imports `env.now`"),
    ] {
        node.write("a.wat", module);
        node.deploy("", &["wasm = 'a.wat'"]).fails_with(&["stage `s1`", why]);
    }
}

#[test]
fn a_module_may_import_any_wasi_call_but_not_reach_outside_its_memory() {
    let node = Node::start();
    let module = r#"(module
        (import "wasi_snapshot_preview1" "sock_shutdown" (func $shut (param i32 i32) (result i32)))
        (import "tactus" "write" (func $write (param i32 i32)))
        (memory (export "memory") 1)
        (func (export "tactus_handle") (param $len i32) (param i32) (result i32)
          (i32.store8 (i32.const 65535) (call $shut (i32.const 0) (i32.const 0)))
          (call $write (i32.const 65535) (local.get $len))
          (i32.const 0)))"#;
    node.write("a.wat", module);
    node.deploy("", &["wasm = 'a.wat'"]).ok();
    assert_eq!(node.post("", "1").bytes(), [52]);
    node.post("", "12").problem(502, "outside its memory");
}

#[test]
fn each_instance_has_only_zeros_and_only_its_own_pages() {
    let node = Node::start();
    let command = |pages: u32, more: u32, last: &str| {
        let module = format!(
            r#"(module (memory (export "memory") {pages} {most})
              (func (export "_start") (local $at i32) (local $end i32)
                (if (i32.ne (memory.grow (i32.const {more})) (i32.const {pages})) (then unreachable))
                (if (i32.ne (memory.grow (i32.const 1)) (i32.const -1)) (then unreachable))
                (local.set $end (i32.mul (memory.size) (i32.const 65536)))
                (loop
                  (if (i32.load (local.get $at)) (then unreachable))
                  (br_if 0 (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 4))) (local.get $end))))
                (memory.fill (i32.const 0) (i32.const 1) (local.get $end))
                {last}))"#,
            most = pages + more
        );
        Kind::Wasi.key(node.write(&format!("{pages}-{more}.wat"), module))
    };
    // Their sizes rise and fall, and one is too large to be used again.
    let sizes = [(1, 3), (2, 0), (17, 1), (1, 30), (3, 40), (1, 0)];
    let stages = sizes.map(|(pages, more)| command(pages, more, ""));
    node.deploy("", &stages.each_ref().map(String::as_str)).ok();
    (0..3).for_each(|_| _ = node.call("").bytes());

    let trespass = command(1, 1, "(i32.store8 (local.get $end) (i32.const 1))");
    node.deploy("", &[&stages[0], &trespass]).ok();
    node.call("").problem(502, "out of bounds");
}

#[test]
fn a_program_that_cannot_run_fails_the_deploy() {
    let node = Node::start();
    node.write("plain", "echo");
    node.write("windows", "#!/bin/sh\r\necho\r\n");
    node.write("exotic", "#!/usr/bin/env no-such-language\n");
    for (program, why) in [
        ("no-such-program", "nor on the node's PATH"),
        ("/no/such/program", "no such file"),
        ("./plain", "chmod +x"),
        ("./windows", "CRLF"),
        ("exotic", "interpreter `no-such-language`"),
    ] {
        node.deploy("", &[&Kind::Spawn.key(program)]).fails_with(&["stage `s1`", program, why]);
    }
}

#[test]
fn a_bundled_library_resolves_through_origin() {
    let node = Node::start();
    // glibc has a `step` too.
    library(&node, "../out/lib/libstep.so", "int step(void) { return 5; }", &[]);
    let source = r#"#include "tactus.h"
        int step(void);
        int tactus_handle(tactus_event *e) { *tactus_edit(e, NULL) += step(); return 0; }"#;
    let search = format!("-L{}", node.path("../out/lib").display());
    library(&node, "../out/a.so", source, &[&search, "-lstep", "-Wl,-rpath,$ORIGIN/lib"]);
    node.deploy("", &["dlf = '../out/a.so'"]).fails_with(&["libstep.so"]);
    node.deploy("", &["dlf = '../out/a.so'\nfiles = ['../out/lib']", "dlf = '../out/a.so'"]).ok();
    fs::remove_dir_all(node.path("../out")).unwrap();
    assert_eq!(node.post("", "a").text(), "k");
}

#[test]
fn a_node_picks_the_library_for_its_architecture() {
    let node = Node::start();
    node.write("other.so", "for another machine");
    node.deploy("", &["dlf = { s390x = 'other.so' }"]).fails_with(&["no entry for", ARCH]);
    let ours = probe(Kind::Dlf).replace("dlf", ARCH);
    node.deploy("", &[&format!("dlf = {{ s390x = 'other.so', {ours} }}")]).ok();
    assert_eq!(node.post("/next", "a").text(), "b");
}

#[test]
fn only_what_a_stage_names_is_uploaded_and_it_is_read_only() {
    let node = Node::start();
    node.write("list.sh", "cat \"$1\"; stat -c '%A %n' . *");
    node.write("../common.txt", "from above\n");
    node.write("private.key", "");
    node.deploy("", &["spawn = ['sh', 'list.sh', '../common.txt']"]).ok();
    assert_eq!(node.call("").text(), "from above\ndr-xr-xr-x .\n-r--r--r-- list.sh\n");
}

#[test]
fn a_failed_build_deploys_nothing() {
    let node = Node::start();
    let stage = "spawn = ['cat']\nbuild = 'echo the cause; exit 9'";
    node.deploy("", &[stage]).fails_with(&["the cause", "build of stage `s1` failed"]);
    node.call("").problem(404, "no workflow");
}
