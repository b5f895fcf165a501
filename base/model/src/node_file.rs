//! The node file: who the node is, its classes, its certificate, and what it grants to workflows.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tactus_host::{Policy, Schedule};

use crate::channel::{ChannelSettings, ChannelTable, channels};
use crate::class::{BEST_EFFORT, Class, Classes, Limits, STRICT};
use crate::cluster::{Labels, NODE_LABEL, Role};
use crate::file::Words;
use crate::mistake::Mistake;
use crate::servers::{BackendTable, ClusterSettings, ClusterTable, Via};
use crate::spanned::Spanned;
use crate::telemetry::{Telemetry, TelemetryTable};
use crate::units::{Rate, Size, Time};
use crate::validate::{count, labels, name, read_toml, size, time, topic_name};

/// A checked node file. The default is a node with no file.
#[derive(Debug, Clone)]
pub struct NodeFile {
    /// What the node calls itself.
    pub name: Option<String>,
    /// The parts that it plays.
    pub roles: BTreeSet<Role>,
    /// What `on` selects it by, beside its name.
    pub labels: Labels,
    /// With it, the node has a name and a channel.
    pub cluster: Option<ClusterSettings>,
    /// How it reaches other nodes. The first gives it its address.
    pub channels: Vec<ChannelSettings>,
    /// By the name that `via` gives.
    pub backends: BTreeMap<String, Via>,
    /// The built-in ones and the file's.
    pub classes: Classes,
    /// By workflow.
    pub grants: BTreeMap<String, Grants>,
    /// With it, the ports speak TLS.
    pub tls: Option<Tls>,
    /// Those that it describes. Any other has the default settings.
    pub topics: BTreeMap<String, TopicSettings>,
    /// Where programs on this host attach, if not in the state folder.
    pub socket: Option<PathBuf>,
    /// What it records.
    pub telemetry: Telemetry,
}

/// A `[topic.NAME]` table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopicSettings {
    /// The class on whose loop it is.
    pub class: String,
    /// How many of its last events a new subscriber gets.
    pub keep: usize,
}

