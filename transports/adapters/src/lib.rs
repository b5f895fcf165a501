//! From the node file's `[[channel]]` tables to channels that run.

mod needs;

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use tactus_abi::Request;
use tactus_bond::{Bond, Routes};
use tactus_link::{Channel, ClusterKey, Datagram, Landing, Link, Qos};
use tactus_model::{Adapter, BEST_EFFORT, ChannelSettings, Gates, NodeFile, Offer, Wish};
use tactus_plugin::{Datagrams, Frames, Plugin};
use tactus_tsn::qdiscs::{self, Root};
use tactus_tsn::{Bookings, Launcher, Shaper};
use tactus_udp::Udp;

pub use crate::needs::{Need, needs};

/// Expedited Forwarding, and the highest socket priority that needs no privilege.
const REALTIME: Qos = Qos { dscp: 46, priority: 6 };
const ORDINARY: Qos = Qos { dscp: 0, priority: 0 };

/// What one class's channels are made from.
pub struct Wiring {
    /// It has the class.
    pub file: NodeFile,
    /// The class's name.
    pub class: String,
    /// The cluster's.
    pub key: ClusterKey,
    /// The same for all the node's classes.
    pub tallies: Arc<Tallies>,
}

/// What the gates of a node's classes keep between them.
#[derive(Default)]
pub struct Tallies {
    /// The packets that the kernel has dropped as too late for their window.
    pub missed: Arc<AtomicU64>,
    /// By channel and window. It is locked only to open a channel.
    bookings: Mutex<BTreeMap<(Adapter, usize), Bookings>>,
}

/// A channel, or an adapter that the link protocol has yet to make one of.
pub enum Opened {
    /// With its gates, if it has any.
    Datagram(Box<dyn Datagram>),
    /// It is reliable by itself.
    Channel(Box<dyn Channel>),
}

impl Wiring {
    /// Opens them all, and says where each listens. Call it on the class's loop.
    pub fn bond(&self, landing: &Rc<dyn Landing>) -> Result<(Bond, Vec<SocketAddr>)> {
        let channel = |settings| match self.open(settings, landing)? {
            Opened::Datagram(adapter) => Ok(Box::new(Link::new(adapter, &self.key)?) as _),
            Opened::Channel(channel) => Ok(channel),
        };
        let channels: Vec<Box<dyn Channel>> =
            self.file.channels.iter().map(channel).collect::<Result<_>>()?;
        let addresses = channels.iter().map(|channel| channel.address()).collect();
        Ok((Bond::new(channels), addresses))
    }

    /// Opens one.
    pub fn open(&self, settings: &ChannelSettings, landing: &Rc<dyn Landing>) -> Result<Opened> {
        let (class, adapter) = (&self.class, &settings.adapter);
        let address = (settings.address(class, &self.file.classes))
            .with_context(|| format!("the ports of the `{adapter}` channel would pass 65535"))?;
        self.open_at(settings, address, landing).with_context(|| {
            format!("class `{class}` cannot open its `{adapter}` channel on {address}")
        })
    }

    fn open_at(
        &self,
        settings: &ChannelSettings,
        address: SocketAddr,
        landing: &Rc<dyn Landing>,
    ) -> Result<Opened> {
        let is_realtime = self.file.classes.0[&self.class].schedule.policy.is_realtime();
        let (qos, mut gates) =
            (if is_realtime { REALTIME } else { ORDINARY }, settings.gates.as_ref());
        let mut adapter: Box<dyn Datagram> = if settings.adapter.is_plugin() {
            let plugin = Plugin::load(&library(settings)?)?;
            let (settings, secret) = (settings.settings.clone(), self.key.derive("plugin"));
            let mut end = plugin.open(Request { address, settings, secret })?;
            if plugin.is_reliable() {
                ensure!(gates.is_none(), "only an adapter that moves datagrams can have gates");
                end.set_qos(qos)?;
                return Ok(Opened::Channel(Box::new(Frames::new(end, landing.clone()))));
            }
            Box::new(Datagrams::from(end))
        } else {
            let udp = Udp::open(UdpSocket::bind(address)?, ORDINARY)?;
            let is_kernels = has_qdiscs(settings)?;
            match gates.take_if(|_| is_kernels) {
                Some(gates) if gates.window_of(&self.class) != gates.window_of(BEST_EFFORT) => {
                    Box::new(Launcher::new(udp, gates, &self.class, self.tallies.missed.clone())?)
                }
                // It goes with all other traffic, which needs no launch time.
                _ => Box::new(udp),
            }
        };
        adapter.set_qos(qos)?;
        Ok(Opened::Datagram(match gates {
            Some(gates) => {
                let mut all = self.tallies.bookings.lock().unwrap_or_else(PoisonError::into_inner);
                let window = all.entry((settings.adapter.clone(), gates.window_of(&self.class)));
                Box::new(Shaper::new(adapter, gates, &self.class, window.or_default().clone())?)
            }
            None => adapter,
        }))
    }
}

fn library(settings: &ChannelSettings) -> std::io::Result<PathBuf> {
    settings.library.clone().map_or_else(|| tactus_plugin::locate(settings.adapter.name()), Ok)
}

/// The interface and the gates of a channel that the kernel can keep to its windows.
pub fn kernel_gates(settings: &ChannelSettings) -> Option<(&str, &Gates)> {
    settings
        .interface
        .as_deref()
        .zip(settings.gates.as_ref())
        .filter(|_| settings.adapter == Adapter::Tsn)
}

/// Whether it does. A host where `tc` cannot say has had no `tsn apply`.
fn has_qdiscs(settings: &ChannelSettings) -> Result<bool> {
    let Some((interface, gates)) = kernel_gates(settings) else { return Ok(false) };
    match qdiscs::root(interface, gates) {
        Ok(Root::Outdated) => {
            bail!("{interface} has other gates than the node file; run `tactus tsn apply` again")
        }
        root => Ok(root.is_ok_and(|root| root == Root::Current)),
    }
}

/// What other nodes are told of a channel, whose classes listen at these addresses.
pub fn offer(settings: &ChannelSettings, addresses: BTreeMap<String, SocketAddr>) -> Offer {
    Offer { adapter: settings.adapter.clone(), gated: settings.gates.is_some(), addresses }
}

/// How one class reaches another node, for each wish at its [index](Wish::index).
pub fn routes(ours: &[Offer], theirs: &[Offer], class: &str) -> Routes {
    let mut addresses = vec![None; ours.len()];
    for lane in Wish::default().lanes(ours, theirs) {
        addresses[lane.ours] = theirs[lane.theirs].addresses.get(class).copied();
    }
    let ranking = |index| {
        Wish::at(index).lanes(ours, theirs).iter().map(|lane| (lane.ours, lane.suits)).collect()
    };
    Routes { addresses, rankings: (0..Wish::COUNT).map(ranking).collect() }
}
