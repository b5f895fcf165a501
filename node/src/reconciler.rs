//! Makes the loops serve what the catalogue says: prepare a version, switch to it, retire the old.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tactus_controller::wire::{Addresses, Logs};
use tactus_controller::{Artifacts, Deployed, Status};
use tactus_host::Host;
use tactus_model::{Class, Function, Plan, StageId};
use tactus_pool::{Launcher, Site, worker_policy};
use tactus_telemetry::Counters;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use crate::class_loop::{ClassLoop, Target};
use crate::deployment::Assignment;
use crate::home::Home;
use crate::journal::{Journal, SharedLog};
use crate::unpack;

/// How long a failed deploy waits for its workers' last words, and how many it shows.
const LAST_WORDS: (Duration, usize) = (Duration::from_secs(2), 20);

pub(crate) struct Reconciler {
    pub home: Home,
    pub host: Host,
    pub launcher: Launcher,
    pub artifacts: Artifacts,
    pub addresses: Addresses,
    pub loops: BTreeMap<Class, ClassLoop>,
    pub books: Books,
}

/// What the reconciler has done so far.
#[derive(Default)]
pub(crate) struct Books {
    workflows: Mutex<HashMap<String, Entry>>,
    installs: AtomicU64,
    /// Each install holds a receiver until its workers and its folder are gone.
    alive: watch::Sender<()>,
}

#[derive(Default)]
struct Entry {
    log: SharedLog,
    prepared: Option<Installed>,
    /// Or why the stored version cannot.
    serving: Option<Result<Installed, String>>,
}

/// A version that a loop hosts.
struct Installed {
    id: u64,
    deployed: Deployed,
    counters: Arc<Counters>,
    warmed: oneshot::Receiver<Result<(), String>>,
    gone: JoinHandle<()>,
}

impl Installed {
    fn is(&self, desired: Option<&Deployed>) -> bool {
        desired.is_some_and(|desired| Arc::ptr_eq(&desired.version, &self.deployed.version))
    }
}

impl tactus_controller::Node for Reconciler {
    async fn prepare(&self, deployed: &Deployed) -> Result<(), String> {
        let log = self.entry(&deployed.plan.name, |entry| entry.log.clone());
        let before = log.lock().written();
        let mut installed = self.install(deployed).await?;
        let Ok(Err(mut why)) = (&mut installed.warmed).await else {
            self.entry(&deployed.plan.name, |entry| entry.prepared = Some(installed));
            return Ok(());
        };
        self.release(&installed);
        let _ = timeout(LAST_WORDS.0, installed.gone).await;
        let log = log.lock();
        let lines: Vec<_> =
            log.after(before).filter(|line| line.version == deployed.version.number).collect();
        for line in &lines[lines.len().saturating_sub(LAST_WORDS.1)..] {
            why += &format!("\n  {}: {}", line.stage, line.text);
        }
        Err(why)
    }

    async fn reconcile(&self, name: &str, desired: Option<Deployed>) {
        let (prepared, settled) = self.entry(name, |entry| {
            let serves = |serving: &Installed| serving.is(desired.as_ref());
            (entry.prepared.take(), entry.serving.iter().flatten().any(serves))
        });
        let prepared = prepared.filter(|prepared| {
            let wanted = prepared.is(desired.as_ref());
            if !wanted {
                self.release(prepared);
            }
            wanted
        });
        if settled {
            return;
        }
        let next = match (prepared, &desired) {
            (Some(prepared), _) => Some(Ok(prepared)),
            (None, Some(desired)) => Some(self.install(desired).await),
            (None, None) => None,
        };
        self.switch(name, next.as_ref()).await;
        let old = self.entry(name, |entry| std::mem::replace(&mut entry.serving, next));
        old.iter().flatten().for_each(|old| self.release(old));
        if desired.is_none() {
            self.workflows().remove(name);
        }
    }

    fn status(&self, plan: &Plan) -> Status {
        let workflows = self.workflows();
        let serving = workflows.get(&plan.name).and_then(|entry| entry.serving.as_ref());
        let strict = plan.class == Class::Strict;
        let address = if strict { &self.addresses.strict_listen } else { &self.addresses.listen };
        Status {
            url: format!("{address}/invoke/{}", plan.name),
            policies: plan.segments.iter().map(|s| worker_policy(self.host, s.class)).collect(),
            counts: serving
                .into_iter()
                .flatten()
                .map(|s| s.counters.read())
                .next()
                .unwrap_or_default(),
            shortfall: self.host.remedy().filter(|_| strict),
            unavailable: serving.and_then(|serving| serving.as_ref().err().cloned()),
        }
    }

