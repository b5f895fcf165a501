//! Giving the cluster what a node has and the ledger lacks.

use std::sync::Arc;

use tactus_controller::{Deployed, History, Node};
use tactus_model::{Problem, Version};

use crate::ledger::Entry;
use crate::record::{Content, Key, Mark};
use crate::{Cluster, broken, conflict};

impl<N: Node> Cluster<N> {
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

    /// The secrets and the workflows in the replica.
    pub(crate) fn own_keys(&self) -> Result<Vec<Key>, Problem> {
        let secrets = self.replica.vault.names().map_err(broken)?.into_iter().map(Key::Secret);
        let workflows = self.replica.catalogue.all().into_iter();
        Ok(secrets.chain(workflows.map(|it| Key::Workflow(it.stable.plan.name.clone()))).collect())
    }

    /// Gives those to the cluster, unless any of their names clash.
    pub(crate) async fn carry_over(&self, own: &[Key]) -> Result<(), Problem> {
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
