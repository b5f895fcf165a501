//! The cluster, as the controller of one of its nodes sees it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use anyhow::Context;
use tactus_controller::wire::{Peer, State};
use tactus_controller::{Answer, Fleet, Locks, Node, Question, Replica};
use tactus_model::{Member, Problem, is_name};
use tactus_nats::Nats;

use crate::blobs::Blobs;
use crate::calls::Calls;
use crate::ledger::Ledger;
use crate::notes::Notes;
use crate::record::{Content, Key, Mark, Record, Seat};
use crate::requests::{Prepared, Request};
use crate::seal::Seal;
use crate::turn::Change;
use crate::{conflict, seats};

/// One node's part in a cluster.
pub struct Cluster<N> {
    pub(crate) replica: Replica<N>,
    pub(crate) nats: Nats,
    pub(crate) ledger: Ledger,
    pub(crate) blobs: Blobs,
    pub(crate) calls: Arc<Calls>,
    pub(crate) notes: Notes,
    /// By key: the replica follows one record a step at a time.
    pub(crate) steps: Locks,
    /// By workflow.
    pub(crate) prepared: Mutex<HashMap<String, Prepared>>,
    pub(crate) is_stopping: AtomicBool,
}

impl<N: Node> Cluster<N> {
    /// It does nothing until it has [arrived](Self::arrive). The node keeps its notes in a file.
    pub fn new(
        replica: Replica<N>,
        nats: Nats,
        key: &[u8],
        notes: PathBuf,
    ) -> anyhow::Result<Self> {
        let (seal, artifacts) = (Arc::new(Seal::new(key)), replica.artifacts.clone());
        let unreadable = format!("cannot read {}", notes.display());
        let (steps, prepared, is_stopping) = Default::default();
        Ok(Self {
            notes: Notes::open(notes, &seal.fingerprint).context(unreadable)?,
            ledger: Ledger::new(nats.clone(), seal.clone()),
            calls: Calls::new(replica.node.member().name, nats.clone(), seal.clone()).into(),
            blobs: Blobs { nats: nats.clone(), seal, artifacts },
            replica,
            nats,
            steps,
            prepared,
            is_stopping,
        })
    }

    /// The mark for the next change of a record, of which the ledger has the mark `theirs`.
    pub(crate) fn next_mark(&self, key: &Key, theirs: Mark) -> Mark {
        Mark::new(theirs.revision.max(self.notes.mark(key).revision) + 1)
    }

    /// Tries to give a record new content, unless it has changed since it was last read.
    pub(crate) async fn try_put(
        &self,
        key: &Key,
        content: Option<Content>,
    ) -> Result<bool, Problem> {
        let old = self.ledger.get(key);
        let record = Record { mark: self.next_mark(key, old.record.mark), content };
        self.ledger.write(key, old.sequence, &record).await
    }

    /// Has a node's seat become what `change` makes of it, and tells all the nodes.
    async fn change_seat(
        &self,
        node: &str,
        change: impl Fn(Seat) -> Option<Seat>,
    ) -> Result<(), Problem> {
        let key = Key::Node(node.into());
        loop {
            self.ledger.catch_up().await?;
            let seat = self.seat(node).ok_or_else(|| seats::no_node(node))?;
            if self.try_put(&key, change(seat).map(Content::Node)).await? {
                return self.spread(key).await;
            }
        }
    }
}

impl<N: Node> Fleet for Cluster<N> {
    const IS_CLUSTER: bool = true;
    type Node = N;
    type Turn = Change<N>;

    fn replica(&self) -> &Replica<N> {
        &self.replica
    }

    fn members(&self) -> Vec<Member> {
        let mut members: Vec<_> = self.seats().into_iter().map(seats::member).collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        members
    }

    async fn ask(&self, question: Question) -> Vec<(Peer, Option<Answer>)> {
        let seats = self.seats();
        let replies = self.send(&seats, &Request::Ask(question)).await;
        let state = if self.nats.is_connected() { State::Down } else { State::Unknown };
        let peer = |(seat, reply): (Seat, Option<Result<Answer, _>>)| {
            let (member, answer) = (seats::member(seat), reply.and_then(Result::ok));
            match &answer {
                Some(said) => (Peer::up(member, said), answer),
                None => (Peer { member, state, load: None, troubles: [].into() }, None),
            }
        };
        seats.into_iter().zip(replies).map(peer).collect()
    }

    async fn turn(self: &Arc<Self>, name: &str) -> Result<Change<N>, Problem> {
        if !is_name(name) {
            return Err(Problem::no_workflow(name));
        }
        Change::begin(self.clone(), name).await
    }

    async fn set_secret(&self, name: &str, value: Option<String>) -> Result<(), Problem> {
        let key = Key::Secret(name.into());
        loop {
            self.ledger.catch_up().await?;
            if self.try_put(&key, value.clone().map(Content::Secret)).await? {
                return self.spread(key).await;
            }
        }
    }

    async fn announce(&self) {
        self.tell_node();
        // If this fails, the node tries again each second.
        let _ = self.keep_seat().await;
    }

    async fn set_draining(&self, node: &str, drained: bool) -> Result<(), Problem> {
        self.change_seat(node, |seat| Some(Seat { drained, ..seat })).await
    }

    async fn forget(&self, node: &str) -> Result<(), Problem> {
        self.ledger.catch_up().await?;
        let seat = self.seat(node).ok_or_else(|| seats::no_node(node))?;
        if self.calls.is_up(&seat.address).await? {
            return Err(conflict(format!("node `{node}` is up; stop it first")));
        }
        self.change_seat(node, |_| None).await
    }
}
