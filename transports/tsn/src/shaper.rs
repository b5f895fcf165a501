//! Gates in user space.

use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll, ready};

use tactus_host::come_back;
use tactus_link::{Bookmark, Datagram, Qos, Train};
use tactus_model::Gates;

use crate::clock::{Alarm, tai};
use crate::pacer::{Bookings, Pacer};

/// Datagrams between two looks at the clock. The guard band must cover the time that the adapter takes over them.
const BURST: usize = 8;
/// Waking a core can take longer than a short window lasts, so the loop is awake for this many nanoseconds before one opens.
const HEAD_START: u64 = 100_000;

/// Gives an adapter one class's packets only while its window is open, and only as many as the wire can carry until it shuts.
pub struct Shaper {
    adapter: Box<dyn Datagram>,
    pacer: Pacer,
    alarm: Alarm,
    bookmark: Bookmark,
    /// What the adapter is being offered, which must not change until it has taken it, and its wire time.
    burst: Train,
    cost: u64,
}

impl Shaper {
    /// Call it on the loop that will use it.
    pub fn new(
        adapter: Box<dyn Datagram>,
        gates: &Gates,
        class: &str,
        bookings: Bookings,
    ) -> io::Result<Self> {
        let burst = Train { peer: adapter.address(), bytes: Vec::new(), stride: 0 };
        let (pacer, alarm, bookmark) =
            (Pacer::new(gates, class, bookings), Alarm::new()?, Bookmark::default());
        Ok(Self { adapter, pacer, alarm, bookmark, burst, cost: 0 })
    }

    fn cut_burst(&mut self, batch: &[Train], room: u64) {
        (self.burst.peer, self.burst.stride) = (batch[0].peer, batch[0].stride);
        self.burst.bytes.clear();
        for Train { bytes, .. } in self.bookmark.rest(&batch[..1]).take(BURST) {
            let cost = self.cost + self.pacer.cost(bytes.len());
            if cost > room {
                break;
            }
            self.cost = cost;
            self.burst.bytes.extend_from_slice(bytes);
        }
    }
}

impl Datagram for Shaper {
    fn address(&self) -> SocketAddr {
        self.adapter.address()
    }

    fn set_qos(&mut self, qos: Qos) -> io::Result<()> {
        self.adapter.set_qos(qos)
    }

    fn poll_send(&mut self, cx: &mut Context, batch: &[Train]) -> Poll<usize> {
        loop {
            let now = tai();
            let room = self.pacer.room(now);
            if self.cost == 0 {
                self.cut_burst(batch, room);
            }
            if !(1..=room).contains(&self.cost) {
                let early = self.pacer.next_opening(now) - HEAD_START.min(self.pacer.cycle / 8);
                if now >= early {
                    come_back(cx);
                    return Poll::Pending;
                }
                ready!(self.alarm.poll_until(cx, now, early));
                continue;
            }
            ready!(self.adapter.poll_send(cx, std::slice::from_ref(&self.burst)));
            self.pacer.book(now, std::mem::take(&mut self.cost));
            if let done @ 1.. = self.bookmark.advance(batch, self.burst.datagrams().count()) {
                return Poll::Ready(done);
            }
        }
    }

    fn poll_receive(&mut self, cx: &mut Context, each: &mut dyn FnMut(Train<&[u8]>)) -> Poll<()> {
        self.adapter.poll_receive(cx, each)
    }

    fn close(self: Box<Self>) {
        self.adapter.close();
    }
}
