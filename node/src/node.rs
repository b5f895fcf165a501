//! Starting a node, and draining it.

use std::cell::Cell;
use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::any;
use hyper_util::service::TowerToHyperService;
use tactus_cluster::{Cluster, Membership};
use tactus_controller::{Alone, Artifacts, Catalogue, Controller, Node as _, Replica, Vault, api};
use tactus_disk::Disk;
use tactus_host::{Heirs, Host};
use tactus_jetstream::{Both, JetStream};
use tactus_model::{BEST_EFFORT, NodeFile, Problem, Role, STRICT};
use tactus_mom::backend::Backend;
use tactus_pool::Launcher;
use tactus_topics::Topics;
use tactus_trigger::http::{Certificate, Door, Mailbox};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{JoinHandle, spawn_blocking, spawn_local};
use tokio::time::{sleep, timeout};

use crate::backends::realm;
use crate::confinement::probe_walls;
use crate::home::Home;
use crate::inside::Commons;
use crate::install::Installer;
use crate::reconciler::{Books, Reconciler};
use crate::roster::{CONTROL_CONNECTIONS, Roster, bind, read_key, read_node_file};
use crate::traces::Tracer;
use crate::{metrics, vigil};

/// Beyond the longest timeout, how long a drain waits for clients to take their replies.
const DRAIN_GRACE: Duration = Duration::from_secs(5);

/// How often a node that stops looks whether it still has stages of other nodes.
const LOAD_EVERY: Duration = Duration::from_millis(10);

/// So that connections which never show the token cannot keep the control port full.
const CONTROL_PATIENCE: Duration = Duration::from_secs(5);

/// How to start a node.
#[derive(Debug)]
pub struct Config {
    /// Where it keeps its state.
    pub home: Home,
    /// Where its classes are described.
    pub node_file: Option<PathBuf>,
    /// Where it serves every workflow.
    pub listen: SocketAddr,
    /// Where it serves the strict ones.
    pub strict_listen: SocketAddr,
    /// Where it serves the control API.
    pub control: SocketAddr,
}

impl Config {
    /// The node file as it is now, with the ports that the node's classes are to have.
    pub(crate) fn read(&self, host: &Host) -> Result<NodeFile> {
        let mut file = read_node_file(self.node_file.as_deref(), Some(host))?;
        for (name, address) in [(BEST_EFFORT, self.listen), (STRICT, self.strict_listen)] {
            file.classes.0.entry(name.into()).and_modify(|class| class.listen = Some(address));
        }
        if !file.roles.contains(&Role::Trigger) {
            file.classes.0.values_mut().for_each(|class| class.listen = None);
        }
        ensure!(
            file.tls.is_some() || self.control.ip().to_canonical().is_loopback(),
            "the control port needs TLS anywhere but on loopback; give the node file a [tls] with `cert` and `key`"
        );
        Ok(file)
    }
}

/// Refuses a node file that only a restart can apply.
pub(crate) fn check_reload(old: &NodeFile, new: &NodeFile) -> Result<()> {
    let changes = [
        ("`name`", old.name != new.name && old.cluster.is_some()),
        ("`roles`", old.roles != new.roles),
        ("`labels`", old.labels != new.labels),
        ("[cluster]", old.cluster != new.cluster),
        ("[[channel]]", old.channels != new.channels),
        ("[backend]", old.backends != new.backends),
        ("[topic]", old.topics != new.topics),
        ("`socket`", old.socket != new.socket),
        ("[telemetry]", old.telemetry != new.telemetry),
    ];
    let keys: Vec<_> = changes.iter().filter(|change| change.1).map(|change| change.0).collect();
    ensure!(
        keys.is_empty(),
        "a change to {} takes a restart; nothing was applied",
        keys.join(", ")
    );
    Ok(())
}