impl Default for TopicSettings {
    fn default() -> Self {
        Self { class: BEST_EFFORT.into(), keep: 0 }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [topic.NAME] table")]
struct TopicTable {
    /// The class on whose loop it is.
    qos: Option<Spanned<String>>,
    /// How many of its last events a new subscriber gets.
    keep: Option<Spanned<i64>>,
}

/// What one workflow may reach beyond its sandbox. Paths are absolute.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Grants {
    /// Files and folders to read.
    pub read: Vec<PathBuf>,
    /// Files and folders to read and write.
    pub write: Vec<PathBuf>,
    /// Devices, or folders of them.
    pub devices: Vec<PathBuf>,
    /// The names of containers to enter.
    pub containers: Vec<String>,
}

/// Two PEM files, from the node file's folder.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [tls] table with `cert` and `key`")]
pub struct Tls {
    /// The certificate, and then those that vouch for it.
    pub cert: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [grant.WORKFLOW] table")]
struct GrantTable {
    read: Option<Spanned<Words>>,
    write: Option<Spanned<Words>>,
    devices: Option<Spanned<Words>>,
    containers: Option<Words>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "A Tactus node")]
pub(crate) struct Document {
    /// Also the label `node`.
    name: Option<Spanned<String>>,
    /// The parts that it plays in a cluster.
    roles: Option<Spanned<BTreeSet<Role>>>,
    /// What `on` selects it by.
    #[serde(default)]
    labels: BTreeMap<Spanned<String>, Spanned<String>>,
    /// How it finds the other nodes.
    cluster: Option<Spanned<ClusterTable>>,
    /// How it reaches them.
    #[serde(default)]
    channel: Vec<Spanned<ChannelTable>>,
    /// The servers that `via` can name.
    #[serde(default)]
    backend: BTreeMap<Spanned<String>, BackendTable>,
    /// Classes beside `strict` and `best-effort`, and changes to those.
    #[serde(default)]
    class: BTreeMap<Spanned<String>, ClassTable>,
    /// What each workflow may reach beyond its sandbox.
    #[serde(default)]
    grant: BTreeMap<Spanned<String>, GrantTable>,
    /// With it, the ports speak TLS.
    tls: Option<Tls>,
    /// Topics that differ from the default.
    #[serde(default)]
    topic: BTreeMap<Spanned<String>, TopicTable>,
    /// Where programs on this host attach.
    socket: Option<PathBuf>,
    /// What it records beside its counters.
    #[serde(default)]
    telemetry: TelemetryTable,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [class.NAME] table")]
struct ClassTable {
    policy: Option<Kind>,
    priority: Option<Spanned<i64>>,
    nice: Option<Spanned<i64>>,
    runtime: Option<Spanned<Time>>,
    period: Option<Spanned<Time>>,
    cpus: Option<Spanned<Vec<usize>>>,
    listen: Option<Spanned<String>>,
    rate: Option<Rate>,
    concurrency: Option<Spanned<i64>>,
    workers: Option<Spanned<i64>>,
    connections: Option<Spanned<i64>>,
    bytes: Option<Spanned<Size>>,
}

#[derive(Deserialize, Clone, Copy, PartialEq, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Fifo,
    Rr,
    Other,
    Batch,
    Idle,
    Deadline,
}

impl Default for NodeFile {
    fn default() -> Self {
        Self::parse("", None).expect("every key is optional")
    }
}

impl Document {
    /// Checks that the keys which only mean something together are all there.
    fn check_membership(&self) -> Result<(), Mistake> {
        let is_alone = self.cluster.is_none();
        let cluster = self.cluster.as_ref().map(Spanned::span);
        let roles = |is_wrong: &dyn Fn(usize) -> bool| {
            self.roles.as_ref().filter(|roles| is_wrong(roles.get_ref().len())).map(Spanned::span)
        };
        let faults = [
            (roles(&|count| count == 0), "`roles` is empty", "leave it out to have every role"),
            (
                roles(&|count| is_alone && count < Role::ALL.len()),
                "a node that is alone needs every role",
                "add a [cluster], or remove `roles`",
            ),
            (
                self.labels.keys().find(|key| key.get_ref() == NODE_LABEL).map(Spanned::span),
                "this label is the node's name",
                "set `name` at the top of the file",
            ),
            (
                cluster.clone().filter(|_| self.name.is_none()),
                "a node of a cluster needs a name",
                "set `name` at the top of the file",
            ),
            (
                cluster.filter(|_| self.channel.is_empty()),
                "a node of a cluster needs a channel",
                r#"add a [[channel]] with adapter = "udp" and listen = "ADDRESS:7400""#,
            ),
            (
                self.channel.first().filter(|_| is_alone).map(Spanned::span),
                "a node that is alone has no use for a channel",
                "add a [cluster], or remove this",
            ),
        ];
        let mut mistakes =
            faults.into_iter().filter_map(|(at, cause, help)| Some(Mistake::new(at?, cause, help)));
        mistakes.next().map_or(Ok(()), Err)
    }
}

impl NodeFile {
    /// Reads and checks a node file, for a host that has these `cpus`.
    pub fn parse(source: &str, cpus: Option<&[usize]>) -> Result<Self, Mistake> {
        let document: Document = read_toml(source)?;
        document.check_membership()?;
        let mut classes = Classes::default();
        for (key, table) in document.class {
            let (at, key) = (key.span(), name(key)?);
            let class = class(&key, at, table, cpus)?;
            classes.0.insert(key, class);
        }
        let mut grants = BTreeMap::new();
        for (key, GrantTable { read, write, devices, containers }) in document.grant {
            grants.insert(
                name(key)?,
                Grants {
                    read: paths(read)?,
                    write: paths(write)?,
                    devices: paths(devices)?,
                    containers: containers.map(|names| names.0).unwrap_or_default(),
                },
            );
        }
        let mut topics = BTreeMap::new();
        for (key, TopicTable { qos, keep }) in document.topic {
            qos.iter().try_for_each(|qos| classes.find(qos.get_ref(), qos.span()).map(drop))?;
            let class = qos.map_or(BEST_EFFORT.into(), Spanned::into_inner);
            topics.insert(
                topic_name(key)?,
                TopicSettings { class, keep: count(keep, "keep", 0..=1000)?.unwrap_or(0) },
            );
        }
        let backend = |(key, table): (_, BackendTable)| Ok((name(key)?, table.check()?));

        Ok(Self {
            name: document.name.map(name).transpose()?,
            roles: document.roles.map_or(Role::ALL.into(), Spanned::into_inner),
            labels: labels(document.labels)?,
            cluster: document.cluster.map(|table| table.into_inner().check()).transpose()?,
            channels: channels(document.channel, &classes)?,
            backends: document.backend.into_iter().map(backend).collect::<Result<_, Mistake>>()?,
            classes,
            grants,
            tls: document.tls,
            topics,
            socket: document.socket,
            telemetry: document.telemetry.check()?,
        })
    }

    /// The files that it names, each from the node file's folder. No function may read them.
    pub fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let pems = self.tls.iter_mut().flat_map(|tls| [&mut tls.cert, &mut tls.key]);
        let cluster = (self.cluster.iter_mut())
            .flat_map(|cluster| cluster.nats.files().chain([&mut cluster.key_file]));
        let backends = self.backends.values_mut().filter_map(|backend| match backend {
            Via::Nats(nats) => Some(nats.files()),
            _ => None,
        });
        let plugins = self.channels.iter_mut().filter_map(|channel| channel.library.as_mut());
        pems.chain(cluster).chain(backends.flatten()).chain(plugins).chain(&mut self.socket)
    }
}

fn paths(listed: Option<Spanned<Words>>) -> Result<Vec<PathBuf>, Mistake> {
    let Some(listed) = listed else { return Ok(Vec::new()) };
    match listed.get_ref().0.iter().find(|path| !path.starts_with('/') || path.contains('\0')) {
        Some(path) => Err(Mistake::new(
            listed.span(),
            format!("{path:?} is not an absolute path"),
            "write it from `/`",
        )),
        None => Ok(listed.into_inner().0.into_iter().map(PathBuf::from).collect()),
    }
}

