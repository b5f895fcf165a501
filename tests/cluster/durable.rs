//! An async run that got a 202 outlives nodes, NATS servers and partitions.

use std::collections::HashSet;

use tactus_testbed::wait_for;

use crate::harness::{Cluster, Node, Reply, eventually, noise, send, shell};

/// Three nodes and three NATS servers, each on a host of its own, and the runs that they accepted.
struct Trial {
    cluster: Cluster,
    accepted: Vec<(String, Vec<u8>)>,
}

impl Trial {
    /// Its workflow gives back its input, once the gate is open.
    fn start() -> Self {
        let cluster = Cluster::apart(3, &[""; 3]);
        let stage = shell(r#"until [ -e "$TACTUS_STATE/open" ]; do sleep .1; done; cat"#);
        cluster.on(0, |node| node.deploy("concurrency = 1\ntimeout = '5m'", &[&stage]).ok());
        Self { cluster, accepted: Vec::new() }
    }

    /// Has a node accept four runs, of which one is larger than a NATS message.
    fn offer(&mut self, index: usize) {
        for length in [10, 3 << 20, 0, 20_000] {
            let key = self.accepted.len().to_string();
            let body = [key.as_bytes(), &noise(length)].concat();
            let offer = |node: &Node| node.offer("", &[("idempotency-key", &key)], &body);
            let run = self.cluster.on(index, |node| past(&[503], || offer(node))).run();
            self.accepted.push((run, body));
        }
    }

    fn until_one_runs(&self, index: usize) {
        let path = format!("/runs/{}", self.accepted[0].0);
        let runs = |node: &Node| past(&[503], || get(node, &path)).text().contains("running");
        self.cluster.on(index, |node| eventually("the first run begins", || runs(node)));
    }

    fn open_gate(&self) {
        self.cluster.nodes.iter().for_each(|node| node.put_state("open"));
    }

    /// Every run has succeeded with its own bytes, as this node sees it.
    fn check(&self, index: usize) {
        self.cluster.on(index, |node| {
            for (run, body) in &self.accepted {
                let output = past(&[409, 503], || get(node, &format!("/runs/{run}/output")));
                assert!(output.bytes() == *body, "run {run} has another's output");
            }
            eventually("each is counted once", || {
                let counts = format!("{} succeeded, 0 failed\n", self.accepted.len());
                node.cli(&["runs", "list"]).stdout.ends_with(&counts)
            });
        });
    }
}

fn get(node: &Node, path: &str) -> Reply {
    send("GET", &format!("{}{path}", node.listen), &[], ())
}

/// The first reply with none of these statuses.
fn past(statuses: &[u16], ask: impl Fn() -> Reply) -> Reply {
    let mut seen = HashSet::new();
    wait_for("a final answer", || {
        let reply = ask();
        if !statuses.contains(&reply.status) {
            return Some(reply);
        }
        if seen.insert(reply.body.clone()) {
            eprint!("{}", String::from_utf8_lossy(&reply.body));
        }
        None
    })
}

#[test]
fn no_run_is_lost_with_the_node_that_accepted_it_or_with_a_nats_server() {
    let mut trial = Trial::start();
    trial.offer(0);
    trial.until_one_runs(1);
    trial.cluster.kill(0);
    trial.offer(1);
    let leader = trial.cluster.nats.leader("tactus-runs-bodies");
    trial.cluster.nats.kill(leader);
    trial.offer(2);
    trial.open_gate();
    trial.check(1);
}

#[test]
fn no_run_is_lost_in_a_partition_and_the_smaller_side_accepts_none() {
    let mut trial = Trial::start();
    trial.offer(0);
    trial.until_one_runs(1);

    // The node that holds the runs, with the server that leads their queue.
    let Cluster { hosts, nats_hosts, nats, .. } = &trial.cluster;
    let mut larger: Vec<_> = nats_hosts.iter().chain(&hosts[1..]).collect();
    let smaller = [larger.remove(nats.leader("tactus-runs-queue")), &hosts[0]];
    trial.cluster.network().partition(&smaller, &larger);
    // With the key of the next run, as one that is refused may still be stored later.
    let key = trial.accepted.len().to_string();
    let body = [key.as_bytes(), &noise(10)].concat();
    let refusal = trial.cluster.on(0, |node| node.offer("", &[("idempotency-key", &key)], &body));
    refusal.problem(503, "NATS");
    trial.offer(1);
    trial.open_gate();
    trial.check(2);

    trial.cluster.network().heal();
    trial.offer(0);
    trial.check(0);
}