/// A node that serves.
pub struct Node {
    reconciler: Arc<Reconciler>,
    membership: Option<Membership<Reconciler>>,
    disk: Arc<Disk>,
    /// In a cluster, where new runs are stored instead.
    jetstream: Option<Arc<JetStream>>,
    supervisor: JoinHandle<io::Result<Infallible>>,
    api: JoinHandle<()>,
    /// Where programs on this host attach.
    local: JoinHandle<()>,
    exporter: Option<JoinHandle<()>>,
    stop_api: oneshot::Sender<()>,
    _lock: File,
}

impl Node {
    /// Starts a node with all that was deployed in its home. It must run on the main thread of the
    /// `tactus` binary, which it starts again as its supervisor.
    pub async fn start(config: Config) -> Result<Self> {
        let (home, host) = (config.home.clone(), Host::probe()?);
        let file = config.read(&host)?;
        let lock = home.claim().with_context(|| format!("cannot use {}", home.path().display()))?;
        tactus_host::reserve_descriptors(&lock)?;
        // If it was started under a real-time policy, that is not for the controller to keep.
        host.ordinary().apply(None, Heirs::Inherit)?;
        let walls = spawn_blocking(probe_walls);
        let catalogue = Catalogue::open(&home.catalogue())
            .with_context(|| format!("cannot open {}", home.catalogue().display()))?;
        let disk = Arc::new(Disk::open(home.runs())?);
        let (mut cluster, mut jetstream) = (None, None);
        if let Some((settings, name)) = file.cluster.as_ref().zip(file.name.as_ref()) {
            let key = read_key(&settings.key_file)?;
            let nats = tactus_nats::connect(&settings.nats, name).await?;
            jetstream = Some(Arc::new(JetStream::new(nats.clone(), name)));
            cluster = Some((nats, key));
        }
        let backend: Arc<dyn Backend> = match jetstream.clone() {
            Some(new) => Arc::new(Both { new, old: disk.clone() }),
            None => disk.clone(),
        };
        let (members, tallies) = Default::default();
        let (realm, topics, (tracer, exporter)) =
            (realm(&file, &home)?, Topics::new(file.topics.clone()), Tracer::start(&file)?.unzip());
        let commons = Commons {
            backend,
            certificate: Certificate::default(),
            members,
            tallies,
            realm,
            topics,
            tracer,
        };
        let socket = file.socket.clone().unwrap_or(home.path().join(tactus_attach::SOCKET));
        let local = tactus_local::Door::open(&socket)
            .with_context(|| format!("cannot listen on {}", socket.display()))?;
        let (roster, listeners) = Roster::default().successor(file, &host, &commons).await?;
        roster.put_in_force().await?;
        let (control, address) = bind(config.control, "--control")?;
        let (control_url, vault) = (format!("http://{address}"), Vault(home.secrets()));
        let artifacts = Artifacts::open(home.artifacts(), home.run())?;

        let walls = walls.await??;
        let (launcher, supervisor) = Launcher::new()?;
        let installer = Installer::new(
            &config,
            artifacts.clone(),
            launcher,
            host.clone(),
            walls,
            commons.tracer.clone(),
        )?;
        let roster = Arc::new(roster);
        let books = Mutex::new(Books { roster: roster.clone(), ..Books::default() });
        let reconciler = Arc::new(Reconciler {
            config,
            host,
            installer,
            commons: commons.clone(),
            control_url,
            books,
        });
        let replica = Replica::new(catalogue, artifacts, vault, reconciler.clone());
        let own = invoke_route(roster.classes[BEST_EFFORT].the_loop.mailbox.clone())
            .merge(metrics::route(reconciler.clone()));
        let (supervisor, router, membership) = match cluster {
            Some((nats, key)) => {
                // First, so that a node that is refused has started no process.
                let arrival = Cluster::new(replica, nats, &key, home.cluster())?.arrive().await?;
                let (supervisor, membership) = (spawn_local(supervisor), arrival.join().await?);
                let controller = Controller::new(membership.cluster.clone(), commons.backend);
                (supervisor, api::router(controller, home.token()?, own), Some(membership))
            }
            None => {
                let supervisor = spawn_local(supervisor);
                let alone = Alone::start(replica, home.cluster()).await;
                let controller = Controller::new(alone, commons.backend);
                (supervisor, api::router(controller, home.token()?, own), None)
            }
        };
        roster.open(listeners).await?;
        if vigil::is_needed(&roster.file.channels) {
            spawn_local(vigil::keep(Arc::downgrade(&reconciler)));
        }

        let door = Door {
            listener: TcpListener::from_std(control)?,
            limit: Rc::new(Cell::new(CONTROL_CONNECTIONS)),
            idle: CONTROL_PATIENCE,
            certificate: commons.certificate,
            spares_locals: true,
        };
        let (stop_api, stopped) = oneshot::channel();
        let api = spawn_local(door.serve(TowerToHyperService::new(router), stopped));
        let node = reconciler.clone();
        let local = spawn_local(local.serve(move |visitor| node.admit(visitor)));
        home.announce(&reconciler.control_url)?;
        Ok(Self {
            reconciler,
            membership,
            disk,
            jetstream,
            supervisor,
            api,
            local,
            exporter,
            stop_api,
            _lock: lock,
        })
    }

