//! Joining a cluster, with all that the node had while it was alone, and leaving it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use http::StatusCode;
use tactus_controller::{Deployed, History, Node};
use tactus_model::{Problem, Version};
use tactus_nats::PATIENCE;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::follow::warn_cut_off;
use crate::ledger::Entry;
use crate::record::{Content, Key, Mark};
use crate::seats::NAME_TAKEN;
use crate::{Cluster, broken, conflict};

/// How long a first join waits for NATS, whose servers may be starting too.
const FIRST_PATIENCE: Duration = Duration::from_secs(60);
const RETRY_EVERY: Duration = Duration::from_millis(250);

/// While it lasts, the node follows the cluster and answers the other nodes.
pub struct Membership<N> {
    /// What its controller works through.
    pub cluster: Arc<Cluster<N>>,
    tasks: JoinSet<Problem>,
}

impl<N: Node> Membership<N> {
    /// Waits until the node can be a member no longer, and says why.
    pub async fn failure(&mut self) -> Problem {
        match self.tasks.join_next().await {
            Some(ended) => ended.unwrap_or_else(broken),
            None => std::future::pending().await,
        }
    }

    /// Has the nodes spare this one until its next start. If NATS is away, they find out by its links.
    pub async fn begin_to_leave(&self) {
        self.cluster.is_stopping.store(true, Relaxed);
        self.cluster.tell_node();
        if self.cluster.nats.is_connected() {
            let _ = timeout(2 * PATIENCE, self.cluster.keep_seat()).await;
        }
    }
}

impl<N: Node> Cluster<N> {
    /// Starts the node's workflows, and takes its seat. A node that has joined before goes on from
    /// its own copy if it cannot read the ledger.
    pub async fn join(self) -> anyhow::Result<Membership<N>> {
        let (cluster, mut tasks) = (Arc::new(self), JoinSet::new());
        let (inbox, handler) = (cluster.calls.subscribe().await?, cluster.clone());
        let serve = cluster.calls.clone().serve(inbox, move |request| {
            let cluster = handler.clone();
            async move { cluster.handle(request).await }
        });
        tasks.spawn(async {
            serve.await;
            broken("the connection to NATS has closed for good")
        });
        cluster.tell_node();

        let is_new = cluster.notes.is_blank();
        let own = if is_new { cluster.own_keys()? } else { Vec::new() };
        let bear = |outcome: Result<(), Problem>| match outcome {
            Err(why) if is_new || why.status == NAME_TAKEN => Err(why),
            outcome => Ok(outcome.inspect_err(warn_cut_off).is_err()),
        };
        let is_cut_off = bear(insist(is_new, || cluster.read_in(&own)).await)?;
        cluster.replica.start().await;
        // Only now, so that no deploy waits for a node that is still catching up.
        let is_cut_off = is_cut_off || bear(insist(is_new, || cluster.take_seat(&own)).await)?;
        tasks.spawn(cluster.clone().keep_up(is_cut_off));
        Ok(Membership { cluster, tasks })
    }

    /// Makes this node's copy of a workflow the cluster's, unless the entry `old` has changed.
    pub(crate) async fn publish_own(
        &self,
        name: &str,
        old: &Entry,
        mark: Mark,
    ) -> Result<bool, Problem> {
        let _files = self.replica.keep_files().await;
        let mut draft = None;
        if let Some(mut history) = self.replica.catalogue.history(name).map_err(broken)? {
            self.pin_singletons(&mut history);
            draft = Some(self.blobs.draft((name, mark.revision), &history, None).await?);
        }
        let is_written = self.put_workflow(name, old, mark, draft.as_ref()).await?;
        self.ledger.catch_up().await.map(|()| is_written)
    }

    async fn read_in(&self, own: &[Key]) -> Result<(), Problem> {
        self.ledger.catch_up().await?;
        self.check_name().await?;
        if self.notes.is_blank() {
            self.carry_over(own).await?;
        }
        self.follow_all(|_| true).await
    }

    async fn take_seat(&self, own: &[Key]) -> Result<(), Problem> {
        self.keep_seat().await?;
        for key in own {
            // A node that fails to follow now keeps trying by itself.
            let _ = self.spread(key.clone()).await;
        }
        self.follow_all(|_| true).await
    }

