//! A node's channels as one. Each *flow* of frames to a peer takes the best *lane* that is up, where a lane is one of our
//! channels and one of the peer's. Frames are numbered and kept until the peer has them, so a move between lanes neither
//! loses nor repeats one. A peer is named by the address of its first channel, and is down only when no lane is up.

mod flow;
mod lanes;
mod mark;
mod session;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tactus_link::{Arrival, Channel};
use tokio::time::{Sleep, sleep};

pub use crate::lanes::Traffic;
use crate::lanes::{Lanes, Place};
use crate::mark::{Epoch, Mark};
use crate::session::Session;

/// How long a receipt may wait for others, and a lane that has failed for its next dial.
const TICK: Duration = Duration::from_millis(50);

/// The ways to one peer.
#[derive(Debug, Default, PartialEq)]
pub struct Routes {
    /// For each of our channels, the address of the peer's that it talks to.
    pub addresses: Vec<Option<SocketAddr>>,
    /// For each flow, our channels from the best down, each with whether it is all that the flow asks for.
    pub rankings: Vec<Vec<(usize, bool)>>,
}

/// It keeps the promises of a [`Channel`], with order holding within each flow. A head must leave 32 bytes for its mark.
pub struct Bond {
    address: SocketAddr,
    state: RefCell<State>,
}

struct State {
    lanes: Lanes,
    routes: FxHashMap<SocketAddr, Rc<Routes>>,
    sessions: FxHashMap<SocketAddr, Session>,
    /// What one channel has brought.
    brought: Vec<Arrival>,
    /// While a session has chores.
    timer: Option<Pin<Box<Sleep>>>,
    waker: Option<Waker>,
}

impl Bond {
    /// Of one or more channels.
    pub fn new(channels: Vec<Box<dyn Channel>>) -> Self {
        let address = channels[0].address();
        let lanes = Lanes::new(channels, Epoch { life: rand::random(), count: 0 });
        let (routes, sessions, brought, timer, waker) = Default::default();
        Self { address, state: State { lanes, routes, sessions, brought, timer, waker }.into() }
    }

    /// The address by which its peers name it.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Says how to reach each peer. Any other is dialled on the first channel, at the address that names it.
    pub fn set_routes(&self, routes: impl IntoIterator<Item = (SocketAddr, Routes)>) {
        let state = &mut *self.state.borrow_mut();
        state.routes = routes.into_iter().map(|(peer, routes)| (peer, routes.into())).collect();
        let changed = (state.sessions.iter())
            .filter_map(|(&peer, session)| {
                let routes = state.routes.get(&peer).filter(|&new| *new != session.routes)?;
                Some((peer, routes.clone()))
            })
            .collect::<Vec<_>>();
        for (peer, routes) in changed {
            state.change(peer, |session, lanes| session.reroute(routes, lanes));
        }
    }

    /// Dials `peer`, unless it is up or being dialled. That ends in [`Arrival::Up`] or [`Arrival::Down`].
    pub fn connect(&self, peer: SocketAddr) {
        self.state.borrow_mut().change(peer, |session, _| session.want());
    }

    /// Queues a frame, dialling if need be.
    pub fn send(&self, peer: SocketAddr, flow: u8, head: &[u8], parts: &[Bytes]) {
        let state = &mut *self.state.borrow_mut();
        match state.sessions.get_mut(&peer).filter(|session| session.is_up()) {
            Some(session) => session.send(flow, head, parts, &mut state.lanes),
            None => state.change(peer, |session, lanes| {
                session.want();
                session.send(flow, head, parts, lanes);
            }),
        }
    }

    /// The channel that a flow to a peer takes, or is about to, and whether that is all that the flow asks for.
    pub fn lane(&self, peer: SocketAddr, flow: u8) -> Option<(usize, bool)> {
        self.state.borrow().sessions.get(&peer)?.best(flow)
    }

    /// What has crossed each channel.
    pub fn traffic(&self) -> Vec<Traffic> {
        self.state.borrow().lanes.traffic.clone()
    }

