//! The node's classes as they run: each with its loop, its port, and what the host granted it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::{self, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tactus_adapters::{Wiring, offer};
use tactus_controller::{Deployed, wire};
use tactus_host::{Grant, Host};
use tactus_link::ClusterKey;
use tactus_model::{
    BEST_EFFORT, Class, FileMistake, Grants, Limits, MAX_FILE_SIZE, Member, NodeFile, Plan,
    Requirement, Role, STRICT, without_bom,
};

use tactus_pool::{Posting, Seats};
use tactus_trigger::http::{Certificate, Identity, Reach};
use tokio::net::TcpSocket;

use crate::class_loop::ClassLoop;
use crate::inside::Commons;

/// The connections that the control port may have, and the descriptors kept for it and the store.
pub(crate) const CONTROL_CONNECTIONS: usize = 128;
const CONTROL_DESCRIPTORS: usize = 256;

/// The text of a workflow file or the node file, or enough of it to show that it is too long.
pub fn read_toml_file(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_SIZE as u64 + 1).read_to_string(&mut text))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text)
}

/// Reads the node file, if there is one. With a `host`, its cores are checked too.
pub fn read_node_file(path: Option<&Path>, host: Option<&Host>) -> Result<NodeFile> {
    let Some(path) = path else { return Ok(NodeFile::default()) };
    let text = read_toml_file(path)?;
    let parsed = NodeFile::parse(&text, host.map(|host| &*host.cpus));
    let mut file = parsed.map_err(|mut mistake| {
        mistake.cause = without_logins(&mistake.cause);
        FileMistake { mistake, file: path.into(), text: without_logins(&text) }
    })?;
    for named in file.files() {
        *named = path.with_file_name("").join(&named);
    }
    Ok(file)
}

/// With a star for each byte of a URL's user and password, so that places in it stay as they are.
fn without_logins(text: &str) -> String {
    let mask = |rest: &str| {
        let end = rest.lines().next().and_then(|line| line.rfind('@')).unwrap_or(0);
        "*".repeat(end) + &rest[end..]
    };
    let mut pieces = text.split("://");
    let first = pieces.next().map(String::from);
    first.into_iter().chain(pieces.map(mask)).collect::<Vec<_>>().join("://")
}

/// The bytes of a cluster's key, without the end of line that an editor may have added.
pub fn read_key(path: &Path) -> Result<Vec<u8>> {
    let shown = path.display();
    let bytes = fs::read(path).with_context(|| format!("cannot read the cluster's key {shown}"))?;
    let key =
        if str::from_utf8(&bytes).is_ok() { without_bom(&bytes).trim_ascii() } else { &bytes };
    ensure!(key.len() >= 32, "the key {shown} has under 32 bytes; `tactus cluster init` makes one");
    Ok(key.to_vec())
}

/// It never changes: a reload makes the next, which takes over the loops of the classes that stay.
#[derive(Default)]
pub(crate) struct Roster {
    pub file: NodeFile,
    pub classes: BTreeMap<String, Running>,
    identity: Option<Identity>,
    certificate: Certificate,
}

pub(crate) struct Running {
    pub the_loop: Arc<ClassLoop>,
    /// Where a client on this machine reaches its port.
    address: Option<SocketAddr>,
    /// Where other nodes reach it, on each channel.
    channels: Vec<SocketAddr>,
    asked: Class,
    grant: Grant,
    limits: Limits,
    seats: Arc<Seats>,
}

/// The listeners that a new roster has bound, and its loops have yet to accept from.
pub(crate) type Unopened = Vec<(String, net::TcpListener)>;

impl Roster {
    /// Makes the roster for `file`. Nothing that runs is changed until it is put in force.
    pub async fn successor(
        &self,
        file: NodeFile,
        host: &Host,
        commons: &Commons,
    ) -> Result<(Self, Unopened)> {
        let identity =
            file.tls.as_ref().map(Identity::load).transpose().map_err(anyhow::Error::msg)?;
        let (mut classes, mut unopened) = (BTreeMap::new(), Vec::new());
        for (name, asked) in &file.classes.0 {
            let old = self.classes.get(name);
            let address = match (asked.listen, old.filter(|old| old.asked.listen == asked.listen)) {
                (_, Some(old)) => old.address,
                (None, None) => None,
                (Some(address), None) => {
                    let (listener, bound) = bind(
                        address,
                        &match &**name {
                            BEST_EFFORT => "--listen".into(),
                            STRICT => "--strict-listen".into(),
                            _ => format!("`listen` of class `{name}`"),
                        },
                    )?;
                    unopened.push((name.clone(), listener));
                    Some(bound)
                }
            };
            let (the_loop, channels) = match old {
                Some(old) => (old.the_loop.clone(), old.channels.clone()),
                None => {
                    let the_loop =
                        ClassLoop::start(name.clone(), commons.clone(), file.clone()).await?;
                    let channels = wire(&the_loop, name, &file, commons).await?;
                    (the_loop.into(), channels)
                }
            };
            let limits = limits(asked.limits, host, file.classes.0.len())
                .with_context(|| format!("class `{name}`"))?;
            let (grant, seats) =
                (host.grant(&asked.schedule), old.map(|old| old.seats.clone()).unwrap_or_default());
            if let Some(old) = old.filter(|old| old.grant.the_loop != grant.the_loop) {
                let (from, to) = (&old.grant.the_loop, &grant.the_loop);
                tactus_host::rehearse(from.clone(), to.clone()).with_context(|| {
                    format!("class `{name}` cannot go from {from} to {to} without a restart")
                })?;
            }
            classes.insert(
                name.clone(),
                Running { the_loop, address, channels, asked: asked.clone(), grant, limits, seats },
            );
        }
        Ok((Self { file, classes, identity, certificate: commons.certificate.clone() }, unopened))
    }

