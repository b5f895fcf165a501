//! A plugin as a channel.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Weak;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tactus_abi::raw;
use tactus_link::{Arrival, Berth, Channel, Landing, MAX_HEAD, MAX_PAYLOAD, SMALL_FRAME};

use crate::end::End;
use crate::listener::Listener;

const _: () = assert!(SMALL_FRAME == raw::SMALL_FRAME && MAX_HEAD == SMALL_FRAME / 2);

/// The end of a plugin that is [reliable](crate::Plugin::is_reliable).
pub struct Frames {
    address: SocketAddr,
    /// Until it is closed. The end is dropped before what it was lent.
    open: RefCell<Option<(End, Books)>>,
}

struct Books {
    landing: Rc<dyn Landing>,
    loans: FxHashMap<u64, Loan>,
    last_ticket: u64,
    /// Those that the plugin has been shown.
    regions: FxHashMap<u64, Weak<()>>,
    arrivals: Vec<Arrival>,
    waker: Option<Waker>,
}

enum Loan {
    Parts {
        _kept: Vec<Bytes>,
    },
    Berth(Bytes),
    /// In place of a berth.
    Heap(Vec<u8>),
}

impl Frames {
    /// Large payloads go where `landing` says.
    pub fn new(end: End, landing: Rc<dyn Landing>) -> Self {
        let (loans, last_ticket, regions, arrivals, waker) = Default::default();
        let books = Books { landing, loans, last_ticket, regions, arrivals, waker };
        Self { address: end.address, open: Some((end, books)).into() }
    }

    fn queue(&self, work: impl FnOnce(&mut End, &mut Books)) {
        if let Some((end, books)) = &mut *self.open.borrow_mut() {
            work(end, books);
            books.waker.take().into_iter().for_each(Waker::wake);
        }
    }
}

impl Channel for Frames {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn connect(&self, peer: SocketAddr) {
        self.queue(|end, _| end.connect(peer));
    }

    fn send(&self, peer: SocketAddr, head: &[u8], parts: &[Bytes]) {
        let payload: usize = parts.iter().map(Bytes::len).sum();
        assert!(
            head.len() <= MAX_HEAD && payload as u64 <= MAX_PAYLOAD,
            "the frame is over the limit"
        );
        self.queue(|end, books| {
            let is_large = head.len() + payload > SMALL_FRAME;
            let ticket = if is_large { books.lend(Loan::Parts { _kept: parts.into() }) } else { 0 };
            end.send_frame(peer, head, parts, ticket);
        });
    }

    fn poll(&self, cx: &mut Context, arrivals: &mut Vec<Arrival>) -> Poll<()> {
        let Some((end, books)) = &mut *self.open.borrow_mut() else { return Poll::Pending };
        let gone = books.regions.extract_if(|_, lease| lease.strong_count() == 0);
        gone.for_each(|(region, _)| end.forget(region));
        end.poll(cx, books);
        books.waker = Some(cx.waker().clone());
        if books.arrivals.is_empty() {
            return Poll::Pending;
        }
        arrivals.append(&mut books.arrivals);
        Poll::Ready(())
    }

    fn close(&self) {
        let _ = self.poll(&mut Context::from_waker(Waker::noop()), &mut Vec::new());
        self.open.take();
    }
}

impl Books {
    fn lend(&mut self, loan: Loan) -> u64 {
        self.last_ticket += 1;
        self.loans.insert(self.last_ticket, loan);
        self.last_ticket
    }
}

impl Listener for Books {
    fn change(&mut self, peer: SocketAddr, is_up: bool) {
        self.arrivals.push(if is_up { Arrival::Up(peer) } else { Arrival::Down(peer) });
    }

    fn frame(&mut self, from: SocketAddr, head: &[u8], payload: &[u8], ticket: u64) {
        let payload = match self.loans.remove(&ticket) {
            Some(Loan::Berth(bytes)) => bytes,
            Some(Loan::Heap(bytes)) => bytes.into(),
            _ => Bytes::copy_from_slice(payload),
        };
        let head = Bytes::copy_from_slice(head);
        self.arrivals.push(Arrival::Frame { from, head, payload: payload.into() });
    }

    fn berth(&mut self, head: &[u8], len: usize) -> raw::Berth {
        let Some(Berth { bytes, region, capacity, lease }) = self.landing.berth(head, len) else {
            let mut heap = vec![0; len];
            let start = heap.as_mut_ptr();
            return raw::Berth {
                start,
                ticket: self.lend(Loan::Heap(heap)),
                region: 0,
                capacity: len,
            };
        };
        self.regions.insert(region, lease);
        let start = bytes.as_ptr().cast_mut();
        raw::Berth { start, ticket: self.lend(Loan::Berth(bytes)), region, capacity }
    }

    fn release(&mut self, ticket: u64) {
        self.loans.remove(&ticket);
    }
}
