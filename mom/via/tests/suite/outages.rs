//! With a server that goes down.

use std::collections::BTreeSet;

use bytes::Bytes;
use tactus_model::{Problem, Via};
use tactus_testbed::Nats;
use tactus_via::Consumer;
use tokio::join;

use crate::servers::{Server, kind_and_url};
use crate::site::{Site, finish, soon, take, until};

/// After an outage some may come twice.
async fn gets_all(member: &mut Box<dyn Consumer>, numbers: impl Iterator<Item = u32>) {
    let mut missing = BTreeSet::from_iter(numbers);
    while !missing.is_empty() {
        let came = finish(soon(member.next(10)).await.unwrap());
        missing.retain(|number| !came.contains(number));
    }
}

pub async fn a_crash_is_reported_and_loses_nothing(site: &Site, server: &mut impl Server) {
    let node = site.node("t.crash").await;
    let mut member = node.join("g");
    node.publish(0..30).await;
    let held = take(&mut member, 10).await;
    server.kill();

    let newcomer = tactus_via::open(&site.0, "newcomer");
    let mut waiting = newcomer.consume("t.later", "g");
    let first = waiting.next(1);
    let refusals = soon(async {
        join!(
            node.carrier.publish("t.crash", "99".into()),
            newcomer.publish("t.crash", Bytes::from(vec![b'0'; 64 << 20])),
            newcomer.prepare("t.crash"),
        )
    });
    let (kind, url) = kind_and_url(&site.0);
    for refusal in <[_; 3]>::from(refusals.await) {
        let Problem { status, detail, .. } = refusal.unwrap_err();
        let address = url.rsplit('/').next().unwrap();
        assert!(status == 503 && detail.contains(kind) && detail.contains(address), "{detail}");
    }

    drop(held);
    server.restart();
    until("it takes events", async || node.carrier.publish("t.crash", "30".into()).await.is_ok())
        .await;
    until("it makes topics", async || newcomer.publish("t.later", "7".into()).await.is_ok()).await;
    gets_all(&mut member, 0..=30).await;
    assert_eq!(finish(soon(first).await.unwrap()), [7]);
}

pub async fn a_nats_cluster_outlasts_a_server(mut nats: Nats) {
    let node = Site(Server::settings(&nats)).node("t.copies").await;
    let large = Bytes::from("0".repeat(2 << 20) + "30");
    until("it is stored", async || node.carrier.publish("t.copies", large.clone()).await.is_ok())
        .await;
    node.publish(0..30).await;
    let mut member = node.join("g");
    drop(take(&mut member, 5).await);
    nats.kill(nats.leader("t~copies"));
    gets_all(&mut member, 0..=30).await;
}

#[tokio::test]
async fn settings_that_cannot_work_are_named() {
    let credentials = Some("/no/such.creds".into());
    let nats = tactus_model::Nats { urls: vec!["127.0.0.1:1".into()], credentials, tls: None };
    let redis = Via::Redis { url: "http://user:secret@127.0.0.1:1".into() };
    for (settings, cause) in [(Via::Nats(nats), "/no/such.creds"), (redis, "URL for Redis")] {
        let carrier = tactus_via::open(&settings, "test");
        let consumed = carrier.consume("t", "g").next(1).await.map(drop);
        for answer in [consumed, carrier.prepare("t").await] {
            let detail = answer.unwrap_err().detail;
            assert!(detail.contains(cause) && !detail.contains("secret"), "{detail}");
        }
    }
}
