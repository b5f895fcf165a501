//! A loop's dealings with other nodes: its channels, and which version each frame is for.

use std::cell::RefCell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tactus_adapters::{Wiring, offer, routes};
use tactus_bond::Traffic;
use tactus_engine::Engine;
use tactus_link::{Arrival, Berth, Landing};
use tactus_model::{Member, Offer};
use tactus_mom::Admission;
use tactus_pool::{Health, Pools, Turn};
use tactus_relay::{Backend, Identity, Mail, Pier, Port, Readers, Relay, Source};

use tokio::sync::watch;
use tokio::task::{consume_budget, spawn_local};

use crate::caller::Caller;
use crate::pump::State;

/// How long after a dial has failed the next begins.
const REDIAL: Duration = Duration::from_millis(50);

pub(crate) struct Exchange {
    port: RefCell<Option<Rc<Port>>>,
    /// The loop's class, and what its channels are to other nodes.
    offers: RefCell<(String, Vec<Offer>)>,
    pier: Rc<RefCell<Pier>>,
    readers: Readers,
    members: watch::Receiver<Arc<[Member]>>,
    /// By the id of their version, oldest first. A new secret makes a second of the same version.
    installs: RefCell<FxHashMap<u64, Vec<Weak<RefCell<State>>>>>,
}

impl Exchange {
    /// Call it on the loop.
    pub fn start(mut members: watch::Receiver<Arc<[Member]>>) -> Rc<Self> {
        let exchange = Rc::new_cyclic(|own: &Weak<Self>| {
            let own = own.clone();
            let readers = Readers::new(move |mail| {
                if let Some(own) = own.upgrade() {
                    own.deliver(mail, Instant::now());
                }
            });
            Self {
                port: None.into(),
                offers: RefCell::default(),
                pier: Rc::default(),
                readers,
                members: members.clone(),
                installs: RefCell::default(),
            }
        });
        let own = exchange.clone();
        spawn_local(async move {
            while members.changed().await.is_ok() {
                own.reroute();
                own.all().iter().for_each(|state| own.introduce(&mut state.borrow_mut()));
            }
        });
        exchange
    }

    /// Returns where each channel listens.
    pub fn open(self: &Rc<Self>, wiring: Wiring) -> anyhow::Result<Vec<SocketAddr>> {
        let (bond, addresses) = wiring.bond(&(self.clone() as _))?;
        let offers =
            wiring.file.channels.iter().map(|settings| offer(settings, [].into())).collect();
        let port = Rc::new(Port::new(bond));
        self.offers.replace((wiring.class, offers));
        self.port.replace(Some(port.clone()));
        self.reroute();
        spawn_local(self.clone().drive(port));
        Ok(addresses)
    }

    fn reroute(&self) {
        let ((class, ours), members) = (&*self.offers.borrow(), self.members.borrow().clone());
        let to =
            |other: &Member| Some((other.address(class)?, routes(ours, &other.channels, class)));
        if let Some(port) = &*self.port.borrow() {
            port.bond().set_routes(members.iter().filter_map(to));
        }
    }

    /// The peers that are up though a channel to them is down, each with that channel's place.
    pub fn failures(&self) -> Vec<(SocketAddr, usize)> {
        self.port.borrow().iter().flat_map(|port| port.bond().failures()).collect()
    }

    /// What has crossed each channel.
    pub fn traffic(&self) -> Vec<Traffic> {
        self.port.borrow().iter().flat_map(|port| port.bond().traffic()).collect()
    }

    /// Lets no retired version wait for other nodes any longer.
    pub fn stop_lingering(&self) {
        self.all().iter().for_each(|state| state.borrow_mut().stop_lingering());
    }

