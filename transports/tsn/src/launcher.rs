//! Gates in the kernel.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tactus_link::{Bookmark, Datagram, Qos, Train};
use tactus_model::{Gates, LONGEST_DATAGRAM};
use tactus_udp::Udp;

use crate::clock::{Alarm, tai};
use crate::pacer::Pacer;
use crate::qdiscs;

/// For how many cycles ahead the kernel is given packets.
const HORIZON: u64 = 2;
/// The nanoseconds that a packet needs to get to the qdisc.
const MARGIN: u64 = Gates::LATENESS.as_nanos() as u64 / 2;

/// Hands a class's packets to the [qdiscs] at once, each with the last moment of the window that it is booked in.
///
/// `taprio` refuses a time outside the window, and `etf` drops a packet that is still there at its time.
pub struct Launcher {
    udp: Udp,
    pacer: Pacer,
    alarm: Alarm,
    bookmark: Bookmark,
    /// That of its window.
    priority: u32,
    /// How long after the window opens the longest packet can still begin.
    latest: u64,
    missed: Arc<AtomicU64>,
}

impl Launcher {
    /// For a class with a window of its own. It counts in `missed` the packets that the kernel drops as too late.
    pub fn new(udp: Udp, gates: &Gates, class: &str, missed: Arc<AtomicU64>) -> io::Result<Self> {
        udp.enable_launch_times().map_err(|error| {
            io::Error::new(error.kind(), format!("launch times need CAP_NET_ADMIN: {error}"))
        })?;
        let (window, bookmark) = (gates.window_of(class), Bookmark::default());
        let latest = qdiscs::open_for(gates, window) - gates.wire_time(LONGEST_DATAGRAM);
        let (priority, latest) = (qdiscs::priority(gates, window), latest.as_nanos() as u64);
        let (pacer, alarm) = (Pacer::new(gates, class, Arc::default()), Alarm::new()?);
        Ok(Self { udp, pacer, alarm, bookmark, priority, latest, missed })
    }
}

impl Datagram for Launcher {
    fn address(&self) -> SocketAddr {
        self.udp.address()
    }

    fn set_qos(&mut self, qos: Qos) -> io::Result<()> {
        self.udp.set_qos(Qos { priority: self.priority, ..qos })
    }

    fn poll_send(&mut self, cx: &mut Context, batch: &[Train]) -> Poll<usize> {
        for datagram in self.bookmark.rest(&batch[..1]) {
            let cost = self.pacer.cost(datagram.bytes.len());
            let slot = loop {
                let now = tai();
                let next = self.pacer.next_opening(now);
                let is_late = now + MARGIN > next - self.pacer.cycle + self.latest;
                let slot = self.pacer.slot(if is_late { next } else { now }, cost);
                let soonest = slot - HORIZON * self.pacer.cycle;
                if soonest <= now {
                    break slot;
                }
                ready!(self.alarm.poll_until(cx, now, soonest));
            };
            let opening = self.pacer.next_opening(slot) - self.pacer.cycle;
            ready!(self.udp.poll_send_at(cx, &datagram, opening + self.latest));
            self.pacer.book(slot, cost);
            self.bookmark.advance(batch, 1);
        }
        self.missed.fetch_add(self.udp.take_missed(), Relaxed);
        Poll::Ready(1)
    }

    fn poll_receive(&mut self, cx: &mut Context, each: &mut dyn FnMut(Train<&[u8]>)) -> Poll<()> {
        self.udp.poll_receive(cx, each)
    }
}
