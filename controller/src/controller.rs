//! Deploys, rollbacks and removals: check, prepare, commit, reconcile.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use axum::http::StatusCode;
use tactus_model::{Bundle, Layout, Plan, Problem, Stage, Version};
use tactus_mom::backend::Backend;
use tokio::sync::RwLock;

use crate::hops;
use crate::wire::{self, MAX_FILES};
use crate::{Deployed, Fleet, History, Locks, Node, Release, Replica, Turn, placement};

/// Makes the changes that the API is asked for, on all the nodes of its fleet.
pub struct Controller<F> {
    pub(crate) fleet: Arc<F>,
    pub(crate) backend: Arc<dyn Backend>,
    /// Changes to one workflow go one at a time. A slow one holds up no other workflow.
    workflows: Locks,
    /// Those changes hold it for reading, and a reload or a change of a secret for writing.
    pub(crate) settings: RwLock<()>,
}

/// What a change starts from.
struct Before<'a> {
    history: &'a History,
    release: Release,
}

impl<F: Fleet> Controller<F> {
    /// The stored runs are in `backend`.
    pub fn new(fleet: Arc<F>, backend: Arc<dyn Backend>) -> Self {
        Self { fleet, backend, workflows: Locks::default(), settings: RwLock::default() }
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
            let next = |old: Option<Before>, turn: &F::Turn| {
                let number = old.as_ref().map_or(0, |old| old.history.highest) + 1;
                let stable = old.map(|old| old.release.stable);
                let former = stable.as_ref().and_then(|stable| stable.version.pinned.as_deref());
                let pinned = (F::IS_CLUSTER && plan.singleton)
                    .then(|| placement::pin(turn.nodes(), former, &self.node().member().name))
                    .flatten();
                let version = Version { number, created: SystemTime::now(), bundle, pinned };
                let new = Deployed { version: version.into(), plan };
                let Some(percent) = canary else { return Ok(Release::alone(new)) };
                let stable = stable.ok_or_else(|| {
                    refuse(
                        "a canary needs a version that serves; deploy one without --canary".into(),
                    )
                })?;
                check_canary(&stable.plan, &new.plan, percent).map_err(refuse)?;
                Ok(Release { stable, canary: Some((new, percent)) })
            };
            let workflow = self.change(&name, next).await?;
            digests.iter().for_each(|digest| self.replica().artifacts.release(digest));
            Ok(workflow)
        };
        self.with_files(deploy).await
    }

    /// Gives the canary all the events.
    pub(crate) async fn promote(&self, name: String) -> Result<wire::Workflow, Problem> {
        let canary = self.describe(&name).await?.canary;
        if let Some(why) = canary.and_then(|canary| canary.workflow.unavailable) {
            return Err(conflict(format!("the canary cannot serve: {why}")));
        }
        let next = |old: Option<Before>, _: &F::Turn| {
            let canary = old.ok_or_else(|| Problem::no_workflow(&name))?.release.canary;
            let none = || conflict(format!("`{name}` has no canary; deploy one with --canary"));
            canary.map(|(canary, _)| Release::alone(canary)).ok_or_else(none)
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
        let next = |old: Option<Before>, _: &F::Turn| {
            let Before { history, release } = old.ok_or_else(|| Problem::no_workflow(&name))?;
            let number = history.stable;
            if to.map_or(release.canary.is_some(), |to| to == number) {
                return Ok(Release::alone(release.stable));
            }
            let found = (history.versions.iter())
                .rfind(|one| one.number < number && to.is_none_or(|to| to == one.number));
            let wanted = to.map_or(format!("before {number}"), |to| to.to_string());
            let found = found.ok_or_else(|| {
                conflict(format!("`{name}` has no version {wanted} to go back to"))
            })?;
            Deployed::new(found.clone()).map(Release::alone).map_err(unreadable)
        };
        self.with_files(self.change(&name, next)).await
    }

    pub(crate) async fn remove(&self, name: String) -> Result<(), Problem> {
        self.with_files(async {
            let _alone = (self.workflows.lock(&name).await, self.settings.read().await);
            let turn = self.fleet.turn(&name).await?;
            self.current(&name)?;
            let committed = turn.commit(None).await;
            // It may have been removed, and only some other node be late to follow.
            if self.current(&name).is_ok() {
                return committed;
            }
            committed.and(self.backend.abandon(&name).await.map_err(|why| Problem {
                detail: format!("`{name}` was removed, but its stored runs stay queued: {why}"),
                ..why
            }))
        })
        .await
    }

    pub(crate) async fn reload(&self) -> Result<wire::Node, Problem> {
        let _alone = self.settings.write().await;
        let outcome = self.replica().reload().await;
        self.fleet.announce().await;
        outcome.map(|()| self.node().describe()).map_err(refuse)
    }

    pub(crate) fn current(&self, name: &str) -> Result<Release, Problem> {
        self.replica().catalogue.current(name).ok_or_else(|| Problem::no_workflow(name))
    }

    pub(crate) fn replica(&self) -> &Replica<F::Node> {
        self.fleet.replica()
    }

    pub(crate) fn node(&self) -> &F::Node {
        &self.replica().node
    }

    /// Has what `next` makes of a workflow's release serve, if its new version can.
    async fn change(
        &self,
        name: &str,
        next: impl FnOnce(Option<Before>, &F::Turn) -> Result<Release, Problem>,
    ) -> Result<wire::Workflow, Problem> {
        let _alone = (self.workflows.lock(name).await, self.settings.read().await);
        let mut turn = self.fleet.turn(name).await?;
        let catalogue = &self.replica().catalogue;
        let (past, old) = (catalogue.history(name).map_err(unreadable)?, catalogue.current(name));
        let before =
            past.as_ref().zip(old.clone()).map(|(history, release)| Before { history, release });
        let release = next(before, &turn)?;
        let history = History::after(past.as_ref(), &release);
        let serves = |new: &Deployed| {
            old.iter()
                .flat_map(Release::versions)
                .any(|old| Arc::ptr_eq(&old.version, &new.version))
        };
        let newcomer = release.versions().find(|new| !serves(new)).cloned();
        if let Some(newcomer) = newcomer {
            let prepared = async {
                placement::check(&newcomer, turn.nodes()).map_err(refuse)?;
                hops::check(&newcomer, turn.nodes().iter().map(|node| &node.member))
                    .map_err(refuse)?;
                turn.prepare(&history, &newcomer).await
            };
            if let Err(mut why) = prepared.await {
                turn.abort().await;
                let number = newcomer.version.number;
                if past.is_some_and(|past| number < past.stable) {
                    why.detail = format!(
                        "version {number} cannot start, but --to can go further back: {why}"
                    );
                }
                return Err(why);
            }
        }
        turn.commit(Some(history)).await?;
        self.describe(name).await
    }

    /// Keeps every artifact during `change`, and afterwards deletes those that nothing needs.
    async fn with_files<T>(&self, change: impl Future<Output = T>) -> T {
        let kept = self.replica().keep_files().await;
        let outcome = change.await;
        drop(kept);
        self.replica().collect().await;
        outcome
    }

    /// The CLI has made these checks too, but the API has other clients.
    fn check(&self, bundle: &Bundle) -> Result<Plan, String> {
        let plan = Plan::parse(&bundle.source).map_err(|why| why.in_a_line(&bundle.source))?;
        if bundle.files.len() > MAX_FILES {
            return Err(format!("a deploy may have up to {MAX_FILES} files"));
        }
        Layout::new(PathBuf::new(), bundle).map_err(|path| format!("{path:?} is no plain path"))?;
        let pems = plan.endpoints().flat_map(|endpoint| endpoint.value.files());
        let mut modules = plan.stages.iter().flat_map(Stage::modules).chain(pems);
        if let Some(path) = modules.find(|path| bundle.file(path).is_none()) {
            return Err(format!("`{path}` is not among the files"));
        }
        drop(modules);
        match bundle.files.iter().find(|(_, file)| !self.replica().artifacts.contains(&file.digest))
        {
            Some((path, _)) => Err(format!("`{path}` was not uploaded")),
            None => Ok(plan),
        }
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

pub(crate) fn refuse(detail: String) -> Problem {
    Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
}

pub(crate) fn conflict(detail: String) -> Problem {
    Problem::new(StatusCode::CONFLICT, detail)
}

fn unreadable(error: anyhow::Error) -> Problem {
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot read the catalogue: {error:#}"))
}
