//! Deploys and crashes, over and over, while events keep coming.

use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use ureq::Agent;

use crate::harness::{Kind, Node, doing, eventually, probe};
use crate::{machine, under};

/// `make soak` does all of `full`, and `make test` a tenth.
fn scaled(full: usize) -> usize {
    if std::env::var_os("SOAK").is_some() { full } else { full / 10 }
}

/// It keeps its connection, as so many requests would use up the ports.
fn agent() -> Agent {
    Agent::config_builder().proxy(None).build().new_agent()
}

#[test]
fn redeploys_under_full_load_fail_no_request() {
    let _machine = machine();
    let (node, answered, stored) = (Node::start(), AtomicUsize::new(0), AtomicUsize::new(0));
    let deploy = |n: usize| {
        let keys =
            ["", "qos = 'strict'", "delivery = 'at-most-once'", "singleton = true", ""][n % 5];
        let fork = doing(Kind::Dlf, "/next") + "retry.attempts = 2\nnext.all = ['s2', 's3']";
        node.deploy(keys, &[&fork, &doing(Kind::Wasm, "/next"), &doing(Kind::Dlf, "/")]).ok();
    };
    deploy(0);
    let (url, callers) = (node.url(""), AtomicUsize::new(0));
    let call = |done: &AtomicBool| {
        let (agent, caller) = (agent(), callers.fetch_add(1, Relaxed));
        while !done.load(Relaxed) {
            let mut request = agent.post(&url);
            if caller % 2 == 0 {
                request = request.header("tactus-key", (caller % 4).to_string());
            }
            if caller < 2 {
                assert_eq!(
                    request.header("prefer", "respond-async").send("1").unwrap().status(),
                    202
                );
                stored.fetch_add(1, Relaxed);
            } else {
                assert_eq!(
                    request.send("1").unwrap().body_mut().read_to_string().unwrap(),
                    r#"{"s2":3,"s3":2}"#
                );
                answered.fetch_add(1, Relaxed);
            }
        }
    };
    under(16, call, || {
        for n in 1..=scaled(100) {
            deploy(n);
            let before = answered.load(Relaxed);
            eventually("the version serves", || answered.load(Relaxed) > before + 50);
        }
    });
    eventually("the stored runs end", || node.stored()[0] == 0);
    assert_eq!(node.stored(), [0, stored.into_inner() as u64, 0]);
    eventually("the old versions are gone", || node.arenas().len() == 1);
}

#[test]
fn crashes_lose_no_async_run() {
    let (total, crashes) = (scaled(100_000), scaled(50));
    let _machine = machine();
    let mut node = Node::with("", &[&probe(Kind::Dlf), &(probe(Kind::Dlf) + "\nisolate = true")]);
    let (listen, next, allowed) =
        (RwLock::new(node.listen.clone()), AtomicUsize::new(0), AtomicUsize::new(0));
    let url = |path: &str| format!("{}{path}", listen.read().unwrap());
    let json =
        |mut response: ureq::http::Response<ureq::Body>| response.body_mut().read_json::<Value>();

    // A caller that got no answer asks again under the same key, as a real one would.
    let offer = |agent: &Agent, n: usize| loop {
        let request = agent.post(url("/invoke/w/next")).header("prefer", "respond-async");
        match request.header("idempotency-key", n.to_string()).send(format!("a{n}")).and_then(json)
        {
            Ok(record) => break record["run"].as_str().unwrap().to_owned(),
            Err(ureq::Error::StatusCode(status)) => panic!("run {n} got {status}"),
            Err(_) => thread::sleep(Duration::from_millis(20)),
        }
    };
    let caller = || {
        let (agent, mut runs) = (agent(), Vec::<(usize, String, Option<Value>)>::new());
        while let n = next.fetch_add(1, Relaxed)
            && n < total
        {
            eventually("the crashes keep up", || n < allowed.load(Relaxed));
            runs.push((n, offer(&agent, n), None));
            // A result that has been seen must never change. Under a backlog only the first is sure to be.
            let result = |run: &str| {
                let record = agent.get(url(&format!("/runs/{run}"))).call().and_then(json).ok();
                record.filter(|record| record["status"] == "succeeded")
            };
            if let [(_, run, seen)] = &mut runs[..] {
                eventually("the first ends", || {
                    *seen = result(run);
                    seen.is_some()
                });
            } else if let [_, .., (_, run, seen), _, _, _] = &mut runs[..]
                && n % 10 == 0
            {
                *seen = result(run);
            }
        }
        runs
    };
    let runs = thread::scope(|scope| {
        let callers = [(); 64].map(|()| scope.spawn(caller));
        for crash in 1..=crashes {
            allowed.store((crash + 1) * total / (crashes + 1), Relaxed);
            eventually("the runs come", || next.load(Relaxed) >= crash * total / (crashes + 1));
            node.crash();
            listen.write().unwrap().clone_from(&node.listen);
        }
        callers.map(|caller| caller.join().unwrap())
    });

    eventually("the runs end", || node.stored()[0] == 0);
    assert_eq!(node.stored(), [0, total as u64, 0]);

    thread::scope(|scope| {
        for runs in &runs {
            scope.spawn(move || {
                let agent = agent();
                for (n, run, seen) in runs {
                    let get = |path| agent.get(url(&format!("/runs/{run}{path}"))).call().unwrap();
                    assert_eq!(
                        get("/output").body_mut().read_to_string().unwrap(),
                        format!("c{n}")
                    );
                    seen.iter().for_each(|seen| assert_eq!(&json(get("")).unwrap(), seen));
                }
            });
        }
    });
}
