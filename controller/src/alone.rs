//! The fleet of a node that is in no cluster.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use axum::http::StatusCode;
use tactus_model::{Member, Problem};

use crate::controller::conflict;
use crate::wire::Peer;
use crate::{Answer, Deployed, Fleet, History, Node, Question, Replica, Turn};

/// Its replica is all that there is.
pub struct Alone<N> {
    replica: Replica<N>,
    ties: PathBuf,
}

impl<N: Node> Alone<N> {
    /// Starts all that `replica` holds. If that is a cluster's copy, the file `ties` says so.
    pub async fn start(replica: Replica<N>, ties: PathBuf) -> Arc<Self> {
        let alone = Arc::new(Self { replica, ties });
        alone.announce().await;
        alone.replica.start().await;
        let mender = alone.clone();
        tokio::spawn(async move { mender.replica.mend().await });
        alone
    }

    /// A copy that has been changed is the node's own, which no cluster may overwrite.
    fn cut_ties(&self) -> Result<(), Problem> {
        match fs::remove_file(&self.ties) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                let detail = format!("cannot delete {}: {error}", self.ties.display());
                Err(Problem::new(StatusCode::INSUFFICIENT_STORAGE, detail))
            }
            _ => Ok(()),
        }
    }

    fn peer(&self) -> Peer {
        Peer::up(self.replica.node.member(), &self.replica.answer(&Question::Presence))
    }
}

impl<N: Node> Fleet for Alone<N> {
    const IS_CLUSTER: bool = false;
    type Node = N;
    type Turn = OwnTurn<N>;

    fn replica(&self) -> &Replica<N> {
        &self.replica
    }

    fn members(&self) -> Vec<Member> {
        vec![self.replica.node.member()]
    }

    async fn ask(&self, question: Question) -> Vec<(Peer, Option<Answer>)> {
        vec![(self.peer(), Some(self.replica.answer(&question)))]
    }

    async fn turn(self: &Arc<Self>, name: &str) -> Result<OwnTurn<N>, Problem> {
        Ok(OwnTurn { alone: self.clone(), name: name.into(), nodes: [self.peer()], prepared: None })
    }

    async fn set_secret(&self, name: &str, value: Option<String>) -> Result<(), Problem> {
        self.cut_ties()?;
        self.replica.set_secret(name, value).await?
    }

    async fn announce(&self) {
        self.replica.node.set_members(self.members());
    }

    async fn set_draining(&self, _: &str, _: bool) -> Result<(), Problem> {
        Err(conflict("this node is in no cluster; SIGTERM lets its runs end and stops it".into()))
    }

    async fn forget(&self, _: &str) -> Result<(), Problem> {
        Err(conflict("this node is in no cluster".into()))
    }
}

/// A change on that one node.
pub struct OwnTurn<N> {
    alone: Arc<Alone<N>>,
    name: String,
    nodes: [Peer; 1],
    prepared: Option<Deployed>,
}

impl<N: Node> Turn for OwnTurn<N> {
    fn nodes(&self) -> &[Peer] {
        &self.nodes
    }

    async fn prepare(&mut self, _: &History, newcomer: &Deployed) -> Result<(), Problem> {
        self.prepared = Some(newcomer.clone());
        self.alone.replica.prepare(newcomer).await
    }

    async fn commit(self, next: Option<History>) -> Result<(), Problem> {
        if let Err(why) = self.alone.cut_ties() {
            self.abort().await;
            return Err(why);
        }
        self.alone.replica.adopt(&self.name, next, self.prepared).await
    }

    async fn abort(self) {
        if self.prepared.is_some() {
            self.alone.replica.reconcile(&self.name).await;
        }
    }
}
