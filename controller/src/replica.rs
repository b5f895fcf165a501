//! One node's copy of what should be running, and the steps by which that node follows a change.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::http::StatusCode;
use futures_util::{StreamExt, stream};
use tactus_model::Problem;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::controller::refuse;
use crate::secrets::broken;
use crate::{Artifacts, Catalogue, Deployed, History, Node, Release, Vault};

/// How many workflows a node that starts installs together. Each mostly waits for the disk.
const AT_ONCE: usize = 8;

/// The first and the longest pause between tries to install what is down.
const MEND_AFTER: (Duration, Duration) = (Duration::from_secs(1), Duration::from_mins(1));

/// Its caller takes the steps of one workflow one at a time.
pub struct Replica<N> {
    /// The versions.
    pub catalogue: Arc<Catalogue>,
    /// Their files.
    pub artifacts: Artifacts,
    /// The secrets.
    pub vault: Vault,
    /// What runs them.
    pub node: Arc<N>,
    /// Until then changes only go to disk, so that a node never starts what it is about to replace.
    started: AtomicBool,
    /// A workflow's steps hold it for reading, and a reload or a change of a secret for writing.
    settings: RwLock<()>,
    /// The collector of artifacts takes it if it is free, and else leaves the work to its holder.
    files: Arc<RwLock<()>>,
}

impl<N: Node> Replica<N> {
    /// Nothing runs until it is [started](Self::start).
    pub fn new(catalogue: Catalogue, artifacts: Artifacts, vault: Vault, node: Arc<N>) -> Self {
        let (started, settings, files) = Default::default();
        Self { catalogue: catalogue.into(), artifacts, vault, node, started, settings, files }
    }

    /// Brings the node up to the catalogue.
    pub async fn start(&self) {
        self.started.store(true, Relaxed);
        let names = self.catalogue.all().into_iter().map(|it| it.stable.plan.name.clone());
        let install = async |name: String| self.reconcile(&name).await;
        stream::iter(names).for_each_concurrent(AT_ONCE, install).await;
        self.collect().await;
    }

    /// Keeps trying the versions that could not be installed, whose container, say, started late.
    pub async fn mend(&self) -> ! {
        let (mut pause, longest) = MEND_AFTER;
        loop {
            sleep(pause).await;
            pause = longest.min(pause * 2);
            for deployed in self.catalogue.all().iter().flat_map(Release::versions) {
                if self.node.retry(deployed).await {
                    let (_alone, name) = (self.settings.write().await, &deployed.plan.name);
                    self.node.reconcile(name, self.catalogue.current(name)).await;
                }
            }
        }
    }

    /// Gets a version ready to serve, until its workflow is next reconciled.
    pub async fn prepare(&self, deployed: &Deployed) -> Result<(), Problem> {
        let _settings = self.settings.read().await;
        self.node.prepare(deployed).await.map_err(refuse)
    }

    /// Stores all that is to be kept of `name`, and has it serve.
    pub async fn adopt(
        &self,
        name: &str,
        history: Option<History>,
        prepared: Option<Deployed>,
    ) -> Result<(), Problem> {
        let (catalogue, key) = (self.catalogue.clone(), name.to_owned());
        let set = move || catalogue.set(&key, history.as_ref(), prepared.as_ref());
        let written = spawn_blocking(set).await.unwrap_or_else(|error| Err(error.into()));
        self.reconcile(name).await;
        written.map_err(|error| {
            let detail = format!("cannot write the catalogue: {error:#}");
            Problem::new(StatusCode::INSUFFICIENT_STORAGE, detail)
        })
    }

    /// Has what the catalogue says of `name` serve, and drops any other version that was prepared.
    pub async fn reconcile(&self, name: &str) {
        if self.started.load(Relaxed) {
            let _settings = self.settings.read().await;
            self.node.reconcile(name, self.catalogue.current(name)).await;
        }
    }

    /// Stores a secret or removes it, and replaces the workers that have its old value. The inner
    /// error is that some could not be replaced.
    pub async fn set_secret(
        &self,
        name: &str,
        value: Option<String>,
    ) -> Result<Result<(), Problem>, Problem> {
        let _alone = self.settings.write().await;
        let (vault, key) = (self.vault.clone(), name.to_owned());
        let written = spawn_blocking(move || vault.set(&key, value.as_deref())).await;
        written.unwrap_or_else(|error| Err(error.into())).map_err(broken)?;
        if !self.started.load(Relaxed) {
            return Ok(Ok(()));
        }
        Ok(self.node.refresh(self.users_of(name)).await.map_err(|why| {
            refuse(format!("the secret was stored, but some workers still have the old value; mend them and set it again{why}"))
        }))
    }

    /// Keeps every artifact while it is held. [Collect](Self::collect) afterwards.
    pub async fn keep_files(&self) -> OwnedRwLockReadGuard<()> {
        self.files.clone().read_owned().await
    }

    /// Deletes the artifacts that nothing needs.
    pub async fn collect(&self) {
        let Ok(alone) = self.files.clone().try_write_owned() else { return };
        let (catalogue, artifacts, node) =
            (self.catalogue.clone(), self.artifacts.clone(), self.node.clone());
        let collect = move || {
            artifacts.collect(&catalogue.digests()?)?;
            node.prune();
            drop(alone);
            anyhow::Ok(())
        };
        if let Ok(Err(error)) = spawn_blocking(collect).await {
            eprintln!("warning: cannot delete the artifacts that nothing needs: {error:#}");
        }
    }

    pub(crate) async fn reload(&self) -> Result<(), String> {
        let _alone = self.settings.write().await;
        self.node.reload(self.catalogue.all()).await
    }

    pub(crate) fn users_of(&self, secret: &str) -> Vec<Release> {
        let uses = |release: &Release| {
            release.versions().any(|one| one.plan.secrets().any(|used| used == secret))
        };
        self.catalogue.all().into_iter().filter(uses).collect()
    }
}
