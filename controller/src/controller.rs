//! Deploys, rollbacks and removals: check, prepare, commit, reconcile.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use axum::http::StatusCode;
use tactus_host::Schedule;
use tactus_model::{Bundle, Grants, Layout, Plan, Problem, Version};
use tactus_mom::backend::Backend;
use tactus_sandbox::Promise;
use tactus_telemetry::Runs;
use tokio::sync::{OwnedMutexGuard, RwLock, RwLockReadGuard};

use crate::wire::{self, Logs, MAX_FILES};
use crate::{Artifacts, Catalogue, Deployed, Release, Vault};

/// What the controller needs of the node that runs its workflows.
pub trait Node: Send + Sync + 'static {
    /// Gets a version ready to serve, without giving it any traffic, or says why it cannot.
    fn prepare(&self, deployed: &Deployed) -> impl Future<Output = Result<(), String>> + Send;

    /// Makes `desired` the versions of `name` that serve, prepared or not, and retires any other.
    fn reconcile(&self, name: &str, desired: Option<Release>) -> impl Future<Output = ()> + Send;

    /// Deletes what it made from artifacts that are gone. It may block.
    fn prune(&self);

    /// How the workflow runs there.
    fn status(&self, deployed: &Deployed) -> Status;

    /// Its log from line number `after` on.
    fn logs(&self, name: &str, after: u64) -> Logs;

    /// Where it listens, and its classes.
    fn describe(&self) -> wire::Node;

    /// Reads its node file again, and applies it if it suits these workflows.
    fn reload(&self, all: Vec<Release>) -> impl Future<Output = Result<(), String>> + Send;

    /// Replaces the workers of these workflows that were started with other classes, grants or
    /// secrets than they would be now. The error has a line for each workflow where it could not.
    fn refresh(&self, some: Vec<Release>) -> impl Future<Output = Result<(), String>> + Send;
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
    /// What the host enforces.
    pub sandbox: Vec<Promise>,
    /// What it may reach beyond that.
    pub grants: Grants,
}

/// The one writer of the catalogue.
pub struct Controller<N> {
    pub(crate) artifacts: Artifacts,
    pub(crate) node: Arc<N>,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) vault: Vault,
    pub(crate) catalogue: Arc<Catalogue>,
    /// Changes to one workflow go one at a time. A slow one holds up no other workflow.
    turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// Those changes hold it for reading, and a reload or a change of a secret for writing.
    pub(crate) settings: RwLock<()>,
    /// Those changes hold it for reading too. The collector of artifacts takes it if it is free, and
    /// else leaves the work to the change that holds it.
    files: Arc<RwLock<()>>,
}

impl<N: Node> Controller<N> {
    /// Brings `node` up to the catalogue.
    pub async fn start(
        catalogue: Catalogue,
        artifacts: Artifacts,
        vault: Vault,
        backend: Arc<dyn Backend>,
        node: Arc<N>,
    ) -> Self {
        for release in catalogue.all() {
            node.reconcile(&release.stable.plan.name.clone(), Some(release)).await;
        }
        let (turns, settings, files) = Default::default();
        let controller = Self {
            artifacts,
            node,
            backend,
            vault,
            catalogue: catalogue.into(),
            turns,
            settings,
            files,
        };
        controller.collect().await;
        controller
    }

    /// Returns once the new version serves, alone or as a `canary` with this percentage of the
    /// events. On any failure the old one goes on serving.
    pub(crate) async fn deploy(
        &self,
        bundle: Bundle,
        canary: Option<u8>,
    ) -> Result<wire::Workflow, Problem> {
        let digests: BTreeSet<_> = bundle.files.values().map(|file| file.digest.clone()).collect();
        let deploy = async {
            let plan = Arc::new(self.check(&bundle).map_err(refuse)?);
            let name = plan.name.clone();
            let next = |old: Option<Release>| {
                let number = self.catalogue.next_number(&name).map_err(unreadable)?;
                let new = Deployed {
                    version: Arc::new(Version {
                        number,
                        created: SystemTime::now(),
                        bundle,
                        pinned: None,
                    }),
                    plan,
                };
                let Some(percent) = canary else { return Ok(Release::alone(new)) };
                let stable = old.map(|old| old.stable).ok_or_else(|| {
                    refuse(
                        "a canary needs a version that serves; deploy one without --canary".into(),
                    )
                })?;
                check_canary(&stable.plan, &new.plan, percent).map_err(refuse)?;
                Ok(Release { stable, canary: Some((new, percent)) })
            };
            let workflow = self.change(&name, next).await?;
            digests.iter().for_each(|digest| self.artifacts.release(digest));
            Ok(workflow)
        };
        self.with_files(deploy).await
    }

    /// Gives the canary all the events.
    pub(crate) async fn promote(&self, name: String) -> Result<wire::Workflow, Problem> {
        let next = |old: Option<Release>| {
            let canary = old.ok_or_else(|| Problem::no_workflow(&name))?.canary;
            let (canary, _) = canary.ok_or_else(|| {
                conflict(format!("`{name}` has no canary; deploy one with --canary"))
            })?;
            match self.node.status(&canary).unavailable {
                Some(why) => Err(conflict(format!("the canary cannot serve: {why}"))),
                None => Ok(Release::alone(canary)),
            }
        };
        self.with_files(self.change(&name, next)).await
    }

