//! Without the key, nothing gets in or out.

use std::net::UdpSocket;

use bytes::Bytes;
use tactus_link::ClusterKey;

use crate::harness::Change::{Down, Up};
use crate::harness::{End, noise, pair, until};

#[test]
fn a_short_key_is_refused() {
    let error = ClusterKey::new(&[1; 31]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "a cluster key needs 32 or more random bytes, and this one has 31"
    );
}

#[tokio::test]
async fn a_node_with_another_key_gets_no_answer() {
    let (member, stranger) = (End::new(), End::with("127.0.0.1:0", &[8; 32]));
    stranger.send(&member, b"let me in", &Bytes::new());
    until(&[&member, &stranger], || stranger.changes(member.address) == [Down]).await;
    assert_eq!((member.wire.sent.get(), member.changes(stranger.address)), (0, vec![]));

    member.send(&stranger, b"secret", &Bytes::new());
    until(&[&member, &stranger], || member.changes(stranger.address) == [Down]).await;
    assert!(member.frames().is_empty() && stranger.frames().is_empty());
}

#[tokio::test]
async fn nothing_is_readable_on_the_wire_and_a_replay_does_nothing() {
    const SECRET: &[u8] = b"the recipe";
    let (a, b) = (End::new(), End::new());
    a.wire.tap.replace(Some(Vec::new()));
    a.send(&b, SECRET, &SECRET.into());
    a.send(&b, SECRET, &SECRET.repeat(3000).into());
    until(&[&a, &b], || b.frames().len() == 2).await;
    let overheard = a.wire.tap.take().unwrap();
    assert!(overheard.concat().len() > 30_000);
    assert!(!overheard.concat().windows(SECRET.len()).any(|window| window == SECRET));

    let other = UdpSocket::bind("127.0.0.1:0").unwrap();
    for datagram in &overheard {
        other.send_to(datagram, b.address).unwrap();
    }
    a.send(&b, b"last", &Bytes::new());
    until(&[&a, &b], || b.frames().last().unwrap().0 == "last").await;
    assert_eq!((b.frames().len(), b.changes(a.address)), (3, vec![Up]));
    assert_eq!(b.changes(other.local_addr().unwrap()), []);
}

#[tokio::test]
async fn noise_is_not_answered_and_does_no_harm() {
    let (a, b) = pair().await;
    let other = UdpSocket::bind("127.0.0.1:0").unwrap();
    for len in (0..1500).step_by(25) {
        other.send_to(&noise(len), b.address).unwrap();
    }
    a.send(&b, b"after", &Bytes::new());
    until(&[&a, &b], || !b.frames().is_empty()).await;
    other.set_nonblocking(true).unwrap();
    assert!(other.recv(&mut [0]).is_err());
}
