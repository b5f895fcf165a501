//! Taking a version from the catalogue to a loop: unpacking it, compiling it, starting its pools.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tactus_connect::Accesses;
use tactus_controller::{Artifacts, Deployed, Vault};
use tactus_host::{Host, Schedule};
use tactus_model::{Digest, Function, Grants, Plan, Requirement, Secrets, Stage, StageId};
use tactus_mom::Keys;
use tactus_pool::{Health, Launcher, Site};
use tactus_relay::Identity;
use tactus_sandbox::{Walls, Warden};
use tactus_telemetry::Counters;
use tactus_trigger::http::Credential;
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_blocking;
use walkdir::WalkDir;

use crate::backends::Backends;
use crate::class_loop::ClassLoop;
use crate::confinement::{Confinement, check_grants, search_path};
use crate::deployment::Assignment;
use crate::home::Home;
use crate::journal::{Journal, Pen, SharedLog};
use crate::node::Config;
use crate::packages::InUse;
use crate::remove::remove_tree;
use crate::roster::Roster;
use crate::traces::Tracer;
use crate::unpack;
use crate::users::Users;

pub(crate) struct Installer {
    home: Home,
    artifacts: Artifacts,
    launcher: Launcher,
    warden: Warden,
    backends: Backends,
    packages: InUse,
    users: Users,
    host: Host,
    pub walls: Walls,
    node_file: Option<PathBuf>,
    tracer: Option<Tracer>,
    installs: AtomicU64,
    /// Held by an install that no deploy waits for, while it runs pip or the compiler. A start makes many
    /// such at once, and either program may take half of the host's memory.
    unhurried: Semaphore,
    /// Each install holds a receiver until its workers and its folder are gone.
    alive: watch::Sender<()>,
}

/// A version that a loop hosts. Dropping it lets the version retire.
pub(crate) struct Installed {
    pub id: u64,
    pub deployed: Deployed,
    pub owner: Arc<ClassLoop>,
    pub setting: Setting,
    pub counters: Arc<Counters>,
    pub health: watch::Receiver<Health>,
    /// Closes once its workers are gone, and all that they wrote is in the log.
    pub gone: watch::Receiver<()>,
    /// Whether another version will be waiting for it to go.
    hurried: AtomicBool,
}

/// What a version's workers were given that is not in the version, and so may change under it.
#[derive(PartialEq)]
pub(crate) struct Setting {
    /// By segment.
    pub schedules: Vec<Schedule>,
    grants: Grants,
    secrets: Arc<Secrets>,
}

/// Whether to start a worker in each pool that keeps none warm, to see that it can.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trial {
    Run,
    Skip,
}

impl Installer {
    pub fn new(
        config: &Config,
        artifacts: Artifacts,
        launcher: Launcher,
        host: Host,
        walls: Walls,
        tracer: Option<Tracer>,
    ) -> io::Result<Self> {
        Ok(Self {
            home: config.home.clone(),
            artifacts,
            launcher,
            warden: Warden::start()?,
            backends: Backends::default(),
            packages: InUse::default(),
            users: Users::default(),
            host,
            walls,
            node_file: config.node_file.clone(),
            tracer,
            installs: AtomicU64::new(0),
            unhurried: Semaphore::new(1),
            alive: watch::Sender::new(()),
        })
    }

    /// What a version would be given now, or why it cannot run here.
    pub fn setting(&self, deployed: &Deployed, roster: &Roster) -> Result<Setting, String> {
        let plan = &deployed.plan;
        let broken = self
            .walls
            .promises()
            .into_iter()
            .find_map(|promise| Some((promise.fix?, promise.subject)));
        if let Some((fix, subject)) =
            broken.filter(|_| plan.require.contains(&Requirement::Sandbox))
        {
            return Err(format!(
                "the workflow requires its whole sandbox, but this host cannot confine {subject}; {fix}"
            ));
        }
        Ok(Setting {
            schedules: roster
                .postings(deployed)?
                .into_iter()
                .map(|posting| posting.schedule)
                .collect(),
            grants: roster.grants(&plan.name),
            secrets: Vault(self.home.secrets()).read(plan)?.into(),
        })
    }

