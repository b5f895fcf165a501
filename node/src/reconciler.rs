//! Makes the loops serve what the catalogue says: prepare a version, switch to it, retire the old.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use anyhow::{Context, anyhow};
use tactus_attach::Purpose;
use tactus_controller::{Deployed, Release, Status, wire};
use tactus_host::Host;
use tactus_local::Visitor;
use tactus_model::{Member, Plan, Problem, Role};
use tactus_mom::Keys;
use tactus_telemetry::{Counters, Line};
use tokio::time::timeout;

use crate::inside::{Commons, Target};
use crate::install::{Installed, Installer, Trial};
use crate::journal::SharedLog;
use crate::node::{Config, check_reload};
use crate::roster::Roster;

/// How long a failed deploy waits for its workers' last words, and how many it shows.
const LAST_WORDS: (Duration, usize) = (Duration::from_secs(2), 20);

pub(crate) struct Reconciler {
    pub config: Config,
    pub host: Host,
    pub installer: Installer,
    pub commons: Commons,
    pub control_url: String,
    pub books: Mutex<Books>,
}

/// What the reconciler has done so far.
#[derive(Default)]
pub(crate) struct Books {
    pub roster: Arc<Roster>,
    pub workflows: HashMap<String, Entry>,
    /// Of every version that is installed, or still retiring.
    pub counters: Vec<Weak<Counters>>,
    /// What is wrong with its channels.
    pub troubles: BTreeSet<String>,
}

/// Or why the stored version cannot serve.
type Hosted = Result<Arc<Installed>, String>;

/// The versions of a workflow that get events.
#[derive(Clone)]
struct Serving {
    stable: Hosted,
    /// With its percentage.
    canary: Option<(Hosted, u8)>,
}

impl Serving {
    fn alone(stable: Hosted) -> Option<Self> {
        Some(Self { stable, canary: None })
    }

    fn all(&self) -> impl Iterator<Item = &Hosted> {
        [&self.stable].into_iter().chain(self.canary.iter().map(|(canary, _)| canary))
    }
}

#[derive(Default)]
pub(crate) struct Entry {
    log: SharedLog,
    keys: Keys,
    prepared: Option<Arc<Installed>>,
    serving: Option<Serving>,
}

impl Entry {
    fn installed(&self) -> impl Iterator<Item = &Arc<Installed>> {
        self.serving.iter().flat_map(Serving::all).flatten()
    }
}

impl tactus_controller::Node for Reconciler {
    async fn prepare(&self, deployed: &Deployed) -> Result<(), String> {
        let name = &deployed.plan.name;
        let (log, old) = self.entry(name, |entry| (entry.log.clone(), entry.serving.clone()));
        self.check_room(&deployed.plan)?;
        let before = log.lock().written();
        let installed = match self.install(deployed, Trial::Run).await {
            Err(_) if self.roster().is_bystander(deployed) => return Ok(()),
            installed => installed?,
        };
        // A singleton cannot warm up beside another version. So requests go to the new one at
        // once, and wait there while the old one ends its runs and exits.
        let old = old.and_then(|old| old.stable.ok());
        let handover = old.filter(|old| old.deployed.plan.singleton || deployed.plan.singleton);
        let handover = handover.map(|old| old.hurry().deployed.clone());
        if handover.is_some() {
            self.switch(name, Serving::alone(Ok(installed.clone()))).await;
        }
        let Err(mut why) = installed.warmed().await else {
            self.entry(name, |entry| entry.prepared = Some(installed));
            return Ok(());
        };
        let mut gone = installed.gone.clone();
        drop(installed);
        if let Some(old) = handover {
            self.switch(name, Serving::alone(self.install(&old, Trial::Skip).await)).await;
        }
        let _ = timeout(LAST_WORDS.0, gone.changed()).await;
        let log = log.lock();
        let lines: Vec<_> =
            log.after(before).filter(|line| line.version == deployed.version.number).collect();
        for line in &lines[lines.len().saturating_sub(LAST_WORDS.1)..] {
            why += &format!("\n  {}: {}", line.stage, line.text);
        }
        Err(why)
    }

    async fn reconcile(&self, name: &str, desired: Option<Release>) {
        let Some(Release { stable, canary }) = desired else {
            self.switch(name, None).await;
            return drop(self.books().workflows.remove(name));
        };
        // Another controller may have changed a secret since it was prepared.
        let is_current = |it: &Arc<Installed>| {
            self.installer.setting(&it.deployed, &self.roster()).is_ok_and(|now| now == it.setting)
        };
        let prepared = self.entry(name, |entry| entry.prepared.take()).filter(is_current);
        let at_hand: Vec<_> = self
            .entry(name, |entry| prepared.into_iter().chain(entry.installed().cloned()).collect());
        let host = async |deployed| match at_hand.iter().find(|installed| installed.is(&deployed)) {
            Some(installed) => Ok(installed.clone()),
            None => self.install(&deployed, Trial::Skip).await,
        };
        let mut next = Serving { stable: host(stable).await, canary: None };
        if let Some((canary, percent)) = canary {
            next.canary = Some((host(canary).await, percent));
        }
        self.switch(name, Some(next)).await;
    }

