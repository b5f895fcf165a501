//! Deploys and removals: check, prepare, commit, reconcile.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use axum::http::StatusCode;
use tactus_host::Schedule;
use tactus_model::{Bundle, Layout, Plan, Problem, Version};
use tactus_telemetry::Runs;
use tokio::sync::{OwnedMutexGuard, RwLock, RwLockReadGuard};

use crate::wire::{self, Logs, MAX_FILES};
use crate::{Artifacts, Catalogue, Deployed};

/// What the controller needs of the node that runs its workflows.
pub trait Node: Send + Sync + 'static {
    /// Gets a version ready to serve, without giving it any traffic, or says why it cannot.
    fn prepare(&self, deployed: &Deployed) -> impl Future<Output = Result<(), String>> + Send;

    /// Makes `desired` the version of `name` that serves, prepared or not, and retires any other.
    fn reconcile(&self, name: &str, desired: Option<Deployed>) -> impl Future<Output = ()> + Send;

    /// How the workflow runs there.
    fn status(&self, deployed: &Deployed) -> Status;

    /// Its log from line number `after` on.
    fn logs(&self, name: &str, after: u64) -> Logs;

    /// Where it listens, and its classes.
    fn describe(&self) -> wire::Node;

    /// Reads its node file again, and applies it if it suits these workflows.
    fn reload(&self, all: Vec<Deployed>) -> impl Future<Output = Result<(), String>> + Send;
}

/// A node's account of one workflow.
#[derive(Debug, Default)]
pub struct Status {
    /// The best address at which to invoke it.
    pub url: String,
    /// What is in force for each segment, and its number of workers.
    pub segments: Vec<(Schedule, u64)>,
    /// Its runs.
    pub runs: Runs,
    /// What the host withholds from it, and how to get that.
    pub shortfall: Option<String>,
    /// Why it cannot serve at all.
    pub unavailable: Option<String>,
}

/// The one writer of the catalogue.
pub struct Controller<N> {
    pub(crate) artifacts: Artifacts,
    pub(crate) node: Arc<N>,
    catalogue: Arc<Catalogue>,
    /// Changes to one workflow go one at a time. A slow one holds up no other workflow.
    turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// Those changes hold it for reading, and a reload for writing.
    settings: RwLock<()>,
}

impl<N: Node> Controller<N> {
    /// Brings `node` up to the catalogue.
    pub async fn start(catalogue: Catalogue, artifacts: Artifacts, node: Arc<N>) -> Self {
        for deployed in catalogue.all() {
            node.reconcile(&deployed.plan.name.clone(), Some(deployed)).await;
        }
        Self {
            artifacts,
            node,
            catalogue: catalogue.into(),
            turns: Mutex::default(),
            settings: RwLock::default(),
        }
    }

    /// Returns once the new version serves. On any failure the old one goes on serving.
    pub(crate) async fn deploy(&self, bundle: Bundle) -> Result<wire::Workflow, Problem> {
        let refuse = |detail| Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail);
        let plan = Arc::new(self.check(&bundle).map_err(refuse)?);
        let name = &plan.name;
        let _turn = self.turn(name).await;
        let number = self.catalogue.current(name).map_or(1, |current| current.version.number + 1);
        let version = Arc::new(Version { number, created: SystemTime::now(), bundle });
        let deployed = Deployed { version, plan: plan.clone() };
        let outcome = match self.node.prepare(&deployed).await {
            Ok(()) => self.commit(|catalogue| catalogue.add(deployed)).await,
            Err(why) => Err(refuse(why)),
        };
        self.node.reconcile(name, self.catalogue.current(name)).await;
        outcome.and_then(|()| self.describe(name))
    }

    pub(crate) async fn remove(&self, name: String) -> Result<(), Problem> {
        let _turn = self.turn(&name).await;
        let plan = self.current(&name)?.plan;
        self.commit(move |catalogue| catalogue.remove(&plan.name)).await?;
        self.node.reconcile(&name, None).await;
        Ok(())
    }

    pub(crate) async fn reload(&self) -> Result<wire::Node, Problem> {
        let _alone = self.settings.write().await;
        let reloaded = self.node.reload(self.catalogue.all()).await;
        reloaded.map_err(|why| Problem::new(StatusCode::UNPROCESSABLE_ENTITY, why))?;
        Ok(self.node.describe())
    }

    pub(crate) fn current(&self, name: &str) -> Result<Deployed, Problem> {
        self.catalogue.current(name).ok_or_else(|| Problem::no_workflow(name))
    }

    pub(crate) fn describe(&self, name: &str) -> Result<wire::Workflow, Problem> {
        Ok(self.description(&self.current(name)?))
    }

    pub(crate) fn list(&self) -> Vec<wire::Workflow> {
        self.catalogue.all().iter().map(|deployed| self.description(deployed)).collect()
    }

    fn description(&self, deployed: &Deployed) -> wire::Workflow {
        wire::Workflow::new(deployed, self.node.status(deployed))
    }

    /// The CLI has made these checks too, but the API has other clients.
    fn check(&self, bundle: &Bundle) -> Result<Plan, String> {
        let plan = Plan::parse(&bundle.source).map_err(|why| why.in_a_line(&bundle.source))?;
        if bundle.files.len() > MAX_FILES {
            return Err(format!("a deploy may have up to {MAX_FILES} files"));
        }
        Layout::new(PathBuf::new(), bundle).map_err(|path| format!("{path:?} is no plain path"))?;
        let mut modules = plan.stages.iter().flat_map(|stage| stage.function.value.modules());
        if let Some(path) = modules.find(|path| bundle.file(path).is_none()) {
            return Err(format!("`{path}` is not among the files"));
        }
        match bundle.files.iter().find(|(_, file)| !self.artifacts.contains(&file.digest)) {
            Some((path, _)) => Err(format!("`{path}` was not uploaded")),
            None => Ok(plan),
        }
    }

    async fn turn(&self, name: &str) -> (OwnedMutexGuard<()>, RwLockReadGuard<'_, ()>) {
        let turn = {
            let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
            turns.retain(|_, turn| Arc::strong_count(turn) > 1);
            turns.entry(name.to_owned()).or_default().clone()
        };
        (turn.lock_owned().await, self.settings.read().await)
    }

    async fn commit(
        &self,
        change: impl FnOnce(&Catalogue) -> anyhow::Result<()> + Send + 'static,
    ) -> Result<(), Problem> {
        let catalogue = self.catalogue.clone();
        let written = tokio::task::spawn_blocking(move || change(&catalogue)).await;
        written.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
            let detail = format!("cannot write the catalogue: {error:#}");
            Problem::new(StatusCode::INSUFFICIENT_STORAGE, detail)
        })
    }
}
