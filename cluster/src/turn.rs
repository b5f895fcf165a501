//! Changing a workflow on every node: take its turn, draft, prepare, commit, settle.

use std::sync::Arc;
use std::time::Duration;

use tactus_controller::wire::Peer;
use tactus_controller::{Deployed, Fleet, History, Node, Question, Turn};
use tactus_model::Problem;
use tokio::time::sleep;

use crate::blobs::Draft;
use crate::calls::Work;
use crate::ledger::Entry;
use crate::record::{Content, Key, Mark, Record, Seat};
use crate::requests::Request;
use crate::{Cluster, conflict};

const RETRY_EVERY: Duration = Duration::from_millis(50);

impl<N: Node> Cluster<N> {
    /// Waits until no other node that is up is changing a workflow, and reads the ledger.
    ///
    /// A node has room for one prepared version of a workflow, so controllers take turns. A turn
    /// lasts while its holder says so, and needs no release. It is not what keeps the ledger right,
    /// as a holder that was cut off may come back: every write is a compare-and-set too.
    pub(crate) async fn take_turn(&self, name: &str) -> Result<Work, Problem> {
        let (key, work) = (Key::Turn(name.into()), self.calls.begin(self.calls.ticket()));
        loop {
            self.ledger.catch_up().await?;
            let Entry { sequence, record } = self.ledger.get(&key);
            if let Some(Content::Turn(last)) = &record.content
                && self.calls.is_at_work(&last.issuer, last).await
            {
                sleep(RETRY_EVERY).await;
                continue;
            }
            let record = Record { content: Some(Content::Turn(work.ticket.clone())), ..record };
            if self.ledger.write(&key, sequence, &record).await? {
                return self.ledger.catch_up().await.map(|()| work);
            }
        }
    }

    /// Replaces a workflow's entry `old`, and says whether no other node had. The caller has the turn.
    pub(crate) async fn put_workflow(
        &self,
        name: &str,
        old: &Entry,
        mark: Mark,
        draft: Option<&Draft>,
    ) -> Result<bool, Problem> {
        let content = draft.map(|draft| Content::Workflow(draft.manifest.clone()));
        let (key, record) = (Key::Workflow(name.into()), Record { mark, content });
        let is_written = self.ledger.write(&key, old.sequence, &record).await?;
        if is_written {
            self.blobs.sweep((name, mark.revision), draft).await;
        }
        Ok(is_written)
    }
}

/// One change of one workflow, on all the nodes.
pub struct Change<N> {
    cluster: Arc<Cluster<N>>,
    name: String,
    turn: Work,
    nodes: Vec<Peer>,
    /// The record that it starts from, and the mark of the one that it makes.
    old: Entry,
    mark: Mark,
    draft: Option<Draft>,
}

impl<N: Node> Change<N> {
    pub(crate) async fn begin(cluster: Arc<Cluster<N>>, name: &str) -> Result<Self, Problem> {
        let (turn, key) = (cluster.take_turn(name).await?, Key::Workflow(name.into()));
        cluster.restore_workflow(name).await?;
        // Before the replica follows, so that it is never behind the record that will be replaced.
        let old = cluster.ledger.get(&key);
        cluster.follow(&key).await?;
        cluster.follow_seats().await?;
        let answers = cluster.ask(Question::Presence).await;
        let nodes = answers.into_iter().map(|(peer, _)| peer).collect();
        let mark = cluster.next_mark(&key, old.record.mark);
        Ok(Self { cluster, name: name.into(), turn, nodes, old, mark, draft: None })
    }

    async fn draft(&self, history: &History) -> Result<Draft, Problem> {
        let base = self.old.record.clone().manifest();
        self.cluster.blobs.draft((&self.name, self.mark.revision), history, base.as_ref()).await
    }

    /// Those of the nodes that were up, and of any that has joined since.
    fn seats(&self) -> Vec<Seat> {
        let was_down =
            |name: &str| self.nodes.iter().any(|it| it.member.name == name && !it.is_up());
        self.cluster.seats().into_iter().filter(|seat| !was_down(&seat.address.node)).collect()
    }

    async fn settle(&self) -> Result<(), Problem> {
        let (key, turn) = (Key::Workflow(self.name.clone()), self.turn.ticket.clone());
        self.cluster.order(&self.seats(), &Request::Settle(key, Some(turn))).await
    }

    async fn write(&mut self, next: Option<History>) -> Result<(), Problem> {
        if let Some(next) = next.filter(|_| self.draft.is_none()) {
            self.draft = Some(self.draft(&next).await?);
        }
        let Self { cluster, name, old, mark, draft, .. } = &*self;
        match cluster.put_workflow(name, old, *mark, draft.as_ref()).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(conflict(format!("`{name}` was changed meanwhile; try again"))),
            Err(why) => {
                let detail =
                    format!("{why}; the change may yet be stored, as `describe` will show");
                Err(Problem { detail, ..why })
            }
        }
    }
}

impl<N: Node> Turn for Change<N> {
    fn nodes(&self) -> &[Peer] {
        &self.nodes
    }

    async fn prepare(&mut self, next: &History, newcomer: &Deployed) -> Result<(), Problem> {
        let draft = self.draft(next).await?;
        let request = Request::Prepare {
            workflow: self.name.clone(),
            turn: self.turn.ticket.clone(),
            manifest: self.draft.insert(draft).manifest.clone(),
            version: newcomer.version.number,
        };
        self.cluster.order(&self.seats(), &request).await
    }

    async fn commit(mut self, next: Option<History>) -> Result<(), Problem> {
        let written = self.write(next).await;
        let settled = self.settle().await.map_err(|why| Problem {
            detail: format!("the change was stored, but some nodes have yet to follow\n{why}"),
            ..why
        });
        written.and(settled)
    }

    async fn abort(self) {
        // A node that misses this finds out by itself that the turn is over.
        let _ = self.settle().await;
        if let Some(draft) = self.draft {
            self.cluster.blobs.discard(draft).await;
        }
    }
}
