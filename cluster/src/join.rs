//! Joining a cluster, and leaving it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use http::StatusCode;
use tactus_controller::Node;
use tactus_model::Problem;
use tactus_nats::PATIENCE;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::follow::warn_cut_off;
use crate::record::Key;
use crate::seats::NAME_TAKEN;
use crate::{Cluster, broken};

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

/// A node that the cluster has no objection to, and that runs nothing yet.
pub struct Arrival<N> {
    membership: Membership<N>,
    /// What it has brought, if it has never joined before.
    brought: Option<Vec<Key>>,
    is_cut_off: bool,
}

impl<N: Node> Arrival<N> {
    /// Starts the node's workflows, and takes its seat.
    pub async fn join(self) -> Result<Membership<N>, Problem> {
        let Self { mut membership, brought, is_cut_off } = self;
        let cluster = membership.cluster.clone();
        cluster.tell_node();
        cluster.replica.start().await;
        // Only now, so that no deploy waits for a node that is still catching up.
        let take_seat = || cluster.take_seat(brought.as_deref().unwrap_or_default());
        let is_cut_off = is_cut_off || !attempt(brought.is_some(), take_seat).await?;
        let mender = cluster.clone();
        membership.tasks.spawn(async move { mender.replica.mend().await });
        membership.tasks.spawn(cluster.keep_up(is_cut_off));
        Ok(membership)
    }
}

impl<N: Node> Cluster<N> {
    /// Brings the replica up to the cluster. A node that has joined before goes on from its own
    /// copy if it cannot read the ledger.
    pub async fn arrive(self) -> anyhow::Result<Arrival<N>> {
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
        let brought = cluster.notes.is_blank().then(|| cluster.own_keys()).transpose()?;
        let read_in = || cluster.read_in(brought.as_deref().unwrap_or_default());
        let is_cut_off = !attempt(brought.is_some(), read_in).await?;
        cluster.check_singletons()?;
        Ok(Arrival { membership: Membership { cluster, tasks }, brought, is_cut_off })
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
}

/// Takes a step of a join, and says whether it could. A node that `is_new` has no copy to go on
/// from, so it waits for NATS, and fails if it must.
async fn attempt<F: Future<Output = Result<(), Problem>>>(
    is_new: bool,
    step: impl Fn() -> F,
) -> Result<bool, Problem> {
    let (began, mut said) = (Instant::now(), String::new());
    while let Err(why) = step().await {
        if !is_new && why.status != NAME_TAKEN {
            warn_cut_off(&why);
            return Ok(false);
        } else if why.status != StatusCode::SERVICE_UNAVAILABLE || began.elapsed() > FIRST_PATIENCE
        {
            return Err(why);
        } else if why.detail != said {
            eprintln!("note: waiting to join the cluster: {why}");
            said = why.detail;
        }
        sleep(RETRY_EVERY).await;
    }
    Ok(true)
}