    /// Waits until the node cannot go on, and says why.
    pub async fn failure(&mut self) -> anyhow::Error {
        let expelled = async { Some(self.membership.as_mut()?.failure().await) };
        let supervisor = tokio::select! {
            Some(why) = expelled => return why.into(),
            supervisor = &mut self.supervisor => supervisor,
        };
        let Err(error) = supervisor.unwrap_or_else(|error| Err(error.into()));
        anyhow::Error::from(error).context("cannot keep the supervisor running")
    }

    /// Takes no new request, answers those in progress, and lets the workers run their stop hooks.
    pub async fn drain(self) {
        drop(self.stop_api);
        self.local.abort();
        let roster = self.reconciler.roster();
        let closing: Vec<_> = roster
            .classes
            .values()
            .map(|class| (class.the_loop.close(), class.the_loop.stop_triggers()))
            .collect();
        if let Some(membership) = &self.membership {
            membership.begin_to_leave().await;
        }
        let drained = async {
            for (closed, stopped) in closing {
                closed.await;
                stopped.await;
            }
            let _ = self.api.await;
            while self.membership.is_some() && self.reconciler.load() > 0 {
                sleep(LOAD_EVERY).await;
            }
        };
        let limit = self.reconciler.longest_timeout() + DRAIN_GRACE;
        let _ = timeout(limit, drained).await;
        // Or a deploy could install a version behind those that retire.
        drop(self.membership);
        roster.classes.values().for_each(|class| class.the_loop.stop_lingering());
        // A client that stalls in mid-request keeps its version alive, but not the node.
        let _ = timeout(limit + DRAIN_GRACE, self.reconciler.retire_all()).await;
        for class in roster.classes.values() {
            class.the_loop.hang_up().await;
        }
        if let Some((tracer, exporter)) = self.reconciler.commons.tracer.as_ref().zip(self.exporter)
        {
            let _ = timeout(DRAIN_GRACE, async {
                tracer.close().await;
                exporter.await
            })
            .await;
        }
        if let Some(jetstream) = self.jetstream {
            jetstream.close().await;
        }
        self.disk.close().await;
    }
}

/// Serves `/invoke` and `/runs` on the control port, so that one address and the token are all that the CLI
/// needs. Slow runs leave half of that port's connections to the rest of the API.
fn invoke_route(mailbox: Mailbox) -> Router {
    let places = Arc::new(Semaphore::new(CONTROL_CONNECTIONS / 2));
    let invoke = async move |request: Request| match places.try_acquire() {
        Ok(_place) => mailbox.forward(request).await.map(Body::from),
        Err(_) => {
            let detail =
                "the control port has all the runs that it may; call the workflow's own port";
            Problem { retry_after: Some(1), ..Problem::new(StatusCode::TOO_MANY_REQUESTS, detail) }
                .response()
                .map(Body::from)
        }
    };
    Router::new().route("/invoke/{*target}", any(invoke.clone())).route("/runs/{*run}", any(invoke))
}