    /// Goes back to the version `to`. With none, drops the canary if there is one, and else goes
    /// back to the version that served before.
    pub(crate) async fn rollback(
        &self,
        name: String,
        to: Option<u64>,
    ) -> Result<wire::Workflow, Problem> {
        let next = |old: Option<Release>| {
            let Release { stable, canary } = old.ok_or_else(|| Problem::no_workflow(&name))?;
            let number = stable.version.number;
            if to.map_or(canary.is_some(), |to| to == number) {
                return Ok(Release::alone(stable));
            }
            let after = to.map_or(number, |to| number.min(to.saturating_add(1)));
            let before = self.catalogue.before(&name, after).map_err(unreadable)?;
            let found = before.filter(|before| to.is_none_or(|to| to == before.version.number));
            let wanted = to.map_or(format!("before {number}"), |to| to.to_string());
            found
                .map(Release::alone)
                .ok_or_else(|| conflict(format!("`{name}` has no version {wanted} to go back to")))
        };
        self.with_files(self.change(&name, next)).await
    }

    pub(crate) async fn remove(&self, name: String) -> Result<(), Problem> {
        self.with_files(async {
            let _turn = self.turn(&name).await;
            let plan = self.current(&name)?.stable.plan;
            self.commit(move |catalogue| catalogue.remove(&plan.name)).await?;
            self.node.reconcile(&name, None).await;
            self.backend.abandon(&name).await.map_err(|why| Problem {
                detail: format!("`{name}` was removed, but its stored runs stay queued: {why}"),
                ..why
            })
        })
        .await
    }

    pub(crate) async fn reload(&self) -> Result<wire::Node, Problem> {
        let _alone = self.settings.write().await;
        self.node.reload(self.catalogue.all()).await.map_err(refuse)?;
        Ok(self.node.describe())
    }

    pub(crate) fn current(&self, name: &str) -> Result<Release, Problem> {
        self.catalogue.current(name).ok_or_else(|| Problem::no_workflow(name))
    }

    pub(crate) fn describe(&self, name: &str) -> Result<wire::Workflow, Problem> {
        Ok(self.description(&self.current(name)?))
    }

    pub(crate) fn list(&self) -> Vec<wire::Workflow> {
        self.catalogue.all().iter().map(|release| self.description(release)).collect()
    }

    fn description(&self, Release { stable, canary }: &Release) -> wire::Workflow {
        let describe = |deployed| wire::Workflow::new(deployed, self.node.status(deployed));
        let canary = canary.as_ref().map(|(canary, percent)| wire::Canary {
            percent: *percent,
            workflow: describe(canary).into(),
        });
        wire::Workflow { canary, ..describe(stable) }
    }

    /// Has what `next` makes of a workflow's release serve, if its new version can.
    async fn change(
        &self,
        name: &str,
        next: impl FnOnce(Option<Release>) -> Result<Release, Problem>,
    ) -> Result<wire::Workflow, Problem> {
        let _turn = self.turn(name).await;
        let old = self.catalogue.current(name);
        let release = next(old.clone())?;
        let serves = |new: &Deployed| {
            old.iter()
                .flat_map(Release::versions)
                .any(|old| Arc::ptr_eq(&old.version, &new.version))
        };
        let newcomer = release.versions().find(|new| !serves(new)).cloned();
        let mut outcome = Ok(());
        if let Some(newcomer) = newcomer {
            let number = newcomer.version.number;
            let is_older = old.as_ref().is_some_and(|old| number < old.stable.version.number);
            let which = if is_older {
                format!("version {number} cannot start, but --to can go further back: ")
            } else {
                String::new()
            };
            outcome = self.node.prepare(&newcomer).await.map_err(|why| refuse(which + &why));
        }
        if outcome.is_ok() {
            outcome = self.commit(|catalogue| catalogue.set(release)).await;
        }
        self.node.reconcile(name, self.catalogue.current(name)).await;
        outcome.and_then(|()| self.describe(name))
    }

    /// Keeps every artifact during `change`, and afterwards deletes those that nothing needs.
    async fn with_files<T>(&self, change: impl Future<Output = T>) -> T {
        let kept = self.files.read().await;
        let outcome = change.await;
        drop(kept);
        self.collect().await;
        outcome
    }

    async fn collect(&self) {
        let Ok(alone) = self.files.clone().try_write_owned() else { return };
        let (catalogue, artifacts, node) =
            (self.catalogue.clone(), self.artifacts.clone(), self.node.clone());
        let collect = move || {
            artifacts.collect(&catalogue.digests()?)?;
            node.prune();
            drop(alone);
            anyhow::Ok(())
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(collect).await {
            eprintln!("warning: cannot delete the artifacts that nothing needs: {error:#}");
        }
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

fn check_canary(stable: &Plan, canary: &Plan, percent: u8) -> Result<(), String> {
    if !(1..=99).contains(&percent) {
        Err("a canary gets from 1 to 99 percent of the events".into())
    } else if stable.singleton || canary.singleton {
        Err("a singleton cannot run beside another version, so it cannot have or be a canary"
            .into())
    } else if stable.auth != canary.auth {
        Err("a canary must have the `auth` of the version that serves".into())
    } else if stable.class.value != canary.class.value {
        Err(format!(
            "a canary must have the class of the version that serves, which is `{}`",
            stable.class.value
        ))
    } else {
        Ok(())
    }
}

fn refuse(detail: String) -> Problem {
    Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
}

fn conflict(detail: String) -> Problem {
    Problem::new(StatusCode::CONFLICT, detail)
}

fn unreadable(error: anyhow::Error) -> Problem {
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot read the catalogue: {error:#}"))
}