    async fn retry(&self, deployed: &Deployed) -> bool {
        let is_down = || self.hosted(deployed).is_some_and(|hosted| hosted.is_err());
        if is_down()
            && let Ok(installed) = self.install(deployed, Trial::Skip).await
            && is_down()
        {
            let offer = |entry: &mut Entry| {
                Arc::ptr_eq(entry.prepared.get_or_insert_with(|| installed.clone()), &installed)
            };
            return self.entry(&deployed.plan.name, offer);
        }
        false
    }

    fn prune(&self) {
        let is_down =
            |entry: &Entry| entry.serving.iter().flat_map(Serving::all).any(Result::is_err);
        let books = self.books();
        let down = books.workflows.iter().filter(|(_, entry)| is_down(entry));
        let down: Vec<_> = down.map(|(name, _)| name.clone()).collect();
        drop(books);
        self.installer.prune_cache(&down);
    }

    fn status(&self, deployed: &Deployed) -> Status {
        let (roster, plan) = (self.roster(), &deployed.plan);
        let url = format!("{}/invoke/{}", roster.url(&plan.class.value), plan.name);
        let status = Status {
            url: roster.file.roles.contains(&Role::Trigger).then_some(url),
            shortfall: roster.shortfall(plan),
            sandbox: self.installer.walls.promises().into(),
            grants: roster.grants(&plan.name),
            ..Status::default()
        };
        match self.hosted(deployed) {
            Some(Ok(installed)) => {
                let workers = installed.counters.workers.iter().map(|count| count.get());
                let segments = installed.setting.schedules.iter().cloned().zip(workers).collect();
                Status {
                    segments,
                    runs: installed.counters.read(),
                    unavailable: installed.fault(),
                    ..status
                }
            }
            other => Status { unavailable: other.and_then(Result::err), ..status },
        }
    }

    fn logs(&self, name: &str, after: u64) -> Vec<Line> {
        let log =
            self.books().workflows.get(name).map(|entry| entry.log.clone()).unwrap_or_default();
        let log = log.lock();
        // A reader that is ahead was reading the log of an earlier node.
        let after = if after > log.written() { 0 } else { after };
        log.after(after).cloned().collect()
    }

    fn load(&self) -> u64 {
        self.books().counters.iter().filter_map(Weak::upgrade).map(|it| it.in_progress.get()).sum()
    }

    fn troubles(&self) -> BTreeSet<String> {
        self.books().troubles.clone()
    }

    fn member(&self) -> Member {
        self.roster().member()
    }

    fn set_members(&self, members: Vec<Member>) {
        if **self.commons.members.borrow() != *members {
            self.commons.members.send_replace(members.into());
        }
    }

    fn describe(&self) -> wire::Node {
        self.roster().describe(self.control_url.clone())
    }

    async fn reload(&self, all: Vec<Release>) -> Result<(), String> {
        self.change_roster(&all).await.map_err(|error| format!("{error:#}"))?;
        self.refresh(all).await.map_err(|failures| {
            format!("the node file was applied, but some workers could not be replaced; mend them and reload again{failures}")
        })
    }

    /// A worker's threads and children have its schedule and sandbox too, so it is replaced, not changed.
    async fn refresh(&self, all: Vec<Release>) -> Result<(), String> {
        let (roster, mut failures) = (self.roster(), String::new());
        let versions =
            all.iter().flat_map(|release| release.versions().map(move |one| (release, one)));
        for (release, deployed) in versions.collect::<Vec<_>>() {
            let (name, setting) = (&deployed.plan.name, self.installer.setting(deployed, &roster));
            if self
                .hosted(deployed)
                .is_some_and(|now| now.is_ok_and(|now| Ok(&now.setting) == setting.as_ref()))
            {
                continue;
            }
            if let Err(why) = self.prepare(deployed).await {
                failures += &format!("\nworkflow `{name}`: {why}");
            }
            self.reconcile(name, Some(release.clone())).await;
        }
        if failures.is_empty() { Ok(()) } else { Err(failures) }
    }
}

impl Reconciler {
    pub fn roster(&self) -> Arc<Roster> {
        self.books().roster.clone()
    }

    /// The versions that get events.
    pub fn installed(&self) -> Vec<Arc<Installed>> {
        self.books().workflows.values().flat_map(Entry::installed).cloned().collect()
    }

    /// Hands a program on this host to the loop that has what it asks for.
    pub fn admit(&self, visitor: Visitor) {
        let (roster, name) = (self.roster(), &visitor.hello.name);
        if visitor.hello.purpose != Purpose::Invoke {
            return roster.classes[self.commons.topics.class_of(name)].the_loop.attach(visitor);
        }
        match self.serving(name).map(|serving| serving.stable) {
            _ if !roster.file.roles.contains(&Role::Trigger) => {
                visitor.refuse(421, "this node lacks the role `trigger`".into());
            }
            Some(Ok(installed)) => installed.owner.attach(visitor),
            Some(Err(why)) => visitor.refuse(503, why),
            None => {
                let Problem { status, detail, .. } = Problem::no_workflow(name);
                visitor.refuse(status, detail);
            }
        }
    }