    fn logs(&self, name: &str, after: u64) -> Logs {
        let Some(log) = self.workflows().get(name).map(|entry| entry.log.clone()) else {
            return Logs::default();
        };
        let log = log.lock();
        // A reader that is ahead was reading the log of an earlier node.
        let after = if after > log.written() { 0 } else { after };
        Logs { lines: log.after(after).cloned().collect(), next: log.written() }
    }
}

impl Reconciler {
    /// The longest that a run in progress may still take.
    pub fn longest_timeout(&self) -> Duration {
        let workflows = self.workflows();
        let serving = workflows.values().flat_map(|entry| entry.serving.iter().flatten());
        serving.map(|installed| installed.deployed.plan.timeout).max().unwrap_or_default()
    }

    /// Retires every workflow, and waits until their workers have stopped.
    pub async fn retire_all(&self) {
        let names: Vec<String> = self.workflows().keys().cloned().collect();
        for name in names {
            tactus_controller::Node::reconcile(self, &name, None).await;
        }
        self.books.alive.closed().await;
    }

    /// Unpacks and compiles a version, and has its loop start workers.
    async fn install(&self, deployed: &Deployed) -> Result<Installed, String> {
        let Deployed { version, plan } = deployed.clone();
        let id = self.books.installs.fetch_add(1, Relaxed);
        let folder = self.home.run().join(format!("{}.{id}", plan.name));
        let log = self.entry(&plan.name, |entry| entry.log.clone());
        let (journal, write) = Journal::new(log, version.number);
        let (leftover, alive) = (folder.clone(), self.books.alive.subscribe());
        let gone = tokio::spawn(async move {
            write.await;
            let _ = spawn_blocking(move || unpack::remove(&leftover)).await;
            drop(alive);
        });

        let (state, cache) = (self.home.state(&plan.name), self.home.cache(&plan.name));
        let (artifacts, files, folders) =
            (self.artifacts.clone(), folder.join("files"), [state.clone(), cache]);
        let layout = spawn_blocking(move || {
            folders.iter().try_for_each(fs::create_dir_all)?;
            unpack::unpack(&version.bundle, &artifacts, &files)
        });
        let layout = layout.await.unwrap_or_else(|error| Err(error.into()));
        let listener = journal.clone();
        let site = Arc::new(Site {
            plan: plan.clone(),
            layout: layout.map_err(|error| format!("{error:#}"))?,
            code: self.code(deployed),
            scratch: folder.join("scratch"),
            state,
            host: self.host,
            launcher: self.launcher.clone(),
            listen: Box::new(move |output| listener.listen(output)),
        });
        site.compile().await?;

        let counters = Arc::new(Counters::new(plan.segments.len()));
        let (tell, warmed) = oneshot::channel();
        let assignment = Assignment { site, counters: counters.clone(), journal, warmed: tell };
        self.loops[&plan.class].host(id, assignment);
        Ok(Installed { id, deployed: deployed.clone(), counters, warmed, gone })
    }

    /// Where each WASM stage's machine code is cached: under the digest of its module.
    fn code(&self, Deployed { version, plan }: &Deployed) -> BTreeMap<StageId, PathBuf> {
        let code = |(id, stage): (StageId, &tactus_model::Stage)| {
            let Function::Wasm(path) = &stage.function.value else { return None };
            let digest = &version.bundle.file(path)?.digest;
            Some((id, self.home.cache(&plan.name).join(digest.to_string())))
        };
        plan.stages.iter().enumerate().filter_map(code).collect()
    }

    /// The owner learns first, so that no request is passed to a loop that would pass it back.
    async fn switch(&self, name: &str, next: Option<&Result<Installed, String>>) {
        let owner =
            next.into_iter().flatten().next().map(|next| (next.deployed.plan.class, next.id));
        let others = match (owner, next) {
            (Some((class, id)), _) => {
                self.loops[&class].route(name, Target::Hosted(id)).await;
                Target::Elsewhere(self.loops[&class].mailbox.clone())
            }
            (None, Some(Err(why))) => Target::Unavailable(why.clone()),
            (None, _) => Target::Nowhere,
        };
        for (class, other) in &self.loops {
            if owner.is_none_or(|(owner, _)| owner != *class) {
                other.route(name, others.clone()).await;
            }
        }
    }

    fn release(&self, installed: &Installed) {
        self.loops[&installed.deployed.plan.class].release(installed.id);
    }

    fn workflows(&self) -> MutexGuard<'_, HashMap<String, Entry>> {
        self.books.workflows.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn entry<T>(&self, name: &str, change: impl FnOnce(&mut Entry) -> T) -> T {
        change(self.workflows().entry(name.to_owned()).or_default())
    }
}
