//! Who is in the cluster.

use std::sync::atomic::Ordering::Relaxed;

use http::StatusCode;
use tactus_controller::{Deployed, Fleet, Node};
use tactus_model::{Member, Problem};

use crate::record::{Content, Key, Seat};
use crate::{Cluster, conflict};

/// The status of the one problem that a node cannot outlast.
pub(crate) const NAME_TAKEN: StatusCode = StatusCode::LOCKED;

impl<N: Node> Cluster<N> {
    /// This node's as it should be, and then the others' as it has noted them.
    pub(crate) fn seats(&self) -> Vec<Seat> {
        let this = self.own_seat(self.notes.seat(&self.calls.address.node));
        let mut seats = self.notes.seats();
        seats.retain(|seat| seat.address.node != this.address.node);
        seats.insert(0, this);
        seats
    }

    /// A node's seat, from the ledger unless the notes are ahead of that.
    pub(crate) fn seat(&self, node: &str) -> Option<Seat> {
        let key = Key::Node(node.into());
        let theirs = self.ledger.get(&key).record;
        if theirs.mark.replaces(self.notes.mark(&key)) {
            theirs.seat()
        } else {
            self.notes.seat(node)
        }
    }

    /// Notes the seats that have changed in the ledger.
    pub(crate) async fn follow_seats(&self) -> Result<(), Problem> {
        let mut has_changed = false;
        for (key, mark) in self.ledger.marks() {
            if let Key::Node(node) = &key
                && mark.replaces(self.notes.mark(&key))
            {
                let record = self.ledger.get(&key).record;
                self.notes.note_seat(node, record.mark, record.seat());
                has_changed = true;
            }
        }
        if !has_changed {
            return Ok(());
        }
        self.tell_node();
        self.notes.save().await
    }

    pub(crate) fn tell_node(&self) {
        self.replica.node.set_members(self.members());
    }

    /// Refuses if another process that is up has this node's name. Returns the seat that it checked.
    pub(crate) async fn check_name(&self) -> Result<Option<Seat>, Problem> {
        let this = &self.calls.address;
        let seat = self.seat(&this.node);
        if let Some(Seat { address, .. }) = &seat
            && address != this
            && self.calls.is_up(address).await?
        {
            let detail = format!(
                "another node that is up is named `{}`; stop it, or give this one another `name`",
                this.node
            );
            return Err(Problem::new(NAME_TAKEN, detail));
        }
        Ok(seat)
    }

    /// Refuses if this node comes with labels that would give a singleton a second worker.
    pub(crate) fn check_singletons(&self) -> Result<(), Problem> {
        let (this, seats) = (self.replica.node.member(), self.notes.seats());
        for release in self.replica.catalogue.all().iter().filter(|it| it.stable.plan.singleton) {
            let Deployed { version, plan } = &release.stable;
            for stage in &plan.stages {
                let hosts = |member: &Member| member.hosts(plan, version, stage.segment);
                let seated = || seats.iter().map(|seat| &seat.member).filter(|it| hosts(it));
                if let Some(other) = seated().next()
                    && hosts(&this)
                    && seated().all(|member| member.name != this.name)
                {
                    return Err(conflict(format!(
                        "stage `{}` of the singleton `{}` runs on node `{}`, and its `on` would select this node too; change the labels of one, or forget that node",
                        stage.name, plan.name, other.name
                    )));
                }
            }
        }
        Ok(())
    }

    /// Reads the ledger, and sees to it that this node's seat there is as it should be.
    pub(crate) async fn keep_seat(&self) -> Result<(), Problem> {
        let node = &self.calls.address.node;
        let key = Key::Node(node.clone());
        loop {
            self.ledger.catch_up().await?;
            let old = self.check_name().await?;
            let new = self.own_seat(old.clone());
            if old.as_ref() == Some(&new) {
                return self.follow_seats().await;
            }
            // The check may have taken a while.
            if self.seat(node) == old && self.try_put(&key, Some(Content::Node(new))).await? {
                self.ledger.catch_up().await?;
                self.follow_seats().await?;
                // A node that fails to follow now does so by itself within a second.
                let _ = self.spread(key).await;
                return Ok(());
            }
        }
    }

    fn own_seat(&self, old: Option<Seat>) -> Seat {
        let draining = self.is_stopping.load(Relaxed);
        Seat {
            member: Member { draining, ..self.replica.node.member() },
            address: self.calls.address.clone(),
            drained: old.is_some_and(|old| old.drained),
        }
    }
}

/// The node in a seat, as its peers are to treat it.
pub(crate) fn member(Seat { member, drained, .. }: Seat) -> Member {
    Member { draining: member.draining || drained, ..member }
}

pub(crate) fn no_node(name: &str) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, format!("no node is named `{name}`; see `tactus nodes`"))
}