    /// Returns those that it had.
    pub fn set_troubles(&self, troubles: BTreeSet<String>) -> BTreeSet<String> {
        std::mem::replace(&mut self.books().troubles, troubles)
    }

    /// The longest that a run in progress may still take.
    pub fn longest_timeout(&self) -> Duration {
        let books = self.books();
        let serving = books.workflows.values().flat_map(Entry::installed);
        serving.map(|installed| installed.deployed.plan.timeout).max().unwrap_or_default()
    }

    /// Retires every workflow, and waits until their workers have stopped.
    pub async fn retire_all(&self) {
        let names: Vec<String> = self.books().workflows.keys().cloned().collect();
        for name in names {
            tactus_controller::Node::reconcile(self, &name, None).await;
        }
        self.installer.all_gone().await;
    }

    /// Applies the node file to the classes, all of it or none.
    async fn change_roster(&self, all: &[Release]) -> anyhow::Result<()> {
        self.config.node_file.as_ref().context("the node was started without --config")?;
        let (old, file) = (self.roster(), self.config.read(&self.host)?);
        check_reload(&old.file, &file)?;
        let (new, listeners) = old.successor(file, &self.host, &self.commons).await?;
        for deployed in
            all.iter().flat_map(Release::versions).filter(|deployed| old.postings(deployed).is_ok())
        {
            let name = &deployed.plan.name;
            new.postings(deployed)
                .map_err(|why| anyhow!("workflow `{name}` could not run: {why}"))?;
        }
        if let Err(error) = new.put_in_force().await {
            old.put_in_force().await?;
            return Err(error);
        }
        let new = Arc::new(new);
        self.books().roster = new.clone();
        // New loops have no routes yet.
        for name in all.iter().map(|release| &release.stable.plan.name) {
            self.switch(name, self.serving(name)).await;
        }
        old.close_all_but(&new);
        Ok(new.open(listeners).await?)
    }

    fn check_room(&self, plan: &Plan) -> Result<(), String> {
        let books = self.books();
        let serving = books.workflows.values().flat_map(Entry::installed);
        let others =
            serving.map(|other| &*other.deployed.plan).filter(|other| other.name != plan.name);
        books.roster.check_room(others.chain([plan]), &self.host)
    }

    async fn install(&self, deployed: &Deployed, trial: Trial) -> Hosted {
        let shared =
            self.entry(&deployed.plan.name, |entry| (entry.log.clone(), entry.keys.clone()));
        let installed = self.installer.install(deployed, &self.roster(), shared, trial).await?;
        let counters = &mut self.books().counters;
        counters.retain(|other| other.strong_count() > 0);
        counters.push(Arc::downgrade(&installed.counters));
        Ok(installed.into())
    }

    /// Sends new requests to `next`, and lets go of what served before.
    async fn switch(&self, name: &str, next: Option<Serving>) {
        let credential = next.as_ref().and_then(|next| next.stable.as_ref().ok()?.credential());
        let (owner, others) = match &next {
            Some(Serving { stable: Ok(next), canary }) => {
                let canary = canary
                    .as_ref()
                    .and_then(|(canary, percent)| Some((canary.as_ref().ok()?.id, *percent)));
                // The owner learns first, so that no loop passes a request to one that passes it back.
                next.owner.route(name, Target::Hosted(next.id, canary), credential.clone()).await;
                (Some(next.owner.clone()), Target::Elsewhere(next.owner.mailbox.clone()))
            }
            Some(Serving { stable: Err(why), .. }) => (None, Target::Unavailable(why.clone())),
            None => (None, Target::Nowhere),
        };
        for class in self.roster().classes.values() {
            if owner.as_ref().is_none_or(|owner| !Arc::ptr_eq(owner, &class.the_loop)) {
                class.the_loop.route(name, others.clone(), credential.clone()).await;
            }
        }
        self.entry(name, |entry| entry.serving = next);
    }

    /// That version as it is hosted, or else why some version of its workflow is not.
    fn hosted(&self, deployed: &Deployed) -> Option<Hosted> {
        let serving = self.serving(&deployed.plan.name)?;
        let found =
            serving.all().find(|hosted| hosted.as_ref().is_ok_and(|hosted| hosted.is(deployed)));
        found.or_else(|| serving.all().find(|hosted| hosted.is_err())).cloned()
    }

    fn serving(&self, name: &str) -> Option<Serving> {
        self.books().workflows.get(name)?.serving.clone()
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn entry<T>(&self, name: &str, change: impl FnOnce(&mut Entry) -> T) -> T {
        change(self.books().workflows.entry(name.to_owned()).or_default())
    }
}
