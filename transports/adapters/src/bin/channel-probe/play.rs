//! Timing one layer: a bare UDP socket, an adapter as the link uses it, or all that a node puts on that.

use std::future::poll_fn;
use std::net::{SocketAddr, UdpSocket};
use std::rc::Rc;
use std::task::{Context, Poll};

use anyhow::{Result, bail};
use tactus_adapters::Opened;
use tactus_bond::Bond;
use tactus_link::{Arrival, Berth, Channel, Datagram, Landing, Train};
use tactus_model::BEST_EFFORT;
use tactus_rally::{Court, LARGE, PATIENCE, PAYLOAD, Player, Sleeper, WINDOW};
use tokio::time::{Interval, interval};

struct Nowhere;

impl Landing for Nowhere {
    fn berth(&self, _: &[u8], _: usize) -> Option<Berth> {
        None
    }
}

pub async fn run(layer: &str, court: &Court) -> Result<()> {
    let (wiring, peer) =
        (crate::wiring(court.ours.clone(), BEST_EFFORT, &court.key)?, court.peer());
    let layer = match layer {
        "bare" => {
            let socket = UdpSocket::bind(court.channel().listen)?;
            socket.set_nonblocking(true)?;
            return court
                .play(Bare { sleeper: Sleeper::on(&socket)?, socket, peer, sent: 0 })
                .await;
        }
        "adapter" => match wiring.open(court.channel(), &(Rc::new(Nowhere) as _))? {
            Opened::Datagram(adapter) => {
                Layer::Datagram(adapter, vec![Train { peer, bytes: vec![], stride: LARGE }; WINDOW])
            }
            Opened::Channel(channel) => Layer::Channel(channel),
        },
        "link" => Layer::Bond(crate::bond(&wiring, &court.theirs, Rc::new(Nowhere))?.0.into()),
        _ => bail!("no such layer: {layer}"),
    };
    court.play(Ours { layer, peer, arrivals: Vec::new(), patience: interval(PATIENCE) }).await
}

struct Bare {
    socket: UdpSocket,
    peer: SocketAddr,
    sleeper: Sleeper,
    sent: usize,
}

impl Player for Bare {
    async fn send(&mut self, count: usize, size: usize) {
        (0..count).for_each(|_| _ = self.socket.send_to(&PAYLOAD[..size], self.peer));
        self.sent = size;
    }

    /// While the packets are small there is only one, and no call is spent on learning that.
    async fn receive(&mut self) -> (usize, usize) {
        self.sleeper.sleep();
        let most = if self.sent == LARGE { WINDOW } else { 1 };
        let sizes = std::iter::from_fn(|| self.socket.recv_from(&mut [0; LARGE]).ok()).take(most);
        sizes.fold((0, 0), |(count, _), (size, _)| (count + 1, size))
    }
}

enum Layer {
    /// Each packet is a train of its own, as segmentation offload would hide what one costs.
    Datagram(Box<dyn Datagram>, Vec<Train>),
    Channel(Box<dyn Channel>),
    Bond(Box<Bond>),
}

struct Ours {
    layer: Layer,
    peer: SocketAddr,
    arrivals: Vec<Arrival>,
    patience: Interval,
}

impl Ours {
    fn poll_receive(&mut self, cx: &mut Context) -> Poll<(usize, usize)> {
        let mut heard = (0, 0);
        let polled = match &mut self.layer {
            Layer::Datagram(adapter, _) => adapter.poll_receive(cx, &mut |train| {
                heard = (heard.0 + train.datagrams().count(), train.stride);
            }),
            Layer::Channel(channel) => channel.poll(cx, &mut self.arrivals),
            Layer::Bond(bond) => bond.poll(cx, &mut self.arrivals),
        };
        for arrival in self.arrivals.drain(..) {
            if let Arrival::Frame { head, .. } = arrival {
                heard = (heard.0 + 1, head.len());
            }
        }
        if polled.is_ready() {
            Poll::Ready(heard)
        } else {
            self.patience.poll_tick(cx).map(|_| heard)
        }
    }
}

impl Player for Ours {
    async fn send(&mut self, count: usize, size: usize) {
        match &mut self.layer {
            Layer::Datagram(adapter, trains) => {
                trains[..count].iter_mut().for_each(|train| train.bytes.resize(size, 7));
                let mut sent = 0;
                while sent < count {
                    sent += poll_fn(|cx| adapter.poll_send(cx, &trains[sent..count])).await;
                }
            }
            Layer::Channel(channel) => {
                (0..count).for_each(|_| channel.send(self.peer, &PAYLOAD[..size], &[]));
            }
            Layer::Bond(bond) => {
                (0..count).for_each(|_| bond.send(self.peer, 0, &PAYLOAD[..size], &[]));
            }
        }
    }

    async fn receive(&mut self) -> (usize, usize) {
        poll_fn(|cx| self.poll_receive(cx)).await
    }
}
