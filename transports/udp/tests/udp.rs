//! The adapter on loopback.

#![expect(clippy::unwrap_used, reason = "the helpers of tests may panic")]

use std::future::poll_fn;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::net::sockopt;
use tactus_link::{Datagram, Qos, Train};
use tactus_udp::Udp;

const PATIENCE: Duration = Duration::from_secs(20);

fn open(address: &str, qos: Qos) -> Udp {
    Udp::open(UdpSocket::bind(address).unwrap(), qos).unwrap()
}

fn train(peer: SocketAddr, len: usize, stride: usize) -> Train {
    Train { peer, bytes: (0..len).map(|index| (index % 251) as u8).collect(), stride }
}

async fn send(udp: &mut Udp, mut batch: &[Train]) {
    while !batch.is_empty() {
        batch = &batch[poll_fn(|cx| udp.poll_send(cx, batch)).await..];
    }
}

async fn receive(udp: &mut Udp, count: usize) -> Vec<(SocketAddr, Vec<u8>)> {
    let mut all = Vec::new();
    while all.len() < count {
        let mut keep = |train: Train<&[u8]>| {
            all.extend(train.datagrams().map(|bytes| (train.peer, bytes.to_vec())));
        };
        tokio::time::timeout(PATIENCE, poll_fn(|cx| udp.poll_receive(cx, &mut keep)))
            .await
            .unwrap();
    }
    all
}

#[tokio::test]
async fn trains_come_as_the_same_datagrams_with_offload_or_without() {
    for address in ["127.0.0.1:0", "[::1]:0"] {
        for mut from in
            [open(address, Qos::default()), open(address, Qos::default()).without_offload()]
        {
            let mut to = open(address, Qos::default());
            let mut batch =
                vec![train(to.address(), 44 * 1452, 1452), train(to.address(), 2500, 1200)];
            batch.extend((1..40).map(|len| train(to.address(), len, len)));
            send(&mut from, &batch).await;
            let sent: Vec<_> = batch
                .iter()
                .flat_map(Train::datagrams)
                .map(|it| (from.address(), it.to_vec()))
                .collect();
            assert_eq!(receive(&mut to, sent.len()).await, sent);
        }
    }
}

#[tokio::test]
async fn a_train_that_cannot_go_does_not_hold_up_the_next() {
    let local = || open("127.0.0.1:0", Qos::default());
    for mut from in [local(), local().without_offload()] {
        let mut to = local();
        let other_family = open("[::1]:0", Qos::default());
        send(&mut from, &[train(other_family.address(), 3000, 1200), train(to.address(), 2, 2)])
            .await;
        assert_eq!(receive(&mut to, 1).await, [(from.address(), vec![0, 1])]);
    }
}

/// The DSCP in the IP header of the next datagram.
#[expect(unsafe_code, reason = "no safe call gives this control message")]
fn next_mark(socket: &UdpSocket) -> u8 {
    #[repr(C)]
    struct Mark(libc::cmsghdr, libc::c_int);
    // SAFETY: both are C structures of numbers and pointers, for which zero is a value.
    let (mut mark, mut message): (Mark, libc::msghdr) = unsafe { std::mem::zeroed() };
    message.msg_control = (&raw mut mark).cast();
    message.msg_controllen = size_of::<Mark>() as _;
    // SAFETY: the one pointer is to `mark`, with its length.
    assert_eq!(unsafe { libc::recvmsg(socket.as_raw_fd(), &raw mut message, 0) }, 0);
    match mark.0.cmsg_type {
        libc::IP_TOS => mark.1.to_ne_bytes()[0] >> 2,
        libc::IPV6_TCLASS => mark.1 as u8 >> 2,
        other => panic!("control message {other}"),
    }
}

#[tokio::test]
async fn every_datagram_has_the_mark() {
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let to = UdpSocket::bind(address).unwrap();
        let peer = to.local_addr().unwrap();
        to.set_read_timeout(Some(PATIENCE)).unwrap();
        if peer.is_ipv4() {
            sockopt::set_ip_recvtos(&to, true)
        } else {
            sockopt::set_ipv6_recvtclass(&to, true)
        }
        .unwrap();

        let mut from = open(address, Qos { dscp: 46, priority: 5 });
        send(&mut from, &[train(peer, 10, 10), train(peer, 3000, 1200)]).await;
        from.set_qos(Qos { dscp: 10, priority: 0 }).unwrap();
        send(&mut from, &[train(peer, 10, 10)]).await;
        assert_eq!([(); 5].map(|()| next_mark(&to)), [46, 46, 46, 46, 10]);
    }
}

#[tokio::test]
async fn a_mark_out_of_range_is_refused() {
    let error = Udp::open(UdpSocket::bind("127.0.0.1:0").unwrap(), Qos { dscp: 64, priority: 0 })
        .err()
        .unwrap();
    assert_eq!(error.to_string(), "a DSCP is from 0 to 63, and this is 64");
}

#[tokio::test]
#[expect(unsafe_code, reason = "no safe call gives this option")]
async fn the_mark_does_not_replace_the_priority() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let _udp = Udp::open(socket.try_clone().unwrap(), Qos { dscp: 46, priority: 3 }).unwrap();
    let (mut priority, mut len) = (0, size_of::<libc::c_int>() as libc::socklen_t);
    let value = std::ptr::from_mut::<libc::c_int>(&mut priority).cast();
    // SAFETY: the pointers are to `priority` and its length.
    unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PRIORITY,
            value,
            &raw mut len,
        )
    };
    assert_eq!(priority, 3);
}