    /// Gives each loop its schedule and its limits, and the ports their certificate.
    pub async fn put_in_force(&self) -> Result<()> {
        self.certificate.set(self.identity.clone());
        for (name, Running { the_loop, grant, limits, seats, .. }) in &self.classes {
            (the_loop.configure(grant.the_loop.clone(), *limits).await)
                .with_context(|| format!("the kernel refuses class `{name}` {}", grant.the_loop))?;
            seats.set_limit(limits.workers.unwrap_or(usize::MAX));
        }
        Ok(())
    }

    pub async fn open(&self, listeners: Unopened) -> io::Result<()> {
        for (name, listener) in listeners {
            let reach = if name == BEST_EFFORT { Reach::EveryClass } else { Reach::OwnClass };
            self.classes[&name].the_loop.open(listener, reach).await?;
        }
        Ok(())
    }

    /// Closes the ports that `next` has no more. A loop that it lacks ends with its last request.
    pub fn close_all_but(&self, next: &Self) {
        for (name, old) in &self.classes {
            if next.classes.get(name).is_none_or(|new| new.address.is_none()) {
                let (closed, the_loop) = (old.the_loop.close(), old.the_loop.clone());
                tokio::spawn(async move {
                    closed.await;
                    drop(the_loop);
                });
            }
        }
    }

    /// Whether this node runs each segment of a version.
    pub fn hosted(&self, Deployed { version, plan }: &Deployed) -> Vec<bool> {
        let node = self.member();
        (0..plan.segments.len()).map(|segment| node.hosts(plan, version, segment)).collect()
    }

    /// Whether a deploy should go on without this node, if it lacks a class or a backend. One that
    /// is there only to take or relay events is needed for every workflow.
    pub fn is_bystander(&self, deployed: &Deployed) -> bool {
        let has = |role| self.file.roles.contains(&role);
        self.file.cluster.is_some()
            && !self.hosted(deployed).contains(&true)
            && (has(Role::Invoker) || !has(Role::Trigger) && !has(Role::Mom))
    }

    /// How each segment of a version would run, or why these classes cannot run it.
    pub fn postings(&self, Deployed { version, plan }: &Deployed) -> Result<Vec<Posting>, String> {
        self.file.classes.check(plan).map_err(|why| why.in_a_line(&version.bundle.source))?;
        if plan.require.contains(&Requirement::Realtime) {
            let (name, class) = (&plan.class.value, &self.classes[&plan.class.value]);
            let ordinary = !class.asked.schedule.policy.is_realtime();
            let why = ordinary
                .then(|| format!("class `{name}` does not ask for it; set `qos = \"strict\"`"));
            if let Some(why) = why.or_else(|| self.shortfall(plan)) {
                return Err(format!("the workflow requires real-time scheduling, but {why}"));
            }
        }
        let posting = |class: &Running| Posting {
            schedule: class.grant.workers.clone(),
            realtime: class.is_realtime(),
            seats: class.seats.clone(),
        };
        Ok(plan.segments.iter().map(|segment| posting(&self.classes[&segment.class])).collect())
    }

