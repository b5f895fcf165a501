//! What a controller asks of the nodes, and what a node does then.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tactus_controller::{Answer, Deployed, Node, Question, quoted};
use tactus_model::Problem;
use tokio::sync::OwnedRwLockReadGuard;

use crate::blobs::Blob;
use crate::calls::Ticket;
use crate::record::{Key, Seat};
use crate::{Cluster, broken, lock};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    Ask(Question),
    /// Get a version of a draft ready.
    Prepare {
        workflow: String,
        turn: Ticket,
        manifest: Blob,
        version: u64,
    },
    /// Follow this record now. If it is a workflow's, that turn is over, committed or not.
    Settle(Key, Option<Ticket>),
}

/// What a node holds for a turn that is not over.
pub(crate) struct Prepared {
    pub turn: Ticket,
    pub deployed: Option<Deployed>,
    _files: OwnedRwLockReadGuard<()>,
}

pub(crate) type Reply = Result<Answer, Problem>;

impl<N: Node> Cluster<N> {
    /// Asks these nodes all at once. Those that are down give no reply.
    pub(crate) async fn send(&self, seats: &[Seat], request: &Request) -> Vec<Option<Reply>> {
        join_all(seats.iter().map(|seat| self.send_to(seat, request))).await
    }

    /// Has them obey. The error names each that could not.
    pub(crate) async fn order(&self, seats: &[Seat], request: &Request) -> Result<(), Problem> {
        let (mut failures, mut status) = (BTreeMap::<_, BTreeSet<_>>::new(), 0);
        for (seat, reply) in seats.iter().zip(self.send(seats, request).await) {
            if let Some(Err(why)) = reply {
                status = status.max(why.status);
                failures.entry(why.detail).or_default().insert(&seat.address.node);
            }
        }
        let line = |(why, nodes): (String, BTreeSet<&String>)| {
            format!("node{} {}: {why}", if nodes.len() > 1 { "s" } else { "" }, quoted(&nodes))
        };
        let lines: Vec<_> = failures.into_iter().map(line).collect();
        StatusCode::from_u16(status).map_or(Ok(()), |it| Err(Problem::new(it, lines.join("\n"))))
    }

    /// Returns once every node that is up has followed a record.
    pub(crate) async fn spread(&self, key: Key) -> Result<(), Problem> {
        self.order(&self.seats(), &Request::Settle(key, None)).await
    }

    pub(crate) async fn handle(&self, request: Request) -> Reply {
        match request {
            Request::Ask(question) => return Ok(self.replica.answer(&question)),
            Request::Prepare { workflow, turn, manifest, version } => {
                self.prepare(workflow, turn, &manifest, version).await?;
            }
            Request::Settle(key, turn) => self.settle(&key, turn).await?,
        }
        Ok(Answer::default())
    }

    pub(crate) async fn settle(&self, key: &Key, turn: Option<Ticket>) -> Result<(), Problem> {
        let followed = async {
            self.ledger.catch_up().await?;
            self.follow(key).await
        };
        let followed = followed.await;
        if let (Key::Workflow(name), Some(turn)) = (key, turn) {
            let _step = self.steps.lock(&key.to_string()).await;
            self.drop_prepared(name, |its| *its == turn).await;
        }
        followed
    }

    async fn send_to(&self, seat: &Seat, request: &Request) -> Option<Reply> {
        if seat.address == self.calls.address {
            return Some(self.handle(request.clone()).await);
        }
        self.calls.call(&seat.address, request).await
    }

    async fn prepare(
        &self,
        name: String,
        turn: Ticket,
        manifest: &Blob,
        version: u64,
    ) -> Result<(), Problem> {
        let key = Key::Workflow(name.clone());
        self.ledger.catch_up().await?;
        self.follow_all(|other| *other == key || !matches!(other, Key::Workflow(_))).await?;
        let _step = self.steps.lock(&key.to_string()).await;
        self.drop_prepared(&name, |_| true).await;
        let _files = self.replica.keep_files().await;
        let fetched = self.blobs.fetch(manifest).await.and_then(|history| {
            history.version(version).cloned().and_then(Deployed::new).map_err(broken)
        });
        lock(&self.prepared)
            .insert(name, Prepared { turn, deployed: fetched.clone().ok(), _files });
        self.replica.prepare(&fetched?).await
    }

    /// The caller holds the workflow's step.
    async fn drop_prepared(&self, name: &str, is_over: impl FnOnce(&Ticket) -> bool) {
        if lock(&self.prepared).get(name).is_some_and(|prepared| is_over(&prepared.turn)) {
            self.replica.reconcile(name).await;
            lock(&self.prepared).remove(name);
            self.replica.collect().await;
        }
    }
}
