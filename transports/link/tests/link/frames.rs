//! What comes is what was sent.

use std::time::Duration;

use bytes::Bytes;
use tactus_link::{Channel, MAX_HEAD, SMALL_FRAME};

use crate::harness::Change::Up;
use crate::harness::{End, KEY, during, noise, pair, until};

#[tokio::test]
async fn any_size_comes_whole() {
    let (a, b) = pair().await;
    let sizes =
        [0, 1, 1200, 1452, SMALL_FRAME - 1, SMALL_FRAME, SMALL_FRAME + 1, 1 << 20, 64 << 20];
    let frames = sizes.map(|size| (0, size)).into_iter().chain([
        (1, 0),
        (4096, 4096),
        (MAX_HEAD, 0),
        (MAX_HEAD, 3),
    ]);
    for (index, (head, size)) in frames.enumerate() {
        let (head, body) = (noise(head), noise(size));
        a.link.send(
            b.address,
            &head,
            &[body.slice(..size / 3), Bytes::new(), body.slice(size / 3..), Bytes::new()],
        );
        until(&[&a, &b], || b.frames().len() > index).await;
        assert!(b.frames()[index] == (head, body), "{size} bytes");
    }
}

#[tokio::test]
async fn frames_cross_ipv6() {
    let (a, b) = (End::with("[::1]:0", &KEY), End::with("[::1]:0", &KEY));
    a.send(&b, b"head", &noise(100_000));
    until(&[&a, &b], || !b.frames().is_empty()).await;
    assert!(*b.frames() == [("head".into(), noise(100_000))]);
}

/// Sends numbered frames both ways from before the ends are up, some of them large, and checks all that comes.
async fn exchange(a: &End, b: &End, count: usize, size: impl Fn(usize) -> usize) {
    let source = noise(2 << 20);
    let body = |number: usize| source.slice(number..number + size(number));
    for number in 0..count {
        a.send(b, &number.to_be_bytes(), &body(number));
        b.send(a, &number.to_be_bytes(), &body(number));
    }
    until(&[a, b], || a.frames().len() >= count && b.frames().len() >= count).await;
    for (end, peer) in [(a, b), (b, a)] {
        let mut numbers = Vec::new();
        for (head, payload) in end.frames().iter() {
            let number = usize::from_be_bytes(head[..].try_into().unwrap());
            assert!(*payload == body(number), "frame {number}");
            numbers.push(number);
        }
        assert!(numbers.iter().filter(|&&number| 8 + size(number) <= SMALL_FRAME).is_sorted());
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..count));
        assert_eq!(end.changes(peer.address), [Up]);
    }
}

#[tokio::test]
async fn small_frames_keep_their_order_past_the_window() {
    exchange(&End::new(), &End::new(), 20_000, |number| {
        if number % 50 == 0 { 16_000 } else { number % 100 }
    })
    .await;
}

#[tokio::test]
async fn more_large_frames_than_streams_all_come() {
    exchange(&End::new(), &End::new(), 700, |_| SMALL_FRAME + 1).await;
}

#[tokio::test]
async fn loss_repeats_and_reordering_change_nothing() {
    let (a, b) = (End::new(), End::new());
    for end in [&a, &b] {
        end.wire.loss.set(0.05);
        end.wire.disorder.set(0.05);
    }
    exchange(&a, &b, 3000, |number| if number % 500 == 0 { 1 << 20 } else { number % 2000 }).await;
}

/// Each frame is sent once the last has come.
async fn rally(a: &End, b: &End, strokes: usize) {
    for (from, to) in [(a, b), (b, a)].into_iter().cycle().take(strokes) {
        let before = to.frames().len();
        from.send(to, b"stroke", &noise(64));
        until(&[from, to], || to.frames().len() > before).await;
    }
}

#[tokio::test]
async fn a_lone_frame_that_is_lost_is_sent_again() {
    let (a, b) = pair().await;
    [&a, &b].iter().for_each(|end| end.wire.loss.set(0.05));
    rally(&a, &b, 1000).await;
    assert_eq!((a.frames().len(), b.frames().len()), (500, 500));
    assert_eq!((a.changes(b.address), b.changes(a.address)), (vec![Up], vec![Up]));
}

#[tokio::test]
async fn a_small_frame_costs_about_one_packet_and_many_share_one() {
    let (a, b) = pair().await;
    rally(&a, &b, 100).await;
    a.wire.sent.set(0);
    rally(&a, &b, 2000).await;
    assert!(a.wire.sent.get() < 1250, "{} packets for 1000 frames", a.wire.sent.get());

    a.wire.sent.set(0);
    let before = b.frames().len();
    (0..1000).for_each(|_| a.send(&b, b"head", &noise(16)));
    until(&[&a, &b], || b.frames().len() == before + 1000).await;
    assert!(a.wire.sent.get() < 50, "{} packets for 1000 frames", a.wire.sent.get());
}

#[tokio::test]
async fn small_frames_overtake_a_large_one_that_has_begun() {
    let (a, b) = pair().await;
    a.send(&b, b"large", &noise(32 << 20));
    until(&[&a, &b], || a.wire.sent.get() > 500).await;
    rally(&a, &b, 4).await;
    until(&[&a, &b], || b.frames().len() == 3).await;
    assert_eq!(
        b.frames().iter().map(|frame| &frame.0[..]).collect::<Vec<_>>(),
        [&b"stroke"[..], b"stroke", b"large"]
    );
}

#[tokio::test]
async fn a_large_part_is_shared_until_the_peer_has_it() {
    let (a, b) = pair().await;
    let body = noise(1 << 20);
    a.wire.full.set(true);
    a.send(&b, b"", &body);
    during(&[&a, &b], Duration::from_millis(20)).await;
    assert!(!body.is_unique() && b.frames().is_empty());
    a.wire.full.set(false);
    until(&[&a, &b], || body.is_unique()).await;
    assert!(b.frames()[0].1 == body);
}
