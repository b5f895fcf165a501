//! A plugin as a datagram adapter.

use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};

use tactus_abi::raw;
use tactus_host::come_back;
use tactus_link::{Bookmark, Datagram, Qos, Train};

use crate::end::End;
use crate::listener::Listener;

/// Datagrams in one call.
const BURST: usize = 32;

/// The end of a plugin that is not [reliable](crate::Plugin::is_reliable).
pub struct Datagrams {
    end: End,
    bookmark: Bookmark,
    list: Vec<raw::Datagram>,
}

impl From<End> for Datagrams {
    fn from(end: End) -> Self {
        Self { end, bookmark: Bookmark::default(), list: Vec::new() }
    }
}

impl Datagram for Datagrams {
    fn address(&self) -> SocketAddr {
        self.end.address
    }

    fn set_qos(&mut self, qos: Qos) -> io::Result<()> {
        self.end.set_qos(qos)
    }

    fn poll_send(&mut self, cx: &mut Context, batch: &[Train]) -> Poll<usize> {
        loop {
            let sent =
                self.end.send_datagrams(self.bookmark.rest(batch).take(BURST), &mut self.list);
            match self.bookmark.advance(batch, sent) {
                0 if sent == 0 => break,
                0 => {}
                trains => return Poll::Ready(trains),
            }
        }
        // A device's ring empties sooner than a thread could sleep and wake.
        come_back(cx);
        Poll::Pending
    }

    fn poll_receive(&mut self, cx: &mut Context, each: &mut dyn FnMut(Train<&[u8]>)) -> Poll<()> {
        let mut receiver = Receiver { each, outcome: Poll::Pending };
        self.end.poll(cx, &mut receiver);
        receiver.outcome
    }
}

struct Receiver<'a> {
    each: &'a mut dyn FnMut(Train<&[u8]>),
    outcome: Poll<()>,
}

impl Listener for Receiver<'_> {
    fn datagram(&mut self, peer: SocketAddr, bytes: &[u8]) {
        (self.each)(Train { peer, bytes, stride: bytes.len() });
        self.outcome = Poll::Ready(());
    }
}
