//! Starting a node, and draining it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::routing::any;
use axum::serve::ListenerExt;
use tactus_controller::wire::Addresses;
use tactus_controller::{Artifacts, Catalogue, Controller, api};
use tactus_host::{Host, Policy, Role};
use tactus_model::Class;
use tactus_pool::Launcher;
use tactus_trigger::http::Reach;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::class_loop::ClassLoop;
use crate::home::Home;
use crate::reconciler::{Books, Reconciler};

/// Beyond the longest timeout, how long a drain waits for clients to take their replies.
const DRAIN_GRACE: Duration = Duration::from_secs(5);

/// How to start a node.
#[derive(Debug)]
pub struct Config {
    /// Where it keeps its state.
    pub home: Home,
    /// Where it serves every workflow.
    pub listen: SocketAddr,
    /// Where it serves the strict ones.
    pub strict_listen: SocketAddr,
    /// Where it serves the control API.
    pub control: SocketAddr,
}

/// A node that serves.
pub struct Node {
    reconciler: Arc<Reconciler>,
    supervision: JoinHandle<io::Result<Infallible>>,
    api: JoinHandle<io::Result<()>>,
    stop_api: oneshot::Sender<()>,
    _lock: File,
}

impl Node {
    /// Starts a node with all that was deployed in its home. It must run in the `tactus` binary,
    /// which it starts again as its supervisor and workers.
    pub async fn start(config: Config) -> Result<Self> {
        let Config { home, listen, strict_listen, control } = config;
        let lock = home.claim().with_context(|| format!("cannot use {}", home.path().display()))?;
        let host = Host::probe()?;
        tactus_host::reserve_descriptors(&lock)?;
        let (listen, strict_listen) =
            (bind(listen, "listen")?, bind(strict_listen, "strict-listen")?);
        let control = bind(control, "control")?;
        let addresses = Addresses {
            listen: url(&listen)?,
            strict_listen: url(&strict_listen)?,
            control: url(&control)?,
        };
        let catalogue = Catalogue::open(&home.catalogue())
            .with_context(|| format!("cannot open {}", home.catalogue().display()))?;
        let artifacts = Artifacts::open(home.artifacts(), home.run())?;

        let (launcher, supervise) = Launcher::new()?;
        let supervision = tokio::spawn(supervise);
        let mut loops = BTreeMap::new();
        for (class, policy) in
            [(Class::BestEffort, Policy::Other), (Class::Strict, host.realtime(Role::Loop))]
        {
            loops.insert(class, ClassLoop::start(class.to_string(), policy).await?);
        }
        let reconciler = Arc::new(Reconciler {
            home: home.clone(),
            host,
            launcher,
            artifacts: artifacts.clone(),
            addresses: addresses.clone(),
            loops,
            books: Books::default(),
        });
        let controller = Controller::start(catalogue, artifacts, reconciler.clone()).await;
        let (general, strict) =
            (&reconciler.loops[&Class::BestEffort], &reconciler.loops[&Class::Strict]);
        general.open(listen.into_std()?, Reach::EveryClass).await;
        strict.open(strict_listen.into_std()?, Reach::OwnClass).await;

        // So that one address and the token are all that the CLI needs.
        let mailbox = general.mailbox.clone();
        let invoke = any(async move |request: axum::extract::Request| {
            mailbox.forward(request).await.map(Body::from)
        });
        let own = axum::Router::new().route("/invoke/{*target}", invoke);
        home.announce(&addresses.control)?;
        let router = api::router(controller, addresses, home.token()?, own);
        let (stop_api, stopped) = oneshot::channel();
        let control = control.tap_io(|stream| drop(stream.set_nodelay(true)));
        let server = axum::serve(control, router).with_graceful_shutdown(async {
            let _ = stopped.await;
        });
        let api = tokio::spawn(server.into_future());
        Ok(Self { reconciler, supervision, api, stop_api, _lock: lock })
    }

    /// Where it listens.
    pub fn addresses(&self) -> &Addresses {
        &self.reconciler.addresses
    }

    /// Waits until the node cannot go on, and says why.
    pub async fn failure(&mut self) -> anyhow::Error {
        let Err(error) = (&mut self.supervision).await.unwrap_or_else(|error| Err(error.into()));
        anyhow::Error::from(error).context("cannot start the supervisor")
    }

    /// Takes no new request, answers those in progress, and lets the workers run their stop hooks.
    pub async fn drain(self) {
        drop(self.stop_api);
        let closing: Vec<_> = self.reconciler.loops.values().map(ClassLoop::close).collect();
        let drained = async {
            for closed in closing {
                closed.await;
            }
            let _ = self.api.await;
        };
        let limit = self.reconciler.longest_timeout() + DRAIN_GRACE;
        let _ = tokio::time::timeout(limit, drained).await;
        // A client that stalls in mid-request keeps its version alive, but not the node.
        let _ = tokio::time::timeout(limit + DRAIN_GRACE, self.reconciler.retire_all()).await;
    }
}

fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // The usual 128 would drop connections that arrive in a burst.
        socket.listen(4096)
    };
    bind().with_context(|| format!("cannot listen on {address} (choose another with --{flag})"))
}

/// Where a client on this machine reaches `listener`.
fn url(listener: &TcpListener) -> io::Result<String> {
    let mut address = listener.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    Ok(format!("http://{address}"))
}