    /// Tells the other nodes that this one is gone. The future ends when the backends know too.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        self.port.take().into_iter().for_each(|port| port.bond().close());
        self.readers.gone()
    }

    /// A version needs none on a node that is alone, unless it has a backend.
    pub fn relay(
        &self,
        identity: Identity,
        backend: Option<Backend>,
        admission: &Admission,
    ) -> Option<Relay> {
        let admission = admission.clone();
        Some(match backend {
            Some(backend) => Relay::via(identity, admission, backend),
            None => Relay::direct(identity, admission, self.port.borrow().clone()?),
        })
    }

    /// Gives an install the mail of its version, for as long as it lasts.
    pub fn register(&self, version: u64, state: &Rc<RefCell<State>>) {
        self.introduce(&mut state.borrow_mut());
        let mut installs = self.installs.borrow_mut();
        installs.retain(|_, states| {
            states.retain(|state| state.strong_count() > 0);
            !states.is_empty()
        });
        installs.entry(version).or_default().push(Rc::downgrade(state));
    }

    fn introduce(&self, state: &mut State) {
        let members = self.members.borrow().clone();
        if let Some(relay) = &mut state.relay {
            relay.set_members(&members, &self.readers, &mut state.broker);
        }
        state.wake();
    }

    async fn drive(self: Rc<Self>, port: Rc<Port>) {
        let mut arrivals = Vec::new();
        loop {
            poll_fn(|cx| port.bond().poll(cx, &mut arrivals)).await;
            let now = Instant::now();
            for arrival in arrivals.drain(..) {
                match arrival {
                    Arrival::Frame { from, head, payload } => {
                        let mail = Mail::open(head, payload, Source::Peer(port.clone(), from));
                        if let Some(mut mail) = mail {
                            mail.moor(&mut self.pier.borrow_mut());
                            self.deliver(mail, now);
                        }
                    }
                    Arrival::Up(peer) => self.set_up(&port, peer, true),
                    Arrival::Down(peer) => {
                        self.set_up(&port, peer, false);
                        spawn_local(self.clone().redial(port.clone()));
                    }
                }
            }
            consume_budget().await;
        }
    }

    async fn redial(self: Rc<Self>, port: Rc<Port>) {
        tokio::time::sleep(REDIAL).await;
        let members = self.members.borrow().clone();
        let class = &self.offers.borrow().0;
        port.redial(|peer| members.iter().any(|one| one.address(class) == Some(peer)));
    }

    fn set_up(&self, port: &Port, peer: SocketAddr, is_up: bool) {
        if port.set_up(peer, is_up) {
            for state in self.all() {
                act(&state, Instant::now(), |relay, _, turn| relay.set_up(peer, is_up, turn));
            }
        }
    }

    fn deliver(&self, mut mail: Mail, now: Instant) {
        let installs = self.installs.borrow();
        let installs = installs.get(&mail.version).map_or(&[][..], Vec::as_slice);
        let newest_first = installs.iter().rev().filter_map(Weak::upgrade);
        let serves = |state: &Rc<RefCell<State>>| {
            let state = state.borrow();
            !state.retired && state.pools.health() == Health::Serving
        };
        let has_choice = mail.is_job() && installs.len() > 1;
        let best = has_choice.then(|| newest_first.clone().find(serves)).flatten();
        for state in best.into_iter().chain(newest_first) {
            match act(&state, now, |relay, parts, turn| relay.receive(mail, parts, turn)) {
                Some(Some(unwanted)) => mail = unwanted,
                _ => return,
            }
        }
        mail.bounce();
    }

    fn all(&self) -> Vec<Rc<RefCell<State>>> {
        self.installs.borrow().values().flatten().filter_map(Weak::upgrade).collect()
    }
}

impl Landing for Exchange {
    fn berth(&self, head: &[u8], len: usize) -> Option<Berth> {
        let installs = self.installs.borrow();
        let newest =
            installs.get(&Mail::version_of(head)?)?.iter().rev().find_map(Weak::upgrade)?;
        let was_empty = self.pier.borrow().is_empty();
        let berth = self.pier.borrow_mut().berth(
            newest.borrow().relay.as_ref()?.arena(),
            len,
            Instant::now(),
        )?;
        if was_empty {
            let pier = self.pier.clone();
            spawn_local(async move {
                while !pier.borrow().is_empty() {
                    tokio::time::sleep(Pier::IDLE / 2).await;
                    pier.borrow_mut().sweep(Instant::now());
                }
            });
        }
        Some(berth)
    }
}

/// Has a version's relay do something, and its pump take it from there.
fn act<T>(
    state: &RefCell<State>,
    now: Instant,
    act: impl FnOnce(&mut Relay, (&mut Engine<Caller>, &Pools), &mut Turn) -> T,
) -> Option<T> {
    let state = &mut *state.borrow_mut();
    state.wake();
    let State { engine, broker, pools, relay, reports, .. } = state;
    let mut turn = Turn { now, broker, reports, next: None };
    Some(act(relay.as_mut()?, (engine, pools), &mut turn))
}