    pub async fn install(
        &self,
        deployed: &Deployed,
        roster: &Roster,
        (log, keys): (SharedLog, Keys),
        trial: Trial,
    ) -> Result<Installed, String> {
        let (setting, postings) = (self.setting(deployed, roster)?, roster.postings(deployed)?);
        let Deployed { version, plan } = deployed.clone();
        let hosted = roster.hosted(deployed);
        let identity = Identity::new(plan.clone(), version.clone(), roster.member());
        let backend = self
            .backends
            .of(&plan, &identity, &roster.file, &self.home)
            .map_err(|why| format!("{why:#}"))?;
        if trial == Trial::Run {
            check_placement(&plan, &hosted, roster)?;
            if hosted.contains(&true) {
                check_grants(&setting.grants, &plan.name)?;
            }
            if let Some(backend) = &backend {
                backend.prepare().await?;
            }
        }

        let class = &roster.classes[&plan.class.value];
        let id = self.installs.fetch_add(1, Relaxed);
        // Not by its id, as the folders of a node that was killed may still be there.
        let folder = self.home.run().join(format!("{}.{:x}", plan.name, rand::random::<u64>()));

        let (journal, write) = Journal::new(Pen {
            log,
            workflow: plan.name.clone(),
            version: version.number,
            secrets: setting.secrets.clone(),
        });
        let (written, gone) = watch::channel(());
        let packages = self.packages.claim(
            deployed,
            &hosted,
            &self.home.packages(&plan.name),
            &self.artifacts,
        );
        let (leftover, held) =
            (folder.clone(), (self.alive.subscribe(), class.the_loop.clone(), packages.clone()));
        tokio::spawn(async move {
            write.await;
            drop(written);
            let _ = spawn_blocking(move || remove_tree(&leftover)).await;
            drop(held);
        });

        let (state, lock, cache) =
            (self.home.state(&plan.name), self.home.lock(&plan.name), self.code(deployed, &hosted));
        let code: BTreeMap<_, _> =
            cache.keys().map(|&id| (id, folder.join(format!("code-{id}")))).collect();
        let (artifacts, files, its_plan) =
            (self.artifacts.clone(), folder.join("files"), plan.clone());
        let confinement =
            self.confinement(&plan, roster, code.values().chain([&files]).cloned().collect());
        let (its_hosted, secrets) = (hosted.clone(), setting.secrets.clone());
        let unpacked = spawn_blocking(move || {
            [&confinement.state, &confinement.cache, &confinement.packages]
                .into_iter()
                .try_for_each(fs::create_dir_all)?;
            let layout = unpack::unpack(&version.bundle, &artifacts, &files)?;
            let sandboxes = confinement.sandboxes(&its_plan, &layout, &its_hosted)?;
            let locate = |path: &str| {
                version
                    .bundle
                    .file(path)
                    .map(|file| artifacts.path(&file.digest))
                    .unwrap_or_default()
            };
            let accesses =
                Accesses::new(&its_plan, &secrets, locate).map_err(anyhow::Error::msg)?;
            anyhow::Ok((layout, sandboxes, accesses, File::create(lock)?))
        });
        let unpacked = unpacked.await.unwrap_or_else(|error| Err(error.into()));
        let (layout, sandboxes, accesses, lock) = unpacked.map_err(|error| format!("{error:#}"))?;
        let (listener, warm) = (journal.clone(), plan.warm.unwrap_or(class.is_realtime().into()));
        let site = Arc::new(Site {
            plan: plan.clone(),
            layout,
            code,
            scratch: folder.join("scratch"),
            state,
            postings,
            hosted,
            packages: (*packages).clone(),
            sandboxes: sandboxes.segments,
            secrets: setting.secrets.clone(),
            search: search_path(),
            warm,
            ordinary: self.host.ordinary(),
            lock,
            launcher: self.launcher.clone(),
            warden: self.warden.clone(),
            note: journal.for_warden(),
            listen: Box::new(move |output| listener.listen(output)),
        });
        let has_chores = !cache.is_empty() || !site.packages.is_empty();
        let turn = if trial == Trial::Skip && has_chores {
            self.unhurried.acquire().await.ok()
        } else {
            None
        };
        site.install_packages(sandboxes.installer).await?;
        site.compile(&cache, sandboxes.compiler).await?;
        drop(turn);
        // A link of its own, as a version that retires may still start workers after its cache has gone.
        let linked = cache.values().zip(site.code.values()).try_for_each(|(from, to)| {
            fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop))
        });
        linked.map_err(|error| format!("cannot use the compiled WASM: {error}"))?;

        let counters = Arc::new(Counters {
            has_histograms: roster.file.telemetry.histograms,
            ..Counters::new(plan.segments.len(), plan.stages.len())
        });
        let starts = warm > 0 || trial == Trial::Run;
        let (tell, health) =
            watch::channel(if starts { Health::Starting } else { Health::Serving });
        let owner = class.the_loop.clone();
        owner.host(
            id,
            Assignment {
                site,
                version: deployed.version.number,
                identity,
                backend,
                keys,
                counters: counters.clone(),
                journal,
                accesses,
                tracer: self.tracer.clone(),
                health: tell,
            },
        );
        Ok(Installed {
            id,
            deployed: deployed.clone(),
            owner,
            setting,
            counters,
            health,
            gone,
            hurried: plan.singleton.into(),
        })
    }

    /// Deletes the compiled code of the modules that are no longer stored, and the packages that no
    /// version is using, but for those of the workflows that are `down`.
    pub fn prune_cache(&self, down: &[String]) {
        self.packages.prune(&self.home.packages(""), down);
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

    fn confinement(&self, plan: &Plan, roster: &Roster, own: Vec<PathBuf>) -> Confinement {
        let keys: Vec<_> = roster.file.clone().files().map(|path| Some(path.clone())).collect();
        Confinement {
            walls: self.walls,
            users: self.users.clone(),
            private: [Some(self.home.path().into()), self.node_file.clone()]
                .into_iter()
                .chain(keys)
                .flatten()
                .collect(),
            grants: roster.grants(&plan.name),
            own,
            state: self.home.state(&plan.name),
            cache: self.home.cache(&plan.name),
            packages: self.home.packages(&plan.name),
            memory: self.host.memory / 2,
        }
    }

    /// Where each WASM stage's machine code is cached: under the digest of its module.
    fn code(
        &self,
        Deployed { version, plan }: &Deployed,
        hosted: &[bool],
    ) -> BTreeMap<StageId, PathBuf> {
        let code = |(id, stage): (StageId, &Stage)| {
            let Function::Wasm(path) = &stage.function.value else { return None };
            let digest = &version.bundle.file(path)?.digest;
            Some((id, self.home.cache(&plan.name).join(digest.to_string())))
        };
        plan.stages
            .iter()
            .enumerate()
            .filter(|(_, stage)| hosted[stage.segment])
            .filter_map(code)
            .collect()
    }
}

/// In a cluster that is the controller's to check, as it knows the other nodes.
fn check_placement(plan: &Plan, hosted: &[bool], roster: &Roster) -> Result<(), String> {
    let stranger = plan.stages.iter().find(|stage| !hosted[stage.segment]);
    stranger.filter(|_| roster.file.cluster.is_none()).map_or(Ok(()), |stage| {
        let name = &stage.name;
        Err(format!("stage `{name}`: this node lacks the labels of its `on`, and is in no cluster"))
    })
}

impl Installed {
    pub fn is(&self, desired: &Deployed) -> bool {
        Arc::ptr_eq(&desired.version, &self.deployed.version)
    }

    /// What its callers must show.
    pub fn credential(&self) -> Option<Credential> {
        self.deployed.plan.auth.as_ref().map(|name| Credential::new(&self.setting.secrets.0[name]))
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
