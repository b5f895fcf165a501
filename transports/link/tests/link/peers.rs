//! Up and down.

use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use bytes::Bytes;
use tactus_link::Channel;

use crate::harness::Change::{Down, Up};
use crate::harness::{End, during, noise, pair, until};

fn heads(end: &End) -> Vec<Bytes> {
    end.frames().iter().map(|frame| frame.0.clone()).collect()
}

#[tokio::test]
async fn dials_that_cross_at_any_moment_lose_nothing() {
    let mut pairs = Vec::new();
    for round in 0..60 {
        let (a, b) = (End::new(), End::new());
        [&a, &b].iter().for_each(|end| end.wire.disorder.set(if round < 30 { 0.0 } else { 0.15 }));
        a.send(&b, b"from a", &noise(20_000));
        let mut head_start = 0..round % 6;
        until(&[&a, &b], || head_start.next().is_none()).await;
        b.send(&a, b"from b", &noise(10));
        until(&[&a, &b], || !a.frames().is_empty() && !b.frames().is_empty()).await;
        pairs.push((a, b));
    }
    // Until the connections that were not chosen have gone, one way or another.
    during(&pairs.iter().flat_map(|(a, b)| [a, b]).collect::<Vec<_>>(), Duration::from_secs(2))
        .await;
    for (a, b) in &pairs {
        assert_eq!((a.changes(b.address), b.changes(a.address)), (vec![Up], vec![Up]));
        assert_eq!((heads(a), heads(b)), (vec!["from b".into()], vec!["from a".into()]));
    }
}

#[tokio::test]
async fn a_peer_that_restarts_and_dials_is_down_and_then_up() {
    // Either end may be the one to choose.
    for _ in 0..12 {
        let (a, b) = pair().await;
        let b = b.restart();
        b.send(&a, b"again", &Bytes::new());
        until(&[&a, &b], || !a.frames().is_empty()).await;
        assert_eq!((a.changes(b.address), b.changes(a.address)), (vec![Up, Down, Up], vec![Up]));
    }
}

#[tokio::test]
async fn a_frame_for_a_peer_that_has_restarted_ends_in_down() {
    let (a, b) = pair().await;
    let b = b.restart();
    a.send(&b, b"lost", &noise(64));
    until(&[&a, &b], || a.changes(b.address) == [Up, Down]).await;
    assert!(b.wire.sent.get() > 0, "the new process said nothing");
    a.send(&b, b"next", &noise(64));
    until(&[&a, &b], || !b.frames().is_empty()).await;
    assert_eq!((a.changes(b.address), b.changes(a.address)), (vec![Up, Down, Up], vec![Up]));
    assert_eq!(heads(&b), ["next"]);
}

#[tokio::test]
async fn a_cut_in_one_direction_is_down_at_both_ends_and_can_heal() {
    let (a, b) = pair().await;
    a.wire.loss.set(1.0);
    let body = noise(1 << 20);
    a.send(&b, b"lost", &body);
    until(&[&a, &b], || a.changes(b.address) == [Up, Down] && b.changes(a.address) == [Up, Down])
        .await;
    assert!(body.is_unique());
    a.wire.loss.set(0.0);
    a.send(&b, b"next", &Bytes::new());
    until(&[&a, &b], || !b.frames().is_empty()).await;
    assert_eq!(heads(&b), ["next"]);
}

#[tokio::test]
async fn a_killed_peer_is_down_and_the_others_stay_up() {
    let ((a, b), c) = (pair().await, End::new());
    a.link.connect(c.address);
    until(&[&a, &c], || a.changes(b.address) == [Up, Down]).await;
    assert_eq!(a.changes(c.address), [Up]);
}

#[tokio::test]
async fn neither_idleness_with_loss_nor_a_stall_of_our_own_is_down() {
    let (a, b) = pair().await;
    [&a, &b].iter().for_each(|end| end.wire.loss.set(0.05));
    std::thread::sleep(Duration::from_secs(2));
    during(&[&a, &b], Duration::from_secs(2)).await;
    assert_eq!((a.changes(b.address), b.changes(a.address)), (vec![Up], vec![Up]));
}

#[tokio::test]
async fn a_dial_that_cannot_succeed_ends_in_one_down() {
    let (a, deaf) = (End::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let hopeless = [deaf.local_addr().unwrap(), "127.0.0.1:0".parse().unwrap(), a.address];
    for peer in hopeless {
        a.link.connect(peer);
        a.link.send(peer, b"lost", &[]);
    }
    until(&[&a], || hopeless.iter().all(|&peer| !a.changes(peer).is_empty())).await;
    assert_eq!(hopeless.map(|peer| a.changes(peer)), [[Down]; 3]);
}

#[tokio::test]
async fn close_delivers_what_is_queued_and_tells_the_peer_even_with_a_full_window() {
    let (a, b) = pair().await;
    a.send(&b, b"too long", &noise(8 << 20));
    a.send(&b, b"last words", &Bytes::new());
    a.link.close();
    let mut calls = 0;
    until(&[&b], || {
        calls += 1;
        b.changes(a.address) == [Up, Down]
    })
    .await;
    assert!(calls < 10, "it took {calls} calls, as many as waiting for silence does");
    assert_eq!(heads(&b), ["last words"]);
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

#[tokio::test]
async fn a_link_with_no_peer_sleeps_until_it_is_used() {
    let (a, b) = pair().await;
    b.link.close();
    until(&[&a], || a.changes(b.address) == [Up, Down]).await;
    during(&[&a], Duration::from_millis(50)).await;

    let wakes = Arc::<Wakes>::default();
    assert!(
        a.link
            .poll(&mut Context::from_waker(&Waker::from(wakes.clone())), &mut Vec::new())
            .is_pending()
    );
    tokio::time::sleep(Duration::from_millis(400)).await;
    assert_eq!(wakes.0.load(Ordering::Relaxed), 0);
    a.link.connect(b.address);
    assert_eq!(wakes.0.load(Ordering::Relaxed), 1);
}
