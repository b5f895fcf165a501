//! Makes the loops serve what the catalogue says: prepare a version, switch to it, retire the old.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, anyhow};
use tactus_controller::wire::{self, Logs};
use tactus_controller::{Deployed, Status};
use tactus_host::Host;
use tactus_model::Plan;
use tokio::time::timeout;

use crate::class_loop::Target;
use crate::install::{Installed, Installer, Trial};
use crate::journal::SharedLog;
use crate::node::Config;
use crate::roster::Roster;

/// How long a failed deploy waits for its workers' last words, and how many it shows.
const LAST_WORDS: (Duration, usize) = (Duration::from_secs(2), 20);

pub(crate) struct Reconciler {
    pub config: Config,
    pub host: Host,
    pub installer: Installer,
    pub control_url: String,
    pub books: Mutex<Books>,
}

/// What the reconciler has done so far.
pub(crate) struct Books {
    pub roster: Arc<Roster>,
    pub workflows: HashMap<String, Entry>,
}

/// Or why the stored version cannot serve.
type Serving = Result<Arc<Installed>, String>;

#[derive(Default)]
pub(crate) struct Entry {
    log: SharedLog,
    prepared: Option<Arc<Installed>>,
    serving: Option<Serving>,
}

impl tactus_controller::Node for Reconciler {
    async fn prepare(&self, deployed: &Deployed) -> Result<(), String> {
        let name = &deployed.plan.name;
        let (log, old) = self.entry(name, |entry| (entry.log.clone(), entry.serving.clone()));
        self.check_room(&deployed.plan)?;
        let before = log.lock().written();
        let installed = self.install(deployed, Trial::Run).await?;
        // A singleton cannot warm up beside another version. So requests go to the new one at
        // once, and wait there while the old one ends its runs and exits.
        let old = old.and_then(Result::ok);
        let handover = old.filter(|old| old.deployed.plan.singleton || deployed.plan.singleton);
        let handover = handover.map(|old| old.hurry().deployed.clone());
        if handover.is_some() {
            self.switch(name, Some(Ok(installed.clone()))).await;
        }
        let Err(mut why) = installed.warmed().await else {
            self.entry(name, |entry| entry.prepared = Some(installed));
            return Ok(());
        };
        let mut gone = installed.gone.clone();
        drop(installed);
        if let Some(old) = handover {
            self.switch(name, Some(self.install(&old, Trial::Skip).await)).await;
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

    async fn reconcile(&self, name: &str, desired: Option<Deployed>) {
        let (prepared, serving) =
            self.entry(name, |entry| (entry.prepared.take(), entry.serving.clone()));
        let mut at_hand = prepared.into_iter().chain(serving.into_iter().flatten());
        let next = match (at_hand.find(|installed| installed.is(desired.as_ref())), &desired) {
            (Some(installed), _) => Some(Ok(installed)),
            (None, Some(desired)) => Some(self.install(desired, Trial::Skip).await),
            (None, None) => None,
        };
        self.switch(name, next).await;
        if desired.is_none() {
            self.books().workflows.remove(name);
        }
    }

    fn status(&self, deployed: &Deployed) -> Status {
        let (roster, plan) = (self.roster(), &deployed.plan);
        let url = format!("{}/invoke/{}", roster.url(&plan.class.value), plan.name);
        let status = Status { url, shortfall: roster.shortfall(plan), ..Status::default() };
        match self.serving(&plan.name) {
            Some(Ok(installed)) if installed.is(Some(deployed)) => {
                let workers = installed.counters.workers.iter().map(|count| count.get());
                let segments = installed.schedules.iter().cloned().zip(workers).collect();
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

    fn logs(&self, name: &str, after: u64) -> Logs {
        let log =
            self.books().workflows.get(name).map(|entry| entry.log.clone()).unwrap_or_default();
        let log = log.lock();
        // A reader that is ahead was reading the log of an earlier node.
        let after = if after > log.written() { 0 } else { after };
        Logs { lines: log.after(after).cloned().collect(), next: log.written() }
    }

    fn describe(&self) -> wire::Node {
        self.roster().describe(self.control_url.clone())
    }

    async fn reload(&self, all: Vec<Deployed>) -> Result<(), String> {
        self.change_roster(&all).await.map_err(|error| format!("{error:#}"))?;
        // A worker's threads and children have its schedule too, so it is replaced, not changed.
        let (roster, mut failures) = (self.roster(), String::new());
        for deployed in all {
            let (name, postings) = (deployed.plan.name.clone(), roster.postings(&deployed));
            let schedules = postings.iter().flatten().map(|posting| &posting.schedule);
            if self
                .serving(&name)
                .is_some_and(|now| now.is_ok_and(|now| now.schedules.iter().eq(schedules)))
            {
                continue;
            }
            if let Err(why) = self.prepare(&deployed).await {
                failures += &format!("\nworkflow `{name}`: {why}");
            }
            self.reconcile(&name, Some(deployed)).await;
        }
        match &*failures {
            "" => Ok(()),
            _ => Err(format!(
                "the classes were applied, but some workers could not be replaced; mend them and reload again{failures}"
            )),
        }
    }
}

impl Reconciler {
    pub fn roster(&self) -> Arc<Roster> {
        self.books().roster.clone()
    }

    /// The longest that a run in progress may still take.
    pub fn longest_timeout(&self) -> Duration {
        let books = self.books();
        let serving = books.workflows.values().flat_map(|entry| entry.serving.iter().flatten());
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
    async fn change_roster(&self, all: &[Deployed]) -> anyhow::Result<()> {
        self.config.node_file.as_ref().context("the node was started without --config")?;
        let old = self.roster();
        let (new, listeners) = old.successor(self.config.read(&self.host)?, &self.host).await?;
        for deployed in all.iter().filter(|deployed| old.postings(deployed).is_ok()) {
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
        for Deployed { plan, .. } in all {
            self.switch(&plan.name, self.serving(&plan.name)).await;
        }
        old.close_all_but(&new);
        Ok(new.open(listeners).await?)
    }

    fn check_room(&self, plan: &Plan) -> Result<(), String> {
        let books = self.books();
        let serving = books.workflows.values().flat_map(|entry| entry.serving.iter().flatten());
        let others =
            serving.map(|other| &*other.deployed.plan).filter(|other| other.name != plan.name);
        books.roster.check_room(others.chain([plan]), &self.host)
    }

    async fn install(&self, deployed: &Deployed, trial: Trial) -> Serving {
        let log = self.entry(&deployed.plan.name, |entry| entry.log.clone());
        self.installer.install(deployed, &self.roster(), log, trial).await.map(Arc::new)
    }

    /// Sends new requests to `next`, and lets go of what served before.
    async fn switch(&self, name: &str, next: Option<Serving>) {
        let (owner, others) = match &next {
            Some(Ok(next)) => {
                // The owner learns first, so that no loop passes a request to one that passes it back.
                next.owner.route(name, Target::Hosted(next.id)).await;
                (Some(next.owner.clone()), Target::Elsewhere(next.owner.mailbox.clone()))
            }
            Some(Err(why)) => (None, Target::Unavailable(why.clone())),
            None => (None, Target::Nowhere),
        };
        for class in self.roster().classes.values() {
            if owner.as_ref().is_none_or(|owner| !Arc::ptr_eq(owner, &class.the_loop)) {
                class.the_loop.route(name, others.clone()).await;
            }
        }
        self.entry(name, |entry| entry.serving = next);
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
