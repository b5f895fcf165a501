//! A node with runs on its own disk joins a cluster.

use tactus_jetstream::Both;
use tactus_model::Status;
use tactus_mom::backend::Backend;
use tactus_testbed::Nats;

use crate::harness::*;

#[tokio::test]
async fn the_old_runs_go_on_while_nats_is_down_and_new_ones_go_to_the_cluster() {
    let (site, mut servers) = (Site::disk().await, Nats::start(1));
    let Site::Disk(disk, _) = &site else { unreachable!() };
    let old = disk.accept(intake("old")).await.unwrap().run;
    servers.kill(0);
    let node = Node::start(&servers).await;
    let both = Both { new: node.clone(), old: disk.clone() };

    let mut subscription = both.subscribe("w");
    take(&mut subscription, 1).await.into_iter().for_each(fail);
    ended(&both, old).await;
    let (failed, refusal) =
        tokio::join!(listed(&both, Some(Status::Failed), 9), both.accept(intake("")));
    assert_eq!(failed, [old]);
    refused(refusal, 503, "NATS cannot be reached");
    both.replay(old, None).await.unwrap();
    take(&mut subscription, 1).await.into_iter().for_each(echo);
    ended(&both, old).await;
    assert_eq!(both.read(old).await.unwrap().1.body, "old");

    servers.restart(0);
    let new = insist(|| both.accept(keyed("k", "new"))).await.run;
    assert_eq!(listed(&both, None, 9).await, [new, old]);
    take(&mut subscription, 1).await.into_iter().for_each(echo);
    until_counts(&both, [0, 2, 0]).await;
    assert_eq!([counts(&**node).await, counts(&**disk).await], [[0, 1, 0]; 2]);
}
