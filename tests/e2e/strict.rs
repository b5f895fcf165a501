//! The two classes.

use std::fs;
use std::process::Command;

use crate::harness::{Kind, Node, noise, probe, run, send};

/// Appends the real-time priority and the policy of a grandchild of the worker.
const REPORT: &str = "spawn = ['sh', '-c', 'cat; cut -d \" \" -f 40,41 /proc/self/stat; true']";

fn host_allows_realtime() -> bool {
    let allowed = run(Command::new("chrt").args(["-f", "42", "true"])).code == Some(0);
    assert!(allowed || std::env::var_os("CI").is_none(), "CI must be allowed SCHED_FIFO");
    allowed
}

fn thread_policy(node: &Node, name: &str) -> String {
    let threads = fs::read_dir(format!("/proc/{}/task", node.pid())).unwrap().flatten();
    let mut stats = threads.filter_map(|task| fs::read_to_string(task.path().join("stat")).ok());
    let stat = stats.find(|stat| stat.contains(&format!("({name})"))).unwrap();
    stat.split(' ').collect::<Vec<_>>()[39..41].join(" ")
}

#[test]
fn strict_workers_and_their_children_run_in_real_time_where_the_host_allows() {
    let node = Node::with("qos = 'strict'", &[REPORT, &format!("{REPORT}\nqos = 'best-effort'")]);
    let (children, the_loop, policy) = if host_allows_realtime() {
        ("40 1\n0 0\n", "41 1", "fifo")
    } else {
        ("0 0\n0 0\n", "0 0", "other")
    };
    assert_eq!(node.call("").text(), children);
    assert_eq!(thread_policy(&node, "strict"), the_loop);
    assert_eq!(thread_policy(&node, "best-effort"), "0 0");
    let segments = &node.describe()["segments"];
    assert_eq!([0, 1].map(|n| &segments[n]["in_force"]["policy"]), [policy, "other"]);
}

#[test]
fn without_the_right_it_runs_and_says_how_to_get_it() {
    let mut node = Node::stopped();
    let mut wrapper = vec!["prlimit", "--rtprio=0"];
    if rustix::process::geteuid().is_root() {
        wrapper.extend(["setpriv", "--bounding-set=-sys_nice", "--inh-caps=-sys_nice"]);
    }
    node.up(&wrapper, &[]);
    let deploy = node.deploy("qos = 'strict'", &[REPORT]);
    assert!(deploy.stderr.contains("ordinary scheduling") && deploy.stderr.contains("LimitRTPRIO"));
    deploy.ok();
    assert_eq!(node.call("").text(), "0 0\n");
    assert!(node.cli(&["describe", "w"]).ok().contains("asked for strict, in force SCHED_OTHER"));
}

#[test]
fn the_strict_port_serves_strict_workflows_alone() {
    let node = Node::with("", &[&probe(Kind::Dlf)]);
    let strict_url = format!("{}/invoke/w", node.strict_listen);
    send("POST", &strict_url, &[], "").problem(404, "not of the class");

    node.deploy("qos = 'strict'", &[&probe(Kind::Dlf)]).ok();
    assert_eq!(node.describe()["url"], strict_url);
    for url in [&strict_url, &node.url("")] {
        assert!(send("POST", url, &[], &noise(3 << 20)[..]).bytes() == noise(3 << 20));
    }
}

/// One spinner, so that a core is left for all else.
#[test]
fn a_strict_function_that_spins_is_stopped() {
    let node = Node::with(
        "qos = 'strict'\ntimeout = '1h'",
        &[&(probe(Kind::Spawn) + "\ntimeout = '500ms'")],
    );
    node.call("/spin").problem(504, "500ms");
    assert_eq!(node.post("/next", "a").text(), "b");
}

#[test]
fn missed_deadlines_are_counted() {
    let node = Node::with("deadline = '1ms'", &["spawn = ['sleep', '0.01']"]);
    node.call("").bytes();
    assert_eq!(node.describe()["runs"]["late"], 1);
    node.deploy("deadline = '1h'", &["spawn = ['true']"]).ok();
    node.call("").bytes();
    assert_eq!(
        node.describe()["runs"],
        serde_json::json!({"succeeded": 1, "failed": 0, "late": 0})
    );
}
