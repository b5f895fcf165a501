//! An end of a link, on a wire that the test can spoil and overhear.

use std::cell::{Cell, Ref, RefCell};
use std::future::poll_fn;
use std::net::{SocketAddr, UdpSocket};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use rand::prelude::*;
use tactus_link::{Arrival, Channel, ClusterKey, Datagram, Link, Qos, Train};
use tactus_udp::Udp;

pub const KEY: [u8; 32] = [7; 32];

/// What becomes of the datagrams that an end sends.
#[derive(Default)]
pub struct Wire {
    pub loss: Cell<f64>,
    /// The chance that one is repeated, and also that it is held back until after the next batch.
    pub disorder: Cell<f64>,
    /// While set, the adapter has no room.
    pub full: Cell<bool>,
    pub sent: Cell<usize>,
    /// Keeps them all, if it is there.
    pub tap: RefCell<Option<Vec<Vec<u8>>>>,
}

struct Spoiled {
    udp: Udp,
    wire: Rc<Wire>,
    rng: StdRng,
    held: Vec<Train>,
}

impl Datagram for Spoiled {
    fn address(&self) -> SocketAddr {
        self.udp.address()
    }

    fn set_qos(&mut self, qos: Qos) -> std::io::Result<()> {
        self.udp.set_qos(qos)
    }

    fn poll_send(&mut self, cx: &mut Context, batch: &[Train]) -> Poll<usize> {
        let (wire, train) = (&*self.wire, &batch[0]);
        if wire.full.get() {
            return Poll::Pending;
        }
        wire.sent.update(|sent| sent + train.datagrams().count());
        if let Some(tap) = &mut *wire.tap.borrow_mut() {
            tap.extend(train.datagrams().map(<[u8]>::to_vec));
        }
        if wire.loss.get() == 0.0 && wire.disorder.get() == 0.0 {
            return self.udp.poll_send(cx, &batch[..1]);
        }
        let (mut now, late) = (Vec::new(), std::mem::take(&mut self.held));
        for bytes in train.datagrams() {
            let single = Train { bytes: bytes.to_vec(), ..*train };
            if self.rng.random_bool(wire.disorder.get()) {
                self.held.push(single.clone());
            }
            if self.rng.random_bool(wire.disorder.get()) {
                self.held.push(single);
            } else if !self.rng.random_bool(wire.loss.get()) {
                now.push(single);
            }
        }
        for single in now.into_iter().chain(late) {
            let _ = self.udp.poll_send(cx, &[single]);
        }
        Poll::Ready(1)
    }

    fn poll_receive(&mut self, cx: &mut Context, each: &mut dyn FnMut(Train<&[u8]>)) -> Poll<()> {
        self.udp.poll_receive(cx, each)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Up,
    Down,
}

pub struct End {
    pub link: Link,
    pub address: SocketAddr,
    pub wire: Rc<Wire>,
    /// Keeps the port, so that no other test can take it during a restart.
    socket: UdpSocket,
    changes: RefCell<Vec<(SocketAddr, Change)>>,
    frames: RefCell<Vec<(Bytes, Bytes)>>,
}

impl End {
    pub fn new() -> Self {
        Self::with("127.0.0.1:0", &KEY)
    }

    pub fn with(address: &str, key: &[u8]) -> Self {
        Self::on(UdpSocket::bind(address).unwrap(), key)
    }

    fn on(socket: UdpSocket, key: &[u8]) -> Self {
        let (udp, wire) = (
            Udp::open(socket.try_clone().unwrap(), Qos::default()).unwrap(),
            Rc::<Wire>::default(),
        );
        let rng = StdRng::seed_from_u64(udp.address().port().into());
        let spoiled = Spoiled { udp, wire: wire.clone(), rng, held: Vec::new() };
        let link = Link::new(Box::new(spoiled), &ClusterKey::new(key).unwrap()).unwrap();
        Self {
            address: link.address(),
            link,
            wire,
            socket,
            changes: RefCell::default(),
            frames: RefCell::default(),
        }
    }

    /// As after `kill -9`: the same address, and no word to anyone.
    pub fn restart(self) -> Self {
        drop(self.link);
        while self.socket.recv(&mut [0]).is_ok() {}
        Self::on(self.socket, &KEY)
    }

    pub fn send(&self, to: &End, head: &[u8], payload: &Bytes) {
        self.link.send(to.address, head, std::slice::from_ref(payload));
    }

    pub fn changes(&self, peer: SocketAddr) -> Vec<Change> {
        self.changes
            .borrow()
            .iter()
            .filter(|change| change.0 == peer)
            .map(|change| change.1)
            .collect()
    }

    /// The heads and payloads that have come.
    pub fn frames(&self) -> Ref<'_, Vec<(Bytes, Bytes)>> {
        self.frames.borrow()
    }

    fn poll(&self, cx: &mut Context) {
        let mut arrivals = Vec::new();
        assert_eq!(self.link.poll(cx, &mut arrivals).is_ready(), !arrivals.is_empty());
        for arrival in arrivals {
            let is_up = |peer| self.changes(peer).last() == Some(&Change::Up);
            match arrival {
                Arrival::Up(peer) => {
                    assert!(!is_up(peer), "up twice");
                    self.changes.borrow_mut().push((peer, Change::Up));
                }
                Arrival::Down(peer) => self.changes.borrow_mut().push((peer, Change::Down)),
                Arrival::Frame { from, head, mut payload } => {
                    assert!(is_up(from), "a frame from a peer that is not up");
                    self.frames.borrow_mut().push((head, payload.copy_to_bytes(payload.len())));
                }
            }
        }
    }
}

/// Drives the ends until something is so.
pub async fn until(ends: &[&End], mut is_so: impl FnMut() -> bool) {
    let drive = poll_fn(|cx| {
        ends.iter().for_each(|end| end.poll(cx));
        if is_so() { Poll::Ready(()) } else { Poll::Pending }
    });
    tokio::select! {
        biased;
        () = tokio::time::sleep(Duration::from_secs(60)) => panic!("it never came about"),
        () = drive => {}
    }
}

/// Drives the ends for a time in which something must not happen.
pub async fn during(ends: &[&End], time: Duration) {
    let _ = tokio::time::timeout(time, until(ends, || false)).await;
}

/// Two ends that are up.
pub async fn pair() -> (End, End) {
    let (a, b) = (End::new(), End::new());
    a.link.connect(b.address);
    until(&[&a, &b], || {
        a.changes(b.address) == [Change::Up] && b.changes(a.address) == [Change::Up]
    })
    .await;
    (a, b)
}

pub fn noise(len: usize) -> Bytes {
    // A block of prime length, so that a chunk out of place shows.
    let mut block = vec![0; len.min(65_521)];
    StdRng::seed_from_u64(len as u64).fill_bytes(&mut block);
    let mut bytes = block.repeat(len.div_ceil(65_521));
    bytes.truncate(len);
    bytes.into()
}
