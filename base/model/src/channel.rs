//! The `[[channel]]` tables of the node file.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::class::{BEST_EFFORT, Classes, STRICT};
use crate::file::Words;
use crate::gates::{Gates, GatesTable};
use crate::mistake::Mistake;
use crate::node_file::parse_address;
use crate::spanned::Spanned;
use crate::units::Time;
use crate::validate::{count, is_name};

/// A way to move events between nodes. A node's first channel in this order gives it its address.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Adapter {
    /// An ordinary socket.
    Udp,
    /// The same, behind gates.
    Tsn,
    /// AF_XDP.
    Xdp,
    /// DPDK.
    Dpdk,
    /// RDMA.
    Rdma,
    /// Someone else's plugin, by its name.
    #[serde(untagged)]
    Other(String),
}

impl Adapter {
    /// Those that come with Tactus.
    pub const OWN: [Self; 5] = [Self::Udp, Self::Tsn, Self::Xdp, Self::Dpdk, Self::Rdma];

    /// As the node file has it.
    pub fn name(&self) -> &str {
        match self {
            Self::Udp => "udp",
            Self::Tsn => "tsn",
            Self::Xdp => "xdp",
            Self::Dpdk => "dpdk",
            Self::Rdma => "rdma",
            Self::Other(name) => name,
        }
    }

