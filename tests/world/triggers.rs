//! The triggers and sinks that need no broker, and CloudEvents.

use std::net::UdpSocket;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::Signal;
use tactus_testbed::free_ports;

use crate::harness::{Kind, Node, eventually, probe, send};
use crate::support::{Server, dead_letters, python_node, record, script, seen};

/// When each tick was due, and how many were missed before it.
fn ticks(lines: &[String]) -> Vec<[u64; 2]> {
    lines
        .iter()
        .map(|line| {
            Vec::from_iter(line.split_whitespace().map(|word| word.parse().unwrap()))
                .try_into()
                .unwrap()
        })
        .collect()
}

#[test]
fn an_interval_keeps_its_phase_through_a_deploy_and_counts_what_it_misses() {
    const PERIOD: u64 = 20_000_000;
    let node = python_node(&[]);
    let trigger = "[[trigger]]\nkind = 'interval'\nevery = '20ms'";
    record(&node, "qos = 'strict'", "tick.due tick.missed", trigger);
    seen(&node, 5);
    // Each of its runs outlasts two ticks, and would fail if another were at work.
    let slow = r#"cd "$TACTUS_STATE"; mkdir lock || exit; echo $TACTUS_TICK_DUE $TACTUS_TICK_MISSED >>seen; sleep 0.05; rmdir lock"#;
    node.deploy("qos = 'strict'", &[&(crate::harness::shell(slow) + trigger)]).ok();
    let before = seen(&node, 5).len();
    let all = ticks(&seen(&node, before + 6));
    for [[earlier, _], [due, missed]] in all.array_windows() {
        assert_eq!((due - earlier + PERIOD / 2) / PERIOD, missed + 1, "{all:?}");
    }
    assert!(all.last().unwrap()[1] >= 2);
    let runs = &node.describe()["runs"];
    assert!(runs["failed"] == 0 && runs["missed_ticks"].as_u64() >= Some(2), "{runs}");
    node.cli(&["remove", "w"]).ok();
    eventually("it stops", || node.workers().is_empty());
}

#[test]
fn a_tick_that_is_sent_ahead_never_starts_early() {
    let node = python_node(&[]);
    node.write("app.py", "import os, time\ndef tick(event):\n    late = time.time_ns() - int(event.get('tick.due'))\n    with open(os.environ['TACTUS_STATE'] + '/seen', 'a') as seen: print(late, file=seen)");
    let stage = "python = 'app:tick'\n[[trigger]]\nkind = 'interval'\nevery = '2ms'";
    node.deploy("qos = 'strict'", &[stage]).ok();
    let all = seen(&node, 300);
    assert!(all.iter().all(|late| !late.starts_with('-')), "{all:?}");
}

#[test]
fn cron_fires_on_its_seconds() {
    let node = python_node(&[]);
    record(
        &node,
        "",
        "tick.due tick.missed",
        "[[trigger]]\nkind = 'cron'\nschedule = '*/2 * * * * *'",
    );
    let all = ticks(&seen(&node, 2));
    assert_eq!(
        [all[0][0] % 2_000_000_000, all[1][0] - all[0][0]],
        [0, 2_000_000_000 * (all[1][1] + 1)]
    );
}

#[test]
fn a_datagram_is_an_event_once_its_port_is_free() {
    let (node, port) = (python_node(&[]), free_ports(1)[0]);
    let taken = UdpSocket::bind(port).unwrap();
    record(&node, "", "sender", &format!("[[trigger]]\nkind = 'udp'\nlisten = '{port}'"));
    node.until_logged("Address already in use");
    drop(taken);
    node.until_logged("listening");
    let sensor = UdpSocket::bind("127.0.0.1:0").unwrap();
    sensor.send_to(b"21.5", port).unwrap();
    assert_eq!(seen(&node, 1), [format!("21.5 {}", sensor.local_addr().unwrap())]);
}

#[test]
fn a_webhook_is_tried_again_and_then_has_a_dead_letter_that_can_be_replayed() {
    let (mut node, hook) = (Node::start(), Server::start(|_| Vec::new()));
    node.cli(&["secret", "set", "TOKEN", "sesame"]).ok();
    let deploy = |attempts| {
        let sink = format!(
            "[[sink]]\nkind = 'webhook'\nurl = '{}/hook?a=b'\nsecret = 'TOKEN'\nfrom = 's2'\nretry = {{ attempts = {attempts}, max_backoff = '50ms' }}",
            hook.url
        );
        let first = probe(Kind::Dlf)
            + "\nnext = [{ when = 'has(attributes.query)', to = 'end' }, { to = 's2' }]";
        node.deploy("", &[&first, &format!("spawn = ['tr', 'a-z', 'A-Z']\n{sink}")]).ok();
    };
    deploy(1000);
    hook.status.store(503, Relaxed);
    node.post("/next?elsewhere", "not for it").bytes();
    let reply = node.post("/next", "abc");
    node.until_logged("it answered 503");
    hook.status.store(200, Relaxed);
    eventually("it is delivered", || hook.taken().len() == 1);
    let request = &hook.taken()[0];
    assert_eq!((&*request.path, &*request.body), ("/hook?a=b", &b"BBC"[..]));
    assert_eq!(
        [request.header("authorization"), request.header("ce-id")],
        ["Bearer sesame", reply.header("tactus-run")[0]]
    );

    deploy(2);
    hook.status.store(500, Relaxed);
    let run = node.store("/next", "def");
    let letter = dead_letters(&node, 1).remove(0);
    assert!(
        letter["error"]["detail"]
            .as_str()
            .unwrap()
            .contains(&format!("500 Internal Server Error; this is the output of run {run}"))
    );
    hook.status.store(200, Relaxed);
    node.cli(&["runs", "replay", letter["run"].as_str().unwrap()]).ok();
    eventually("the letter goes", || node.stored() == [0, 2, 0]);
    assert_eq!(node.describe()["runs"]["succeeded"], 1, "a replay runs no stage");

    (0..20).for_each(|n| drop(node.post("/next", format!("a{n}")).bytes()));
    assert!(node.stop(Signal::TERM).success());
    let bodies =
        hook.taken().into_iter().skip(1).map(|request| String::from_utf8(request.body).unwrap());
    assert_eq!(
        Vec::from_iter(bodies),
        Vec::from_iter(["EEF".into()].into_iter().chain((0..20).map(|n| format!("B{n}"))))
    );
}

