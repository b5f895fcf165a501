//! The link on an event loop: the adapter, the clock and the waker.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::time::{Sleep, sleep_until};

use crate::frame::Outbox;
use crate::peers::Peers;
use crate::{Arrival, Channel, ClusterKey, Datagram};

/// Bytes after which one pass stops sending, and lets the loop do its other work.
const SEND_BUDGET: usize = 256 << 10;

/// Bytes that a link sends at most as it closes.
const CLOSE_BUDGET: usize = 4 << 20;
/// How long it then waits for a gate to open, which is longer than any cycle.
const CLOSE_WAIT: Duration = Duration::from_millis(150);

/// A call that moves this many bytes lets the loop look at its other sockets before the next.
const HEAVY: usize = 32 << 10;

/// An authenticated, encrypted and reliable [`Channel`] over any [`Datagram`] adapter.
///
/// A peer that falls silent is down in about 1.5 s, and a dial that nobody answers fails in 1 s. So does a dial to a node
/// with another key, or to the link's own address. To its peers, a link that is dropped and not closed has been killed.
pub struct Link {
    address: SocketAddr,
    /// Until it is closed.
    driver: RefCell<Option<Driver>>,
}

struct Driver {
    datagram: Box<dyn Datagram>,
    peers: Peers,
    timer: Option<Pin<Box<Sleep>>>,
    /// Of the task that polls, until it is woken.
    waker: Option<Waker>,
}

impl Link {
    /// A link that talks to the holders of `key`, and answers nobody else.
    pub fn new(datagram: Box<dyn Datagram>, key: &ClusterKey) -> io::Result<Self> {
        let address = datagram.address();
        let peers = Peers::new(address, key, Instant::now())?;
        let driver = Driver { datagram, peers, timer: None, waker: None };
        Ok(Self { address, driver: RefCell::new(Some(driver)) })
    }

    fn queue(&self, peer: SocketAddr, write: impl FnOnce(&mut Outbox)) {
        if let Some(driver) = &mut *self.driver.borrow_mut() {
            write(driver.peers.outbox(peer));
            if let Some(waker) = driver.waker.take() {
                waker.wake();
            }
        }
    }
}

impl Channel for Link {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn connect(&self, peer: SocketAddr) {
        self.queue(peer, |_| {});
    }

    fn send(&self, peer: SocketAddr, head: &[u8], parts: &[Bytes]) {
        self.queue(peer, |outbox| outbox.push(head, parts));
    }

    fn poll(&self, cx: &mut Context, arrivals: &mut Vec<Arrival>) -> Poll<()> {
        self.driver.borrow_mut().as_mut().map_or(Poll::Pending, |driver| driver.poll(cx, arrivals))
    }

    fn close(&self) {
        let Some(mut driver) = self.driver.take() else { return };
        driver.flush_at_last();
        let board = &mut driver.peers.board;
        board.handles().into_iter().for_each(|handle| board.hang_up(Instant::now(), handle));
        driver.flush_at_last();
        driver.datagram.close();
    }
}

impl Driver {
    fn poll(&mut self, cx: &mut Context, arrivals: &mut Vec<Arrival>) -> Poll<()> {
        let before = arrivals.len();
        if self.peers.has_dials() {
            self.peers.dial(Instant::now(), arrivals);
        }
        let mut sent = self.poll_flush(cx, SEND_BUDGET);

        let (now, mut moved) =
            (Instant::now(), if let Poll::Ready(bytes) = sent { bytes } else { 0 });
        let received = self.datagram.poll_receive(cx, &mut |train| {
            moved += train.bytes.len();
            self.peers.board.receive(now, &train);
        });
        self.peers.board.expire(now);
        self.peers.settle(now, arrivals);

        // After an arrival the acknowledgements wait for the next call, so that they can share a packet with the answer.
        let arrived = arrivals.len() > before;
        if !arrived && sent.is_ready() {
            sent = self.poll_flush(cx, SEND_BUDGET);
        }

        let unsent = sent.is_ready() && self.peers.board.has_line();
        if moved >= HEAVY || (unsent && !arrived) {
            tactus_host::come_back(cx);
        } else if arrived
            || received.is_ready()
            || self.peers.has_dials()
            || self.poll_timer(cx).is_ready()
        {
            cx.waker().wake_by_ref();
        }
        match &mut self.waker {
            Some(waker) => waker.clone_from(cx.waker()),
            none => *none = Some(cx.waker().clone()),
        }
        if arrived { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Sends until there is nothing left or the budget is spent, and says how many bytes. It is pending if the adapter is full.
    fn poll_flush(&mut self, cx: &mut Context, budget: usize) -> Poll<usize> {
        let (board, mut sent) = (&mut self.peers.board, 0);
        loop {
            if board.has_line() {
                board.transmit(Instant::now());
            }
            sent += ready!(board.batch.poll_send(cx, &mut *self.datagram));
            if sent >= budget || !board.has_line() {
                return Poll::Ready(sent);
            }
        }
    }

    fn flush_at_last(&mut self) {
        let (cx, until) = (&mut Context::from_waker(Waker::noop()), Instant::now() + CLOSE_WAIT);
        while self.poll_flush(cx, CLOSE_BUDGET).is_pending() && Instant::now() < until {
            std::thread::sleep(Duration::from_micros(20));
        }
    }

    fn poll_timer(&mut self, cx: &mut Context) -> Poll<()> {
        let Some(deadline) = self.peers.board.deadline().map(tokio::time::Instant::from_std) else {
            self.timer = None;
            return Poll::Pending;
        };
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if timer.deadline() != deadline {
            timer.as_mut().reset(deadline);
        }
        timer.as_mut().poll(cx)
    }
}
