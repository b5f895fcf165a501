//! The two classes.

use crate::harness::{
    Kind, Node, REPORT, TACTUS, eventually, host_allows_realtime, noise, probe, run, send,
    without_realtime,
};

#[test]
fn strict_workers_and_their_children_run_in_real_time_where_the_host_allows() {
    let node = Node::with("qos = 'strict'", &[REPORT, &format!("{REPORT}\nqos = 'best-effort'")]);
    let (children, the_loop, policy) = if host_allows_realtime() {
        ("0 40 1\n0 0 0\n", "0 41 1", "fifo")
    } else {
        ("0 0 0\n10 0 0\n", "0 0 0", "other")
    };
    assert_eq!(node.call("").text(), children);
    assert_eq!(node.thread_policy("strict"), the_loop);
    assert!(node.thread_policy("best-effort").ends_with(" 0 0"));
    let segments = &node.describe()["segments"];
    assert_eq!([0, 1].map(|n| &segments[n]["in_force"]["policy"]), [policy, "other"]);
}

#[test]
fn without_the_right_it_runs_and_says_how_to_get_it() {
    let mut node = Node::stopped();
    node.up(&without_realtime(), &[]);
    let deploy =
        node.deploy("qos = 'strict'", &[REPORT, &format!("{REPORT}\nqos = 'best-effort'")]);
    assert!(
        deploy.stderr.contains("denies SCHED_FIFO") && deploy.stderr.contains("LimitRTPRIO=42")
    );
    assert!(deploy.ok().contains("best-effort: SCHED_OTHER at nice 10\n  strict: SCHED_OTHER\n"));
    assert_eq!(node.call("").text(), "0 0 0\n10 0 0\n");
    assert_eq!(node.thread_policy("best-effort"), "10 0 0");
    assert!(node.cli(&["describe", "w"]).ok().contains("asked for strict, in force SCHED_OTHER,"));

    let required = "qos = 'strict'\nrequire = ['realtime']";
    node.deploy(required, &[REPORT]).fails_with(&["requires real-time", "LimitRTPRIO=42"]);
    node.deploy("require = ['realtime']", &[REPORT]).fails_with(&["does not ask for it"]);
    let doctor = run(&mut node.command(&[&without_realtime()[..], &[TACTUS, "doctor"]].concat()));
    assert_eq!(doctor.code, Some(1));
    assert!(doctor.stdout.contains("problem  class strict") && doctor.stdout.contains("rtprio 42"));
}

#[test]
fn with_the_right_the_doctor_finds_no_problem_and_a_requirement_is_met() {
    let (node, allowed) = (Node::start(), host_allows_realtime());
    let doctor = node.cli(&["doctor", "--json"]);
    let deploy = node.deploy("qos = 'strict'\nrequire = ['realtime']", &[REPORT]);
    assert_eq!([doctor.code, deploy.code], [Some((!allowed).into()); 2]);
    let findings: Vec<serde_json::Value> = serde_json::from_str(&doctor.stdout).unwrap();
    assert!(
        findings.len() > 5 && findings.iter().all(|f| (f["verdict"] == "ok") == f["fix"].is_null())
    );
}

#[test]
fn a_strict_workflow_stays_warm_with_memory_locked_and_others_scale_to_zero() {
    let node = Node::with("idle = '1ms'", &[&probe(Kind::Dlf)]);
    eventually("it scales to zero", || node.workers().is_empty());
    node.deploy("qos = 'strict'\nidle = '1ms'", &[&probe(Kind::Dlf)]).ok();
    let worker = node.workers();
    for pid in [node.pid(), worker[0]] {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let locked = status.lines().find_map(|line| line.strip_prefix("VmLck:")).unwrap();
        assert!((64..1024).contains(&locked.trim_end_matches("kB").trim().parse::<u32>().unwrap()));
    }
    assert_eq!(node.describe()["segments"][0]["workers"], 1);
    assert_eq!((node.call("/calls").text(), node.workers()), ("1".into(), worker));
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

#[test]
fn a_run_that_is_dropped_is_timed_too() {
    let node = Node::with("deadline = '10ms'", &["spawn = ['sleep', '0.05']\nnext = 'drop'"]);
    assert_eq!(node.call("").status, 204);
    let late = &node.describe()["runs"]["mean_when_late"];
    assert!(late["stages_ns"][0].as_u64().unwrap() >= 50_000_000);
}

#[test]
fn a_miss_is_counted_with_where_its_time_went() {
    let stages = ["spawn = ['true']", "spawn = ['sleep', '0.05']\nisolate = true"];
    let node = Node::with("deadline = '1h'", &stages);
    assert!(node.call("").header("server-timing").is_empty());
    send("POST", &node.url(""), &[("Tactus-Deadline", "10ms")], "").bytes();
    for wrong in ["soon", "18446744073709551615s 1000ms"] {
        send("POST", &node.url(""), &[("Tactus-Deadline", wrong)], "")
            .problem(400, "Tactus-Deadline");
    }
    let runs = &node.describe()["runs"];
    assert_eq!([&runs["late"], &runs["mean"]["runs"], &runs["mean_when_late"]["runs"]], [1, 2, 1]);
    assert!(runs["mean_when_late"]["stages_ns"][1].as_u64().unwrap() >= 50_000_000);
    assert!(runs["mean_when_late"]["transport_ns"].as_u64().unwrap() > 0);

    let shown = [node.cli(&["describe", "w"]).ok(), node.cli(&["invoke", "w", "--trace"]).stderr];
    for text in shown {
        assert!(
            ["\n(queue) ", "\n(transport) ", "\ns1 ", "\ns2 "].iter().all(|row| text.contains(row)),
            "{text}"
        );
    }
}