    /// Whether it is loaded at run time.
    pub fn is_plugin(&self) -> bool {
        !matches!(self, Self::Udp | Self::Tsn)
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A checked `[[channel]]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ChannelSettings {
    /// No other channel of the node has it.
    pub adapter: Adapter,
    /// The plugin's file, if the node file gives its path.
    pub library: Option<PathBuf>,
    /// The address of the first class.
    pub listen: SocketAddr,
    /// The network interface that it uses.
    pub interface: Option<String>,
    /// The VLAN device on that, which has the address.
    pub vlan: Option<String>,
    /// When each class may send.
    pub gates: Option<Gates>,
    /// Where the gates' time comes from.
    pub ptp: Option<Ptp>,
    /// What a plugin is told. A key may come several times.
    pub settings: Vec<(String, String)>,
}

/// The ptp4l that keeps this host's time.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { grandmaster = true }")]
pub struct Ptp {
    /// Its management socket.
    pub socket: PathBuf,
    /// Whether this host may be the source of the network's time.
    pub grandmaster: bool,
}

impl Default for Ptp {
    fn default() -> Self {
        Self { socket: "/var/run/ptp4l".into(), grandmaster: false }
    }
}

impl ChannelSettings {
    /// Where a class is to listen: best effort first, strict on the next port, then the others.
    pub fn address(&self, class: &str, classes: &Classes) -> Option<SocketAddr> {
        let own = classes.0.keys().filter(|name| ![BEST_EFFORT, STRICT].contains(&name.as_str()));
        let mut all = [BEST_EFFORT, STRICT].into_iter().chain(own.map(String::as_str));
        let place = u16::try_from(all.position(|name| name == class)?).ok()?;
        let port =
            if self.listen.port() == 0 { 0 } else { self.listen.port().checked_add(place)? };
        Some(SocketAddr::new(self.listen.ip(), port))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [[channel]] table, in double brackets")]
pub(crate) struct ChannelTable {
    adapter: Spanned<String>,
    listen: Spanned<String>,
    interface: Option<Spanned<String>>,
    vlan: Option<Spanned<String>>,
    gates: Option<Spanned<GatesTable>>,
    ptp: Option<Spanned<Ptp>>,
    queue: Option<Spanned<i64>>,
    device: Option<Spanned<String>>,
    eal: Option<Spanned<Words>>,
    gateway: Option<Spanned<String>>,
    spin: Option<Spanned<Time>>,
    cpu: Option<Spanned<i64>>,
    trusted_fabric: Option<Spanned<bool>>,
    peers: Option<Spanned<i64>>,
    settings: Option<Spanned<BTreeMap<String, String>>>,
}

/// Checks them all, and puts the node's own address first.
pub(crate) fn channels(
    tables: Vec<Spanned<ChannelTable>>,
    classes: &Classes,
) -> Result<Vec<ChannelSettings>, Mistake> {
    let mut all = Vec::<ChannelSettings>::new();
    for table in tables.into_iter().map(Spanned::into_inner) {
        let (at, channel) = (table.adapter.span(), table.check(classes)?);
        if all.iter().any(|other| other.adapter == channel.adapter) {
            let cause = format!("the node has a `{}` channel already", channel.adapter);
            return Err(Mistake::new(at, cause, "remove one of them"));
        }
        all.push(channel);
    }
    all.sort_by(|a, b| a.adapter.cmp(&b.adapter));
    Ok(all)
}

impl ChannelTable {
    fn check(self, classes: &Classes) -> Result<ChannelSettings, Mistake> {
        let (adapter, library) = adapter(&self.adapter)?;
        self.check_keys(&adapter)?;
        let listen = listen(&self.listen, &adapter)?;
        let [interface, vlan] =
            [self.interface, self.vlan].map(|name| name.map(device).transpose());
        let (interface, vlan) = (interface?, vlan?);

        let number = |value, key, range| Ok(count(value, key, range)?.map(|n| n.to_string()));
        let own: [(_, Result<_, Mistake>); 7] = [
            ("interface", Ok(interface.clone())),
            ("queue", number(self.queue, "queue", 0..=1023)),
            ("device", Ok(self.device.map(Spanned::into_inner))),
            ("gateway", self.gateway.map(gateway).transpose()),
            ("spin_us", Ok(self.spin.map(|spin| spin.get_ref().0.as_micros().to_string()))),
            ("cpu", number(self.cpu, "cpu", 0..=1023)),
            ("peers", number(self.peers, "peers", 1..=1024)),
        ];
        let mut settings = Vec::from_iter(self.settings.into_iter().flat_map(Spanned::into_inner));
        for (key, value) in own {
            settings.extend(value?.map(|value| (key.into(), value)));
        }
        let eal = self.eal.into_iter().flat_map(|words| words.into_inner().0);
        settings.extend(eal.map(|word| ("eal".into(), word)));

        let gates = self.gates.map(|table| table.into_inner().check(classes)).transpose()?;
        let ptp = self.ptp.map(Spanned::into_inner);
        Ok(ChannelSettings { adapter, library, listen, interface, vlan, gates, ptp, settings })
    }

    /// Checks that it has the keys that its adapter needs, and none that are another's.
    fn check_keys(&self, adapter: &Adapter) -> Result<(), Mistake> {
        fn at<T>(value: &Option<Spanned<T>>) -> Option<Range<usize>> {
            value.as_ref().map(Spanned::span)
        }
        let (needed, optional): (&[&str], &[&str]) = match adapter {
            Adapter::Udp => (&[], &["gates", "ptp", "interface"]),
            Adapter::Tsn => (&["interface", "gates"], &["vlan", "ptp"]),
            Adapter::Xdp => (&["interface"], &["queue", "gates", "ptp"]),
            Adapter::Dpdk => {
                (&["device"], &["eal", "gateway", "spin", "cpu", "gates", "ptp", "interface"])
            }
            Adapter::Rdma => (&[], &["trusted_fabric", "peers"]),
            Adapter::Other(_) => (&[], &["settings", "gates", "ptp", "interface"]),
        };
        for (key, span) in [
            ("interface", at(&self.interface)),
            ("vlan", at(&self.vlan)),
            ("gates", at(&self.gates)),
            ("ptp", at(&self.ptp)),
            ("queue", at(&self.queue)),
            ("device", at(&self.device)),
            ("eal", at(&self.eal)),
            ("gateway", at(&self.gateway)),
            ("spin", at(&self.spin)),
            ("cpu", at(&self.cpu)),
            ("trusted_fabric", at(&self.trusted_fabric)),
            ("peers", at(&self.peers)),
            ("settings", at(&self.settings)),
        ] {
            match span {
                None if needed.contains(&key) => {
                    let cause = format!("a `{adapter}` channel needs `{key}`");
                    return Err(Mistake::new(self.adapter.span(), cause, "add it"));
                }
                Some(span) if !needed.contains(&key) && !optional.contains(&key) => {
                    let cause = format!("a `{adapter}` channel has no `{key}`");
                    return Err(Mistake::new(span, cause, "remove it"));
                }
                _ => {}
            }
        }
        let is_trusted = self.trusted_fabric.as_ref().is_some_and(|said| *said.get_ref());
        if *adapter == Adapter::Rdma && !is_trusted {
            let help = "add `trusted_fabric = true`, if only the cluster can reach that network";
            return Err(Mistake::new(self.adapter.span(), "RDMA is not encrypted", help));
        }
        Ok(())
    }
}

/// A plugin that is given by its path has the name in `libtactus_NAME.so`, or else the file's.
fn adapter(text: &Spanned<String>) -> Result<(Adapter, Option<PathBuf>), Mistake> {
    let word = text.get_ref();
    let path = (word.contains('/') || word.ends_with(".so")).then(|| Path::new(word));
    let name = path.and_then(|path| path.file_stem()?.to_str()).unwrap_or(word);
    let name = name.trim_start_matches("libtactus_");
    let own = Adapter::OWN;
    let names = own.each_ref().map(Adapter::name);
    let is_slip = names.iter().any(|own| strsim::osa_distance(&name.to_lowercase(), own) <= 1);
    match own.iter().find(|own| own.name() == name) {
        Some(own) if path.is_none() || own.is_plugin() => Ok((own.clone(), path.map(Into::into))),
        None if is_name(name) && (path.is_some() || !is_slip) => {
            Ok((Adapter::Other(name.into()), path.map(Into::into)))
        }
        _ => {
            let cause = format!("`{word}` is no adapter");
            Err(Mistake::new(text.span(), cause, Mistake::suggest(name, &names)))
        }
    }
}

fn listen(text: &Spanned<String>, adapter: &Adapter) -> Result<SocketAddr, Mistake> {
    let wrong = |cause: &str, help: &str| Mistake::new(text.span(), cause, help);
    let address =
        parse_address(text.get_ref()).map_err(|help| wrong("this is not an address", help))?;
    if address.ip().is_unspecified() {
        let help = "give the address at which they reach this machine";
        Err(wrong("the other nodes cannot send to this address", help))
    } else if address.is_ipv6() && matches!(adapter, Adapter::Xdp | Adapter::Dpdk) {
        Err(wrong("this adapter speaks IPv4 alone", "give an IPv4 address"))
    } else if address.port() == 0 && *adapter == Adapter::Dpdk {
        Err(wrong("DPDK has no kernel to pick a port", "give one, such as 7400"))
    } else {
        Ok(address)
    }
}

/// Such a name is safe as a word of a command, and in a path.
fn device(name: Spanned<String>) -> Result<String, Mistake> {
    if name.get_ref().len() < 16 && is_name(&name.get_ref().replace('.', "_")) {
        return Ok(name.into_inner());
    }
    Err(Mistake::new(name.span(), "this is no interface's name", "`ip link` lists them"))
}

fn gateway(text: Spanned<String>) -> Result<String, Mistake> {
    let is_sound = text.get_ref().split_once('/').is_some_and(|(address, bits)| {
        address.parse::<Ipv4Addr>().is_ok() && matches!(bits.parse(), Ok(1..=32u8))
    });
    let help = r#"give the router's address with the length of the prefix, as "10.0.0.1/24""#;
    let wrong = Mistake::new(text.span(), "this is not a gateway", help);
    is_sound.then(|| text.into_inner()).ok_or(wrong)
}
