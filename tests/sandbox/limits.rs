//! A function that passes a limit fails its own run, with a message that names the limit.

use crate::harness::{Kind, Node, compile, descendants, eventually, probe, repository, shell};
use crate::hosts::everywhere;

#[test]
fn a_library_is_held_to_each_limit() {
    everywhere(|site| {
        compile(Kind::Dlf, &repository("tests/functions/wild.c"), &site.node.path("wild.so"), &[]);
        let node = site.up("");
        let limits = "memory = '64MiB'\nprocesses = 20\nlog_rate = '20kB/s'";
        node.deploy(
            "timeout = '5m'\nmax_body = '1MiB'\nqueue.bytes = '8MiB'",
            &[&format!("dlf = 'wild.so'\n{limits}")],
        )
        .ok();
        for (bug, words) in [
            ("/hoard", "64.0 MiB of memory; raise the stage's `memory`"),
            ("/hoard-as-orphan", "`memory`"),
            ("/whole-arena", "`memory`"),
            ("/threads", "20 processes and threads; raise the stage's `processes`"),
            ("/shout", "raise the stage's `log_rate`"),
        ] {
            assert_eq!(node.call(bug).problem(502, words)["stage"], "s1", "{bug}");
            assert_eq!(node.post("", "next").text(), "next");
        }
        eventually("the arena's pages go back", || node.arenas()[0] < 4 << 20);
    });
}

#[test]
fn so_is_a_program_with_all_that_it_starts() {
    everywhere(|site| {
        let node = site.up("");
        for (script, limit, words) in [
            (
                "for n in 1 2 3 4; do (head -c 30000000 /dev/zero; sleep 100) | tail -c 30000000 & done; wait",
                "memory = '80MB'",
                "`memory`",
            ),
            (
                "bomb() { [ $1 = 0 ] || { bomb $(($1 - 1)) & bomb $(($1 - 1)) & }; exec sleep 100; }; bomb 7",
                "processes = 30",
                "`processes`",
            ),
            ("yes >&2", "log_rate = '20kB/s'", "`log_rate`"),
            ("yes", "", "`max_body`"),
        ] {
            node.deploy("timeout = '5m'\nmax_body = '1MB'", &[&(shell(script) + limit)]).ok();
            node.call("").problem(502, words);
            assert!(
                descendants(node.pid()).iter().all(|(_, command)| command.starts_with("tactus")),
                "{script}"
            );
        }
    });
}

#[test]
fn so_is_wasm_and_an_init_hook() {
    everywhere(|site| {
        let node = site.up("");
        let grow = "(loop (memory.fill (i32.mul (memory.grow (i32.const 16)) (i32.const 65536)) (i32.const 1) (i32.const 1048576)) (br 0)) (i32.const 0)";
        let module = |init: &str| {
            format!(
                r#"(module (memory (export "memory") 1) {init} (func (export "tactus_handle") (param i32 i32) (result i32) {grow}))"#
            )
        };
        node.write("grow.wat", module(""));
        node.deploy("timeout = '5m'", &["wasm = 'grow.wat'\nmemory = '64MiB'"]).ok();
        node.call("").problem(502, "`memory`");
        node.write(
            "grow.wat",
            module(&format!(r#"(func (export "tactus_init") (result i32) {grow})"#)),
        );
        node.deploy("", &["wasm = 'grow.wat'\nmemory = '64MiB'"])
            .fails_with(&["as it started", "`memory`"]);
    });
}

#[test]
fn events_and_pages_that_processes_share_do_not_count_against_memory() {
    everywhere(|site| {
        let node = site.up("");
        node.deploy("timeout = '5m'", &[&(probe(Kind::Dlf) + "\nmemory = '24MiB'")]).ok();
        let body = vec![7; 40 << 20];
        assert!(node.post("/copy", &body).bytes() == body);
        let forks = "import os, time; kept = b'x' * 40_000_000; [os.fork() for _ in range(2)]; time.sleep(1)";
        node.deploy(
            "timeout = '5m'",
            &[&format!("spawn = ['python3', '-c', {forks:?}]\nmemory = '100MB'")],
        )
        .ok();
        node.call("").bytes();
    });
}

#[test]
fn what_a_function_leaves_in_its_scratch_folder_goes_however_deep_or_closed() {
    everywhere(|site| {
        let node = site.up("");
        let dig = "import os; os.chdir(os.environ['TMPDIR']); os.mkdir('shut', 0); os.mkdir('d'); [os.mkdir('e') or os.rename('d', 'e/d') or os.rename('e', 'd') for _ in range(20000)]";
        node.deploy("timeout = '5m'", &[&format!("spawn = ['python3', '-c', {dig:?}]")]).ok();
        node.call("").bytes();
        node.cli(&["remove", "w"]).ok();
        eventually("it is gone", || std::fs::read_dir(node.home("run")).unwrap().count() == 0);
        node.cli(&["list"]).ok();
    });
}

/// As in a container with `--ulimit rtprio`, where a worker is another user's.
#[test]
#[ignore = "it needs CAP_SYS_RESOURCE, which a machine may lack; the guest runs it"]
fn a_root_without_cap_sys_nice_still_demotes_a_worker_that_spins() {
    let mut node = Node::stopped();
    let rights =
        ["prlimit", "--rtprio=42", "setpriv", "--bounding-set=-sys_nice", "--inh-caps=-sys_nice"];
    node.up(&[&["taskset", "--cpu-list", "0"], &rights[..]].concat(), &[]);
    node.deploy("qos = 'strict'\ntimeout = '10s'", &[&probe(Kind::Dlf)]).ok();
    let stat = format!("/proc/{}/stat", node.workers()[0]);
    let priority =
        || std::fs::read_to_string(&stat).unwrap().split(' ').nth(39).unwrap().to_owned();
    assert_eq!(priority(), "40");
    std::thread::scope(|scope| {
        scope.spawn(|| node.call("/spin").problem(504, "timeout"));
        eventually("it is demoted", || priority() != "40");
    });
}
