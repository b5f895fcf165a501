//! Taking a version from the catalogue to a loop: unpacking it, compiling it, starting its pools.

use std::collections::BTreeMap;
use std::fs::{self, File};

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tactus_controller::{Artifacts, Deployed};
use tactus_host::{Policy, Schedule};
use tactus_model::{Digest, Function, Stage, StageId};
use tactus_mom::Keys;
use tactus_pool::{Health, Launcher, Site};
use tactus_telemetry::Counters;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use walkdir::WalkDir;

use crate::class_loop::ClassLoop;
use crate::deployment::Assignment;
use crate::home::Home;
use crate::journal::{Journal, SharedLog};
use crate::roster::Roster;
use crate::unpack;

pub(crate) struct Installer {
    home: Home,
    artifacts: Artifacts,
    launcher: Launcher,
    ordinary: Policy,
    installs: AtomicU64,
    /// Each install holds a receiver until its workers and its folder are gone.
    alive: watch::Sender<()>,
}

/// A version that a loop hosts. Dropping it lets the version retire.
pub(crate) struct Installed {
    pub id: u64,
    pub deployed: Deployed,
    pub owner: Arc<ClassLoop>,
    /// By segment.
    pub schedules: Vec<Schedule>,
    pub counters: Arc<Counters>,
    pub health: watch::Receiver<Health>,
    /// Closes once its workers are gone, and all that they wrote is in the log.
    pub gone: watch::Receiver<()>,
    /// Whether another version will be waiting for it to go.
    hurried: AtomicBool,
}

/// Whether to start a worker in each pool that keeps none warm, to see that it can.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trial {
    Run,
    Skip,
}

impl Installer {
    pub fn new(home: Home, artifacts: Artifacts, launcher: Launcher, ordinary: Policy) -> Self {
        Self {
            home,
            artifacts,
            launcher,
            ordinary,
            installs: AtomicU64::new(0),
            alive: watch::Sender::new(()),
        }
    }

    pub async fn install(
        &self,
        deployed: &Deployed,
        roster: &Roster,
        (log, keys): (SharedLog, Keys),
        trial: Trial,
    ) -> Result<Installed, String> {
        let postings = roster.postings(deployed)?;
        let Deployed { version, plan } = deployed.clone();
        let class = &roster.classes[&plan.class.value];
        let id = self.installs.fetch_add(1, Relaxed);
        let folder = self.home.run().join(format!("{}.{id}", plan.name));

        let (journal, write) = Journal::new(log, version.number);
        let (written, gone) = watch::channel(());
        let (leftover, held) = (folder.clone(), (self.alive.subscribe(), class.the_loop.clone()));
        tokio::spawn(async move {
            write.await;
            drop(written);
            let _ = spawn_blocking(move || unpack::remove(&leftover)).await;
            drop(held);
        });

        let (state, lock) = (self.home.state(&plan.name), self.home.lock(&plan.name));
        let folders = [state.clone(), self.home.cache(&plan.name)];
        let (artifacts, files) = (self.artifacts.clone(), folder.join("files"));
        let unpacked = spawn_blocking(move || {
            folders.iter().try_for_each(fs::create_dir_all)?;
            anyhow::Ok((unpack::unpack(&version.bundle, &artifacts, &files)?, File::create(lock)?))
        });
        let unpacked = unpacked.await.unwrap_or_else(|error| Err(error.into()));
        let (layout, lock) = unpacked.map_err(|error| format!("{error:#}"))?;
        let (listener, warm) = (journal.clone(), plan.warm.unwrap_or(class.is_realtime().into()));
        let schedules = postings.iter().map(|posting| posting.schedule.clone()).collect();
        let cache = self.code(deployed);
        let site = Arc::new(Site {
            plan: plan.clone(),
            layout,
            code: cache.keys().map(|&id| (id, folder.join(format!("code-{id}")))).collect(),
            scratch: folder.join("scratch"),
            state,
            postings,
            warm,
            ordinary: self.ordinary,
            lock,
            launcher: self.launcher.clone(),
            listen: Box::new(move |output| listener.listen(output)),
        });
        site.compile(&cache).await?;
        // A link of its own, as a version that retires may still start workers after its cache has gone.
        let linked = cache.values().zip(site.code.values()).try_for_each(|(from, to)| {
            fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop))
        });
        linked.map_err(|error| format!("cannot use the compiled WASM: {error}"))?;

        let counters = Arc::new(Counters::new(plan.segments.len(), plan.stages.len()));
        let starts = warm > 0 || trial == Trial::Run;
        let (tell, health) =
            watch::channel(if starts { Health::Starting } else { Health::Serving });
        let owner = class.the_loop.clone();
        owner.host(
            id,
            Assignment {
                site,
                version: deployed.version.number,
                keys,
                counters: counters.clone(),
                journal,
                health: tell,
            },
        );
        Ok(Installed {
            id,
            deployed: deployed.clone(),
            owner,
            schedules,
            counters,
            health,
            gone,
            hurried: plan.singleton.into(),
        })
    }

    /// Deletes the compiled code of the modules that are no longer stored.
    pub fn prune_cache(&self) {
        for entry in
            WalkDir::new(self.home.cache("")).min_depth(2).max_depth(2).into_iter().flatten()
        {
            let digest = Digest::try_from(entry.file_name().to_string_lossy().into_owned());
            if digest.is_ok_and(|digest| !self.artifacts.path(&digest).exists()) {
                // What will not go is tried again the next time.
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    /// Waits until nothing is left of any version.
    pub async fn all_gone(&self) {
        self.alive.closed().await;
    }

    /// Where each WASM stage's machine code is cached: under the digest of its module.
    fn code(&self, Deployed { version, plan }: &Deployed) -> BTreeMap<StageId, PathBuf> {
        let code = |(id, stage): (StageId, &Stage)| {
            let Function::Wasm(path) = &stage.function.value else { return None };
            let digest = &version.bundle.file(path)?.digest;
            Some((id, self.home.cache(&plan.name).join(digest.to_string())))
        };
        plan.stages.iter().enumerate().filter_map(code).collect()
    }
}

impl Installed {
    pub fn is(&self, desired: &Deployed) -> bool {
        Arc::ptr_eq(&desired.version, &self.deployed.version)
    }

    /// Has it wait only briefly for bodies that are still coming in, when it retires.
    pub fn hurry(&self) -> &Self {
        self.hurried.store(true, Relaxed);
        self
    }

    /// Why its workers cannot start, if they cannot.
    pub fn fault(&self) -> Option<String> {
        let Health::Failing(why) = &*self.health.borrow() else { return None };
        Some(why.clone())
    }

    /// Waits until its first workers have started, or one could not.
    pub async fn warmed(&self) -> Result<(), String> {
        let _ = self.health.clone().wait_for(|health| *health != Health::Starting).await;
        self.fault().map_or(Ok(()), Err)
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        self.owner.release(self.id, *self.hurried.get_mut());
    }
}
