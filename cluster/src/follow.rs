//! Keeping the replica and the ledger alike, whichever of them is behind.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tactus_controller::Node;
use tactus_model::Problem;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::ledger::Entry;
use crate::record::{Content, Key, Record};
use crate::seats::NAME_TAKEN;
use crate::{Cluster, broken, lock};

/// A node is told of each change at once. This is for those that it missed.
const POLL_EVERY: Duration = Duration::from_secs(1);

impl<N: Node> Cluster<N> {
    /// Ends only if another node has taken this one's name. If it `is_cut_off`, it has said so.
    pub(crate) async fn keep_up(self: Arc<Self>, mut is_cut_off: bool) -> Problem {
        let (mut tasks, mut busy, mut failures) =
            (JoinSet::new(), BTreeSet::new(), BTreeMap::new());
        loop {
            sleep(POLL_EVERY).await;
            match self.keep_seat().await {
                Err(why) if why.status == NAME_TAKEN => return why,
                Err(why) if !is_cut_off => {
                    warn_cut_off(&why);
                    is_cut_off = true;
                }
                Ok(()) if is_cut_off => {
                    eprintln!("note: the node follows the cluster again");
                    is_cut_off = false;
                }
                _ => {}
            }
            while let Some(Ok((key, outcome))) = tasks.try_join_next() {
                busy.remove(&key);
                match outcome {
                    Ok(()) => drop(failures.remove(&key)),
                    Err(Problem { detail, .. }) if failures.get(&key) != Some(&detail) => {
                        eprintln!("warning: cannot follow {}: {detail}", Key::in_words(&key));
                        failures.insert(key, detail);
                    }
                    Err(_) => {}
                }
            }
            let mut keys = if is_cut_off { BTreeSet::new() } else { self.differences() };
            keys.extend(lock(&self.prepared).keys().cloned().map(Key::Workflow));
            // Each on a task of its own, so that a large download holds up nothing else.
            for key in keys.into_iter().filter(|key| busy.insert(key.clone())) {
                let cluster = self.clone();
                tasks.spawn(async move {
                    let outcome = cluster.even_out(&key).await;
                    (key, outcome)
                });
            }
        }
    }

    /// Follows those of the records that have changed which are `wanted`.
    pub(crate) async fn follow_all(&self, wanted: impl Fn(&Key) -> bool) -> Result<(), Problem> {
        for key in self.differences() {
            if wanted(&key) {
                self.follow(&key).await?;
            }
        }
        Ok(())
    }

    /// Brings the replica up to a record, as that was last read.
    pub(crate) async fn follow(&self, key: &Key) -> Result<(), Problem> {
        let _step = self.steps.lock(&key.to_string()).await;
        let record @ Record { mark, .. } = &self.ledger.get(key).record;
        if !mark.replaces(self.notes.mark(key)) {
            return Ok(());
        }
        let outcome = match key {
            Key::Node(_) => return self.follow_seats().await,
            Key::Turn(_) => return Ok(()),
            Key::Secret(name) => self.replica.set_secret(name, record.clone().secret()).await?,
            Key::Workflow(name) => {
                let files = self.replica.keep_files().await;
                let history = match record.clone().manifest() {
                    Some(manifest) => Some(self.blobs.fetch(&manifest).await?),
                    None => None,
                };
                let prepared = lock(&self.prepared).remove(name).and_then(|it| it.deployed);
                self.replica.adopt(name, history, prepared).await?;
                drop(files);
                self.replica.collect().await;
                Ok(())
            }
        };
        self.notes.note(key.clone(), *mark);
        self.notes.save().await.and(outcome)
    }

    /// Gives the ledger this node's copy of a workflow, if that is newer. The caller has the turn.
    pub(crate) async fn restore_workflow(&self, name: &str) -> Result<(), Problem> {
        let key = Key::Workflow(name.into());
        let _step = self.steps.lock(&key.to_string()).await;
        let Some(old) = self.outdated(&key) else { return Ok(()) };
        self.publish_own(name, &old, self.notes.mark(&key)).await.map(drop)
    }

    async fn even_out(&self, key: &Key) -> Result<(), Problem> {
        if let Key::Workflow(name) = key {
            let turn = lock(&self.prepared).get(name).map(|prepared| prepared.turn.clone());
            if let Some(turn) = turn
                && !self.calls.is_at_work(&turn.issuer, &turn).await
            {
                return self.settle(key, Some(turn)).await;
            }
        }
        let Some(old) = self.outdated(key) else { return self.follow(key).await };
        if let Key::Workflow(name) = key {
            // So that one node sends the files, and the others find that done.
            let _turn = self.take_turn(name).await?;
            return self.restore_workflow(name).await;
        }
        let _step = self.steps.lock(&key.to_string()).await;
        let content = match key {
            Key::Node(name) => self.notes.seat(name).map(Content::Node),
            Key::Secret(name) => self.replica.vault.get(name).map_err(broken)?.map(Content::Secret),
            Key::Workflow(_) | Key::Turn(_) => return Ok(()),
        };
        let record = Record { mark: self.notes.mark(key), content };
        self.ledger.write(key, old.sequence, &record).await.map(drop)
    }

    /// The ledger's entry, if this node has a newer copy.
    fn outdated(&self, key: &Key) -> Option<Entry> {
        let ours = self.notes.mark(key);
        Some(self.ledger.get(key)).filter(|theirs| theirs.record.mark.revision < ours.revision)
    }

    /// The records of which the ledger and the replica have different states.
    fn differences(&self) -> BTreeSet<Key> {
        let (ours, theirs) = (self.notes.marks(), self.ledger.marks());
        let differs = |key: &&Key| {
            ours.get(key).copied().unwrap_or_default()
                != theirs.get(key).copied().unwrap_or_default()
        };
        ours.keys().chain(theirs.keys()).filter(differs).cloned().collect()
    }
}

pub(crate) fn warn_cut_off(why: &Problem) {
    eprintln!("warning: {why}; the node serves from its own copy meanwhile");
}