#[test]
fn a_cloudevent_means_the_same_in_both_modes() {
    let node = python_node(&[]);
    record(&node, "", "ce.id ce.type ce.subject content-type", "");
    let sender = r#"
import sys, urllib.request
from cloudevents.core.bindings.http import to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent
for kind, data in [("application/json", {"n": 1}), ("text/plain", "é"), ("application/octet-stream", b"raw")]:
    event = CloudEvent({"id": "7", "source": "/a", "type": "t", "specversion": "1.0", "subject": "pompe à eau", "datacontenttype": kind}, data)
    for message in to_binary_event(event), to_structured_event(event):
        urllib.request.urlopen(urllib.request.Request(sys.argv[1], message.body, message.headers))
"#;
    script(&node, sender, &[&node.url("")]).ok();
    let expected = [
        (r#"{"n": 1}"#, "application/json"),
        ("é", "text/plain"),
        ("raw", "application/octet-stream"),
    ];
    assert_eq!(
        seen(&node, 6),
        expected
            .map(|(data, kind)| [(); 2].map(|()| format!("{data} 7 t pompe à eau {kind}")))
            .concat()
    );
    send("POST", &node.url(""), &[("ce-specversion", "1.0"), ("ce-id", "1")], "")
        .problem(400, "it has no `source`");
    send("POST", &node.url(""), &[("content-type", "application/cloudevents+json")], "[]")
        .problem(400, "no CloudEvent");
}

#[test]
fn each_mistake_in_a_table_is_named() {
    let node = Node::stopped();
    let mqtt = "kind = 'mqtt'\nurl = 'broker'\ntopic = 'a'";
    for (table, words) in [
        ("[trigger]\nkind = 'udp'", "double brackets"),
        ("[[trigger]]\nkind = 'mqt'", "did you mean `mqtt`"),
        ("[[trigger]]\nkind = 'mqtt'\nurl = 'broker'", "needs `topic`"),
        ("[[trigger]]\nkind = 'mqtt'\nurl = 'http://broker'\ntopic = 'a'", "no URL for `mqtt`"),
        ("[[trigger]]\nkind = 'mqtt'\nurl = 'broker:port'\ntopic = 'a'", "no URL for `mqtt`"),
        (
            "[[trigger]]\nkind = 'mqtt'\nurl = 'mqtt://a:b@broker'\ntopic = 'a'",
            "a login does not belong",
        ),
        ("[[trigger]]\nkind = 'mqtt'\nurl = 'broker'\ntopic = 'a/#/b'", "one whole level"),
        (&format!("[[trigger]]\n{mqtt}\nevery = '1s'"), "has no `every`"),
        (&format!("[[trigger]]\n{mqtt}\nkey = 'output.id'"), "it can read `body` and `attributes`"),
        (&format!("[[trigger]]\n{mqtt}\ntls.ca = 'ca.pem'"), "there is no file `ca.pem`"),
        ("[[trigger]]\nkind = 'kafka'\nurl = 'a:1, b:2'\ntopic = 'a'\ntls = true", "has no `tls`"),
        ("[[trigger]]\nkind = 'interval'\nevery = '10us'", "1ms or more"),
        ("[[trigger]]\nkind = 'interval'\nevery = '1s'\nbatch.max = 2", "has no `batch`"),
        ("[[trigger]]\nkind = 'cron'\nschedule = '0 0 31 2 *'", "names no time"),
        ("[[trigger]]\nkind = 'udp'\nlisten = '5000'", "not an address"),
        (&format!("[[trigger]]\n{mqtt}\n[[trigger]]\n{mqtt}"), "listens to the same"),
        ("[[sink]]\nkind = 'mqtt'\nurl = 'broker'\ntopic = 'a/+'", "wildcard"),
        (&format!("[[sink]]\n{mqtt}\nfrom = 's1'"), "no run ends at `s1`"),
    ] {
        node.write_workflow("", &["spawn = ['cat']", &format!("spawn = ['cat']\n{table}")]);
        node.cli(&["check", "."]).fails_with(&[words]);
    }
}