    /// Checks that each class has the descriptors for the workers that `plans` keep warm, or cannot
    /// do without.
    pub fn check_room<'a>(
        &self,
        plans: impl Iterator<Item = &'a Plan>,
        host: &Host,
    ) -> Result<(), String> {
        let most = descriptors(host, self.classes.len()) / 12;
        let mut needed = BTreeMap::<&str, usize>::new();
        for plan in plans {
            for segment in &plan.segments {
                *needed.entry(&segment.class).or_default() += plan.warm.unwrap_or(1).max(1);
            }
        }
        let open = host.descriptors;
        needed.into_iter().find(|&(_, workers)| workers > most).map_or(Ok(()), |(class, workers)| {
        Err(format!("class `{class}` would need {workers} workers and has room for {most}, as the node may open {open} files; raise `ulimit -n`"))
    })
    }

    /// What other nodes are to know of this one.
    pub fn member(&self) -> Member {
        Member {
            name: self.file.name.clone().unwrap_or_default(),
            roles: self.file.roles.clone(),
            labels: self.file.labels.clone(),
            architecture: std::env::consts::ARCH.into(),
            channels: (self.file.channels.iter().enumerate())
                .map(|(index, settings)| {
                    let listens =
                        |(name, class): (&String, &Running)| (name.clone(), class.channels[index]);
                    offer(settings, self.classes.iter().map(listens).collect())
                })
                .collect(),
            draining: false,
        }
    }

    pub fn grants(&self, workflow: &str) -> Grants {
        self.file.grants.get(workflow).cloned().unwrap_or_default()
    }

    /// What the host withholds from any class of `plan`.
    pub fn shortfall(&self, plan: &Plan) -> Option<String> {
        let names =
            std::iter::once(&plan.class.value).chain(plan.segments.iter().map(|s| &s.class));
        names
            .filter_map(|name| self.classes.get(name))
            .find_map(|class| class.grant.shortfall.clone())
    }

    /// The port of a class, or else the general one.
    pub fn url(&self, class: &str) -> String {
        let url = |name| self.url_of(self.classes.get(name)?);
        url(class).or_else(|| url(BEST_EFFORT)).unwrap_or_default()
    }

    fn url_of(&self, class: &Running) -> Option<String> {
        let scheme = if self.identity.is_some() { "https" } else { "http" };
        class.address.map(|address| format!("{scheme}://{address}"))
    }

    pub fn describe(&self, control: String) -> wire::Node {
        let mut classes: Vec<_> = (self.classes.iter())
            .map(|(name, class)| wire::Class {
                name: name.clone(),
                url: self.url_of(class),
                asked: class.asked.schedule.clone(),
                in_force: class.grant.workers.clone(),
                shortfall: class.grant.shortfall.clone(),
                connections: class.limits.connections,
            })
            .collect();
        classes.sort_by_key(|class| std::cmp::Reverse(class.asked.policy.rank()));
        let (listen, strict_listen) = (self.url(BEST_EFFORT), self.url(STRICT));
        wire::Node { name: self.file.name.clone(), listen, strict_listen, control, classes }
    }
}

impl Running {
    /// Whether it asked for real time, granted or not.
    pub fn is_realtime(&self) -> bool {
        self.asked.schedule.policy.is_realtime()
    }
}

/// Gives the new loop of `class` its channels, if the node is in a cluster.
async fn wire(
    the_loop: &ClassLoop,
    class: &str,
    file: &NodeFile,
    commons: &Commons,
) -> Result<Vec<SocketAddr>> {
    let Some(cluster) = &file.cluster else { return Ok(Vec::new()) };
    let (key, tallies) = (ClusterKey::new(&read_key(&cluster.key_file)?)?, commons.tallies.clone());
    the_loop.wire(Wiring { file: file.clone(), class: class.into(), key, tallies }).await
}

/// The descriptors of each class. Half are for its connections, a twelfth for the workers by which
/// its pools grow, and the rest for those that its workflows always need.
fn descriptors(host: &Host, classes: usize) -> usize {
    host.descriptors.saturating_sub(CONTROL_DESCRIPTORS) / classes
}

/// Each class gets an equal part of the descriptors and of half the memory, so that none can use
/// up another's.
fn limits(asked: Limits, host: &Host, classes: usize) -> Result<Limits> {
    let descriptors = descriptors(host, classes);
    let within = |key, asked: Option<usize>, usual: usize, most: usize| {
        let open = host.descriptors;
        ensure!(
            asked.is_none_or(|asked| asked <= most),
            "`{key}` may be up to {most}, as the node may open {open} files; raise `ulimit -n`"
        );
        Ok(asked.or(Some(usual.min(most).max(1))))
    };
    Ok(Limits {
        connections: within("connections", asked.connections, 10_000, descriptors / 2)?,
        workers: within("workers", asked.workers, 256, descriptors / 24)?,
        bytes: asked.bytes.or(Some(host.memory / 2 / classes)),
        ..asked
    })
}

/// Listens, and returns the address at which a client on this machine gets there.
pub(crate) fn bind(address: SocketAddr, setting: &str) -> Result<(net::TcpListener, SocketAddr)> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // The usual 128 would drop connections that arrive in a burst.
        socket.listen(4096)?.into_std()
    };
    let listener = bind()
        .with_context(|| format!("cannot listen on {address} (choose another with {setting})"))?;
    let mut bound = listener.local_addr()?;
    if bound.ip().is_unspecified() {
        bound.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Ok((listener, bound))
}
