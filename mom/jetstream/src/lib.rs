//! The broker's [`Backend`] on NATS JetStream: stored runs that every node of a cluster shares.
//!
//! `store` says what the streams hold and how a run moves through them. Each workflow has a `feed`
//! on every node, and the one with the `lease` hands its runs out. One node is the `janitor`.

mod both;
mod client;
mod dispatcher;
mod feed;
mod holder;
mod janitor;
mod lease;
mod store;

use std::sync::Arc;
use std::time::Duration;

use tactus_model::{Listing, Problem, Record, RunId, Selection};
use tactus_mom::backend::{Answer, Backend, Intake, Stored, Subscription};
use tactus_nats::Nats;
use tokio::sync::{mpsc, watch};

pub use crate::both::Both;
use crate::client::{Subscriber, ask};
use crate::dispatcher::{Dispatcher, Request};
use crate::lease::Lease;
use crate::store::Store;

type Result<T> = std::result::Result<T, Problem>;

/// The stored runs of a cluster.
pub struct JetStream {
    requests: mpsc::UnboundedSender<Request>,
    store: Arc<Store>,
}

impl JetStream {
    /// NATS need not be up. All the work is done on the runtime of its connection, and a call from
    /// any other thread only sends a message there.
    pub fn new(nats: Nats, node: &str) -> Self {
        let (requests, received) = mpsc::unbounded_channel();
        let (runtime, store) = (nats.runtime.clone(), Arc::new(Store::new(nats, node)));
        runtime.spawn(Dispatcher::new(store.clone()).run(received));
        Self { requests, store }
    }

    /// Ends every subscription, and waits a few seconds at most for results to be written and for
    /// other nodes to be told that they may take over.
    pub async fn close(&self) {
        let _ = ask(&self.requests, Request::Close).await;
    }

    /// `stirs` names the workflow that an answer has given a run to.
    fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        stirs: fn(&T) -> Option<String>,
        work: impl FnOnce(Arc<Store>) -> F,
    ) -> Answer<T> {
        let (store, work) = (self.store.clone(), work(self.store.clone()));
        ask(&self.requests, |reply| {
            Request::Call(Box::pin(async move {
                let answer = async { store.opened().await.and(Ok(work))?.await }.await;
                let stirred = answer.as_ref().ok().and_then(stirs);
                drop(reply.send(answer));
                stirred
            }))
        })
    }
}

impl Drop for JetStream {
    fn drop(&mut self) {
        drop(ask(&self.requests, Request::Close));
    }
}

fn its_workflow(record: &Record) -> Option<String> {
    record.finished_us.is_none().then(|| record.workflow.clone())
}

impl Backend for JetStream {
    fn accept(&self, intake: Intake) -> Answer<Record> {
        self.call(its_workflow, |store| async move { store.accept(intake).await })
    }

    fn bury(&self, intake: Intake, why: Problem) -> Answer<()> {
        self.call(|_| None, |store| async move { store.bury(intake, why).await })
    }

    fn contend(&self, duty: &str) -> watch::Receiver<bool> {
        let ((tell, told), store, key) =
            (watch::channel(false), self.store.clone(), format!("duty.{duty}"));
        self.store.nats().runtime.spawn(async move {
            let mut lease = Lease::new(store, key);
            lease.want(true);
            loop {
                tokio::select! {
                    Ok(()) = lease.tenure.changed() => {
                        tell.send_replace(lease.is_held());
                    }
                    () = tell.closed() => return lease.end().await,
                }
            }
        });
        told
    }

    fn subscribe(&self, workflow: &str) -> Box<dyn Subscription> {
        Box::new(Subscriber::new(self.requests.clone(), workflow))
    }

    fn find(&self, run: RunId) -> Answer<Record> {
        self.call(|_| None, |store| async move { Ok(store.show(&store.find(run).await?).await) })
    }

    fn read(&self, run: RunId) -> Answer<(Record, Stored)> {
        self.call(|_| None, |store| async move { store.read(run).await })
    }

    fn list(&self, selection: Selection) -> Answer<Listing> {
        self.call(|_| None, |store| async move { store.list(&selection).await })
    }

    fn replay(&self, run: RunId, max_age: Option<Duration>) -> Answer<Record> {
        self.call(its_workflow, |store| async move { store.replay(run, max_age).await })
    }

    fn discard(&self, run: RunId) -> Answer<()> {
        self.call(|_| None, |store| async move { store.discard(run).await })
    }

    fn abandon(&self, workflow: &str) -> Answer<()> {
        let workflow = workflow.to_owned();
        self.call(|_| None, |store| async move { store.abandon(&workflow).await })
    }
}
