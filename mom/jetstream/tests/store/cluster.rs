//! Several nodes, and servers that fail.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tactus_model::Status;
use tactus_mom::backend::Backend;
use tactus_testbed::Nats;
use tokio::time::timeout;

use crate::harness::*;

async fn nodes<const N: usize>(servers: &Nats) -> [Node; N] {
    join_all([(); N].map(|()| Node::ready(servers))).await.try_into().ok().unwrap()
}

#[tokio::test]
async fn one_node_holds_the_runs_until_it_dies_or_leaves() {
    let servers = Nats::start(3);
    let [a, b, c] = nodes(&servers).await;
    let offer = |index: usize| [&a, &b, &c][index % 3].accept(keyed(&(index / 3).to_string(), ""));
    let records = try_join_all((0..30).map(offer)).await.unwrap();
    assert!(records.chunks(3).all(|same| same.iter().all(|record| record.run == same[0].run)));
    until_counts(&**c, [10, 0, 0]).await;

    let mut on_a = a.subscribe("w");
    let held = take(&mut on_a, 10).await;
    held[0].receipt.set_begun(true);
    let is_running = async || c.find(held[0].run).await.unwrap().status == Status::Running;
    eventually("another node sees it run", async || is_running().await.then_some(())).await;
    let mut on_b = b.subscribe("w");
    let mut next = on_b.next();
    // Longer than a census and a term together.
    assert!(timeout(Duration::from_secs(5), &mut next).await.is_err());

    drop(a);
    let mut taken = soon(next).await.unwrap();
    taken.extend(take(&mut on_b, 10 - taken.len()).await);
    assert_eq!(ids(&taken), ids(&held));
    taken.drain(..5).for_each(echo);
    drop((taken, on_b));
    b.close().await;
    assert_eq!(ids(&take(&mut c.subscribe("w"), 5).await), ids(&held[5..]));
}

#[tokio::test]
async fn no_accepted_run_is_lost_with_a_server_and_none_is_accepted_without_a_quorum() {
    let mut servers = Nats::start(3);
    let [node] = nodes(&servers).await;
    let mut accepted = HashMap::new();
    let mut offer = async |count: usize| {
        for _ in 0..count {
            let body = noise(if accepted.len() % 5 == 0 { 1_200_000 } else { 10 });
            let key = accepted.len().to_string();
            accepted.insert(insist(|| node.accept(keyed(&key, body.clone()))).await.run, body);
        }
    };
    offer(10).await;
    let first = servers.leader("tactus-runs-queue");
    servers.kill(first);
    offer(10).await;

    servers.kill((first + 1) % 3);
    for refusal in
        join_all([10, 5 << 20].map(|length| node.accept(keyed("0", noise(length))))).await
    {
        // A repeat may still be answered, as its run is safe.
        assert!(refusal.is_ok() || refusal.is_err_and(|why| why.status == 503));
    }
    refused(soon(node.accept(keyed("20", noise(5 << 20)))).await, 503, "NATS");

    // The server that comes back has missed half of the runs.
    servers.restart(first);
    offer(1).await;
    let (mut subscription, mut left) = (node.subscribe("w"), accepted.clone());
    while !left.is_empty() {
        for handout in take(&mut subscription, 1).await {
            left.remove(&handout.run);
            echo(handout);
        }
    }
    until_counts(&**node, [0, 21, 0]).await;
    for (run, body) in accepted {
        assert!(insist(|| node.read(run)).await.1.body == body);
    }
}

#[tokio::test]
async fn a_node_that_was_cut_off_is_recalled_and_cannot_add_a_claim_or_a_result() {
    let network = tactus_testbed::Network::new();
    let [hub, edge] = [(); 2].map(|()| network.host());
    let servers = Nats::start_on(&[&hub]);
    edge.enter();
    let a = Node::ready(&servers).await;
    hub.enter();
    let b = Node::ready(&servers).await;
    let runs = accept_each(&**b, [intake(noise(300_000)), at_most_once("")]).await;
    let mut on_a = a.subscribe("w");
    let (recall, mut stale) = (on_a.recall(), take(&mut on_a, 2).await);

    network.partition(&[&hub], &[&edge]);
    let mut on_b = b.subscribe("w");
    let mut taken = take(&mut on_b, 2).await;
    soon(recall).await.unwrap();
    refused(a.accept(intake("")).await, 503, "NATS");
    taken[1].receipt.claim().await.unwrap();
    taken.remove(0).receipt.finish(None, Ok(Some(event("first"))));
    ended(&**b, runs[0]).await;

    echo(stale.remove(0));
    network.heal();
    refused(soon(stale[0].receipt.claim()).await, 503, "forbids another try");
    drop((stale, on_a));
    a.close().await;
    assert_eq!(b.read(runs[0]).await.unwrap().1.body, "first");
    assert_eq!(counts(&**b).await, [1, 1, 0]);
    assert!(servers.ask("STREAM.INFO.tactus-runs-bodies", "").contains(r#""messages":0,"#));
}

#[tokio::test]
async fn streams_of_a_newer_format_are_refused_and_a_full_store_is_a_507() {
    let servers = Nats::start(1);
    let stream = |format, limits| {
        format!(
            r#"{{"name":"tactus-runs-bodies","subjects":["tactus-runs.bodies.>"],
                "description":"Tactus stored runs, format {format}"{limits}}}"#
        )
    };
    servers.ask("STREAM.CREATE.tactus-runs-bodies", &stream(2, ""));
    let node = Node::start(&servers).await;
    let is_told =
        async || node.accept(intake("")).await.unwrap_err().detail.contains("newer Tactus");
    eventually("it says why", async || is_told().await.then_some(())).await;

    servers.ask(
        "STREAM.UPDATE.tactus-runs-bodies",
        &stream(1, r#","max_bytes":2000000,"discard":"new""#),
    );
    until_counts(&**node, [0; 3]).await;
    refused(node.accept(intake(noise(3 << 20))).await, 507, "cannot store any more");
    node.accept(intake(noise(1 << 20))).await.unwrap();
    assert_eq!(counts(&**node).await, [1, 0, 0]);
}

#[tokio::test]
async fn a_node_goes_on_after_its_streams_are_lost() {
    let servers = Nats::start(1);
    let node = Node::ready(&servers).await;
    let mut subscription = node.subscribe("w");
    accept_each(&**node, [""; 20].map(intake)).await;
    take(&mut subscription, 20).await.into_iter().for_each(echo);
    until_counts(&**node, [0, 20, 0]).await;
    for stream in ["rows", "ended", "queue"] {
        servers.ask(&format!("STREAM.DELETE.tactus-runs-{stream}"), "");
    }
    let run = insist(|| node.accept(keyed("k", ""))).await.run;
    assert_eq!(ids(&take(&mut subscription, 1).await), [run]);
}