    /// The peers that are up though a channel to them is down, each with that channel.
    pub fn failures(&self) -> Vec<(SocketAddr, usize)> {
        let state = self.state.borrow();
        let up = state.sessions.iter().filter(|(_, session)| session.is_up());
        up.flat_map(|(&peer, session)| session.failures().map(move |one| (peer, one))).collect()
    }

    /// Drives every channel, and appends what has come. It is ready if it appended any.
    pub fn poll(&self, cx: &mut Context, arrivals: &mut Vec<Arrival>) -> Poll<()> {
        let state = &mut *self.state.borrow_mut();
        let mut brought = std::mem::take(&mut state.brought);
        let waker = state.waker.take().filter(|waker| waker.will_wake(cx.waker()));
        for channel in 0..state.lanes.count() {
            let _ = state.lanes.channel(channel).poll(cx, &mut brought);
            brought.drain(..).for_each(|arrival| state.take(channel, arrival));
        }
        state.poll_chores(cx);
        (state.brought, state.waker) = (brought, waker.or_else(|| Some(cx.waker().clone())));
        if state.lanes.news.is_empty() {
            return Poll::Pending;
        }
        arrivals.append(&mut state.lanes.news);
        Poll::Ready(())
    }

    /// Sends what can go at once, and tells the peers that this end is gone.
    pub fn close(&self) {
        let lanes = &self.state.borrow().lanes;
        (0..lanes.count()).for_each(|channel| lanes.channel(channel).close());
    }
}

impl State {
    /// Does something to a peer's session, which is begun if there is none, and ended if nothing is left of it.
    fn change(&mut self, peer: SocketAddr, change: impl FnOnce(&mut Session, &mut Lanes)) {
        let (lanes, routes) = (&mut self.lanes, &self.routes);
        let unlisted = || Routes { addresses: vec![Some(peer)], rankings: Vec::new() }.into();
        let session = self.sessions.entry(peer).or_insert_with(|| {
            Session::begin(peer, routes.get(&peer).cloned().unwrap_or_else(unlisted), lanes)
        });
        change(session, lanes);
        if !session.settle(lanes) {
            self.sessions.remove(&peer);
            lanes.disown(peer);
        }
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    fn take(&mut self, channel: usize, arrival: Arrival) {
        match arrival {
            Arrival::Up(address) | Arrival::Down(address) => {
                let (place, is_up) =
                    (Place { channel, address }, matches!(arrival, Arrival::Up(_)));
                if let Some(peer) = self.lanes.set_linked(place, is_up) {
                    self.change(peer, |session, _| session.set_linked(channel, is_up));
                }
            }
            Arrival::Frame { from, mut head, payload } => {
                self.lanes.traffic[channel].count(true, head.len() + payload.len());
                let place = Place { channel, address: from };
                let owner = self.lanes.owner(place);
                match (Mark::take(&mut head), owner) {
                    (Some(Mark::Hello { home, mine, yours }), _) => {
                        if let Some(former) = owner.filter(|&owner| owner != home) {
                            self.change(former, |session, lanes| session.give_up(channel, lanes));
                        }
                        self.change(home, |session, lanes| {
                            session.greeted(place, mine, yours, lanes);
                        });
                    }
                    (Some(Mark::In(tag, note)), Some(peer)) => {
                        let Some(session) = self.sessions.get_mut(&peer) else { return };
                        if session.admit(channel, tag, &mut self.lanes) {
                            session.receive(channel, note, (head, payload), &mut self.lanes);
                        }
                    }
                    _ => {}
                }
            }
        }
    }

    fn poll_chores(&mut self, cx: &mut Context) {
        while self.lanes.has_chores {
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(TICK)));
            if timer.as_mut().poll(cx).is_pending() {
                return;
            }
            (self.timer, self.lanes.has_chores) = (None, false);
            self.sessions.values_mut().for_each(|session| session.do_chores(&mut self.lanes));
        }
    }
}
