//! What other threads hold of the store. Every call is a message.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tactus_mom::backend::{Answer, Handout, Outcome, Receipt, Subscription, rules};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use crate::Result;
use crate::dispatcher::Request;
use crate::feed::Note;

pub(crate) type Reply<T> = oneshot::Sender<Result<T>>;

pub(crate) fn ask<M, T: Send + 'static>(
    to: &UnboundedSender<M>,
    message: impl FnOnce(Reply<T>) -> M,
) -> Answer<T> {
    let (reply, answer) = oneshot::channel();
    drop(to.send(message(reply)));
    Box::pin(async { answer.await.unwrap_or_else(|_| Err(rules::closed())) })
}

pub(crate) struct Subscriber {
    requests: UnboundedSender<Request>,
    id: u64,
}

impl Subscriber {
    pub fn new(requests: UnboundedSender<Request>, workflow: &str) -> Self {
        static LAST: AtomicU64 = AtomicU64::new(0);
        let id = LAST.fetch_add(1, Relaxed);
        drop(requests.send(Request::Subscribe(id, workflow.into())));
        Self { requests, id }
    }
}

impl Subscription for Subscriber {
    fn next(&mut self) -> Answer<Vec<Handout>> {
        ask(&self.requests, |reply| Request::Tell(self.id, Note::Next(self.id, reply)))
    }

    fn recall(&mut self) -> Answer<()> {
        ask(&self.requests, |reply| Request::Tell(self.id, Note::Recall(self.id, reply)))
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        drop(self.requests.send(Request::Unsubscribe(self.id)));
    }
}

/// A run that was handed out. Its feed lives as long as it does.
pub(crate) struct Slip {
    pub feed: UnboundedSender<Note>,
    pub position: u64,
    pub begun: Arc<AtomicBool>,
    pub result: Option<(Option<u64>, Outcome)>,
}

impl Receipt for Slip {
    fn claim(&self) -> Answer<()> {
        ask(&self.feed, |reply| Note::Claim(self.position, reply))
    }

    fn set_begun(&self, begun: bool) {
        self.begun.store(begun, Relaxed);
    }

    fn finish(mut self: Box<Self>, version: Option<u64>, result: Outcome) {
        self.result = Some((version, result));
    }
}

impl Drop for Slip {
    fn drop(&mut self) {
        drop(self.feed.send(match self.result.take() {
            Some((version, outcome)) => Note::Finish(self.position, version, outcome),
            None => Note::GiveBack(self.position),
        }));
    }
}