    /// The secrets and the workflows in the replica.
    fn own_keys(&self) -> Result<Vec<Key>, Problem> {
        let secrets = self.replica.vault.names().map_err(broken)?.into_iter().map(Key::Secret);
        let workflows = self.replica.catalogue.all().into_iter();
        Ok(secrets.chain(workflows.map(|it| Key::Workflow(it.stable.plan.name.clone()))).collect())
    }

    /// Gives those to the cluster, unless any of their names clash.
    async fn carry_over(&self, own: &[Key]) -> Result<(), Problem> {
        let mut clashes = Vec::new();
        for key in own {
            if self.clashes(key).await? {
                clashes.push(key.in_words());
            }
        }
        if !clashes.is_empty() {
            return Err(clash(&clashes));
        }
        for key in own {
            // The ledger may have changed since, as other nodes may be joining too.
            while self.ledger.get(key).record.content.is_none() {
                if self.carry(key).await? {
                    eprintln!("note: carried {} over into the cluster", key.in_words());
                }
                self.ledger.catch_up().await?;
            }
            if self.clashes(key).await? {
                return Err(clash(&[key.in_words()]));
            }
        }
        Ok(())
    }

    async fn carry(&self, key: &Key) -> Result<bool, Problem> {
        match key {
            Key::Secret(name) => {
                let value = self.replica.vault.get(name).map_err(broken)?;
                let value = value.ok_or_else(|| broken(format!("the secret `{name}` has gone")))?;
                self.try_put(key, Some(Content::Secret(value))).await
            }
            Key::Workflow(name) => {
                let _turn = self.take_turn(name).await?;
                let old = self.ledger.get(key);
                let mark = self.next_mark(key, old.record.mark);
                Ok(old.record.content.is_none() && self.publish_own(name, &old, mark).await?)
            }
            Key::Node(_) | Key::Turn(_) => Ok(false),
        }
    }

    /// Whether following the ledger would take from this node something that it serves.
    async fn clashes(&self, key: &Key) -> Result<bool, Problem> {
        Ok(match (key, self.ledger.get(key).record.content) {
            (Key::Secret(name), Some(Content::Secret(theirs))) => {
                self.replica.vault.get(name).map_err(broken)? != Some(theirs)
            }
            (Key::Workflow(name), Some(Content::Workflow(manifest))) => {
                let content = |version: &Version| serde_json::to_vec(&version.bundle).ok();
                let theirs = self.blobs.manifest(&manifest).await?.history.versions;
                let theirs: Vec<_> = theirs.iter().map(|version| content(version)).collect();
                let ours = self.replica.catalogue.current(name);
                ours.is_some_and(|it| {
                    it.versions().any(|one| !theirs.contains(&content(&one.version)))
                })
            }
            _ => false,
        })
    }

    /// Those that were deployed while the node was alone stay on it.
    fn pin_singletons(&self, history: &mut History) {
        for version in &mut history.versions {
            if Deployed::new(version.clone()).is_ok_and(|deployed| deployed.plan.singleton) {
                Arc::make_mut(version)
                    .pinned
                    .get_or_insert_with(|| self.calls.address.node.clone());
            }
        }
    }
}

fn clash(names: &[String]) -> Problem {
    conflict(format!(
        "the node did not join, as it and the cluster each have their own {}; start it without [cluster] to rename or remove its own, or give it a new TACTUS_HOME",
        names.join(" and ")
    ))
}

/// A `patient` node tries again while NATS is away.
async fn insist<F: Future<Output = Result<(), Problem>>>(
    patient: bool,
    attempt: impl Fn() -> F,
) -> Result<(), Problem> {
    let (began, mut said) = (Instant::now(), String::new());
    loop {
        match attempt().await {
            Err(why)
                if patient
                    && why.status == StatusCode::SERVICE_UNAVAILABLE
                    && began.elapsed() < FIRST_PATIENCE =>
            {
                if why.detail != said {
                    eprintln!("note: waiting to join the cluster: {why}");
                    said = why.detail;
                }
                sleep(RETRY_EVERY).await;
            }
            outcome => return outcome,
        }
    }
}