fn class(
    name: &str,
    at: Range<usize>,
    mut table: ClassTable,
    host: Option<&[usize]>,
) -> Result<Class, Mistake> {
    let policy = policy(name, at, &mut table)?;
    let mut cpus = Vec::new();
    if let Some(listed) = table.cpus {
        let wrong = |cause: String, help: String| Err(Mistake::new(listed.span(), cause, help));
        cpus.extend(listed.get_ref());
        if cpus.is_empty() {
            return wrong("`cpus` is empty".into(), "leave it out to use every core".into());
        } else if let Some(host) = host
            && let Some(cpu) = cpus.iter().find(|cpu| !host.contains(cpu))
        {
            return wrong(format!("this node has no core {cpu}"), format!("choose from {host:?}"));
        }
        cpus.sort_unstable();
        cpus.dedup();
    }
    let limits = Limits {
        rate: table.rate,
        concurrency: count(table.concurrency, "concurrency", 1..=1 << 20)?,
        workers: count(table.workers, "workers", 1..=1 << 20)?,
        connections: count(table.connections, "connections", 1..=1 << 20)?,
        bytes: size(table.bytes, "bytes", 1..=1 << 40)?,
    };
    let listen = table.listen.map(|listen| address(name, &listen)).transpose()?;
    Ok(Class { schedule: Schedule { policy, cpus }, listen, limits })
}

fn policy(name: &str, at: Range<usize>, table: &mut ClassTable) -> Result<Policy, Mistake> {
    let missing =
        |key, help| Mistake::new(at.clone(), format!("class `{name}` needs `{key}`"), help);
    let built_in = Classes::default().0.remove(name).map(|class| class.schedule.policy);
    let usual = built_in.map(|policy| if policy.is_realtime() { Kind::Fifo } else { Kind::Other });
    let kinds = "add one of fifo, rr, deadline, other, batch and idle";
    let kind = table.policy.or(usual).ok_or_else(|| missing("policy", kinds))?;

    use Kind::*;
    for (key, span, kinds) in [
        ("priority", table.priority.as_ref().map(Spanned::span), &[Fifo, Rr][..]),
        ("nice", table.nice.as_ref().map(Spanned::span), &[Other, Batch]),
        ("runtime", table.runtime.as_ref().map(Spanned::span), &[Deadline]),
        ("period", table.period.as_ref().map(Spanned::span), &[Deadline]),
        ("cpus", table.cpus.as_ref().map(Spanned::span), &[Fifo, Rr, Other, Batch, Idle]),
    ] {
        if let Some(span) = span.filter(|_| !kinds.contains(&kind)) {
            let cause = format!("the kernel has no `{key}` for this policy");
            return Err(Mistake::new(span, cause, "remove it, or choose another `policy`"));
        }
    }
    let nice = count(table.nice.take(), "nice", 0..=19)?.unwrap_or(0) as i8;
    let priority = count(table.priority.take(), "priority", 1..=97)?.map(|number| number as u8);
    let priority = priority.or(built_in.and_then(Policy::priority));
    let priority = priority.ok_or_else(|| missing("priority", "add a number from 1 to 97"));
    Ok(match kind {
        Fifo => Policy::Fifo { priority: priority? },
        Rr => Policy::Rr { priority: priority? },
        Other => Policy::Other { nice },
        Batch => Policy::Batch { nice },
        Idle => Policy::Idle,
        Deadline => {
            let span = table.runtime.as_ref().map_or(at.clone(), Spanned::span);
            let both = r#"add both, such as runtime = "2ms" and period = "10ms""#;
            let runtime = time(table.runtime.take())?.ok_or_else(|| missing("runtime", both))?;
            let period = time(table.period.take())?.ok_or_else(|| missing("period", both))?;
            let (least, longest) = (Duration::from_micros(100), Duration::from_secs(4));
            if runtime < least || runtime > period * 9 / 10 || period > longest {
                let help = "give a runtime from 100us to 90% of a period of at most 4s";
                return Err(Mistake::new(span, "the kernel cannot keep this reservation", help));
            }
            let [runtime_us, period_us] = [runtime, period].map(|time| time.as_micros() as u64);
            Policy::Deadline { runtime_us, period_us }
        }
    })
}

fn address(class: &str, listen: &Spanned<String>) -> Result<SocketAddr, Mistake> {
    let wrong = |cause: &str, help: &str| Mistake::new(listen.span(), cause, help);
    match class {
        STRICT => Err(wrong("this class has its port", "give `tactus up` --strict-listen")),
        BEST_EFFORT => Err(wrong("this class has its port", "give `tactus up` --listen")),
        _ => parse_address(listen.get_ref()).map_err(|help| wrong("this is not an address", help)),
    }
}

/// Reads an address to listen on. `localhost` is IPv4's.
pub fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = text.to_socket_addrs().ok().and_then(Iterator::min);
    found.ok_or("expected HOST:PORT, such as 127.0.0.1:8080")
}
