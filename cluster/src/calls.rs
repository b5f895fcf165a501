//! Requests from one node to another, and finding out whether the other is there.
//!
//! A request may take as long as a function takes to start, so it has no timeout. Its caller keeps
//! asking whether the node is still at work on it. An idle cluster makes no calls at all.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::{Request, Subscriber};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tactus_model::Problem;
use tactus_nats::{Nats, PATIENCE};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::lock;
use crate::seal::Seal;

const PROBE_EVERY: Duration = Duration::from_millis(500);
/// How long to wait for a node that did not answer the last time. A later answer still clears it.
const SHORT_PATIENCE: Duration = Duration::from_millis(250);
/// By how many of a caller's later requests one may be overtaken.
const WINDOW: usize = 64;

/// One process of a node, from its start to its end.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Address {
    pub node: String,
    incarnation: u64,
}

impl Address {
    fn subject(&self) -> String {
        format!("tactus.control.call.{}.{:016x}", self.node, self.incarnation)
    }
}

/// Names a request, or a turn.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub issuer: Address,
    number: u64,
}

#[derive(Serialize, Deserialize)]
enum Message<T> {
    /// Whether the node is at work on this.
    Probe(Option<Ticket>),
    Request(Ticket, T),
}

pub(crate) struct Calls {
    pub address: Address,
    nats: Nats,
    seal: Arc<Seal>,
    tickets: AtomicU64,
    at_work: Mutex<HashSet<Ticket>>,
    silent: Mutex<HashSet<Address>>,
}

/// While it lasts, the node says that it is at work on its ticket.
pub(crate) struct Work {
    pub ticket: Ticket,
    calls: Arc<Calls>,
}

impl Drop for Work {
    fn drop(&mut self) {
        lock(&self.calls.at_work).remove(&self.ticket);
    }
}

impl Calls {
    pub fn new(node: String, nats: Nats, seal: Arc<Seal>) -> Self {
        let (tickets, at_work, silent) = Default::default();
        let address = Address { node, incarnation: rand::random() };
        Self { address, nats, seal, tickets, at_work, silent }
    }

    pub fn ticket(&self) -> Ticket {
        Ticket { issuer: self.address.clone(), number: self.tickets.fetch_add(1, Relaxed) }
    }

    pub fn begin(self: &Arc<Self>, ticket: Ticket) -> Work {
        lock(&self.at_work).insert(ticket.clone());
        Work { ticket, calls: self.clone() }
    }

    /// Fails if the silence may be that of this node's own connection.
    pub async fn is_up(self: &Arc<Self>, node: &Address) -> Result<bool, Problem> {
        let connects = || self.nats.client.statistics().connects.load(Relaxed);
        let connection = || self.nats.is_connected().then(connects);
        let before = connection();
        lock(&self.silent).remove(node);
        if self.probe(node, None).await.is_some() {
            return Ok(true);
        }
        let has_held = before.is_some() && before == connection();
        has_held.then_some(false).ok_or_else(|| self.nats.problem("the connection broke"))
    }

    /// A node that does not answer is not.
    pub async fn is_at_work(self: &Arc<Self>, node: &Address, ticket: &Ticket) -> bool {
        if *node == self.address {
            return lock(&self.at_work).contains(ticket);
        }
        self.probe(node, Some(ticket.clone())).await == Some(true)
    }

    /// There is no reply if the node is down, or goes down.
    pub async fn call<R: DeserializeOwned>(
        self: &Arc<Self>,
        node: &Address,
        request: &(impl Serialize + Sync),
    ) -> Option<R> {
        if self.is_silent(node) && self.probe(node, None).await.is_none() {
            return None;
        }
        let ticket = self.ticket();
        let message = Message::Request(ticket.clone(), request);
        let lost = async {
            sleep(PROBE_EVERY).await;
            while self.is_at_work(node, &ticket).await {
                sleep(PROBE_EVERY).await;
            }
        };
        // A node replies before it says that it is no longer at work.
        tokio::select! {
            biased;
            reply = self.exchange(node, &message) => reply,
            () = lost => None,
        }
    }

    pub async fn subscribe(&self) -> anyhow::Result<Subscriber> {
        Ok(self.nats.client.subscribe(self.address.subject()).await?)
    }

    /// Answers each request once, on a task of its own.
    pub async fn serve<T, R, F>(self: Arc<Self>, mut inbox: Subscriber, handle: impl Fn(T) -> F)
    where
        T: DeserializeOwned,
        R: Serialize,
        F: Future<Output = R> + Send + 'static,
    {
        let (mut tasks, mut seen) = (JoinSet::new(), HashMap::<_, Seen>::new());
        while let Some(async_nats::Message { subject, reply, payload, .. }) = inbox.next().await {
            while tasks.try_join_next().is_some() {}
            let (Some(reply), calls) = (reply, self.clone()) else { continue };
            match self.seal.open(subject.as_bytes(), &payload) {
                Some(Message::Probe(ticket)) => {
                    let answer = ticket.is_some_and(|it| lock(&self.at_work).contains(&it));
                    let _ =
                        self.nats.client.publish(reply, self.seal.seal(&payload, &answer)).await;
                }
                Some(Message::Request(ticket, request)) => {
                    if !seen.entry(ticket.issuer.clone()).or_default().admit(ticket.number) {
                        continue;
                    }
                    let (work, answer) = (self.begin(ticket), handle(request));
                    tasks.spawn(async move {
                        let sealed = calls.seal.seal(&payload, &answer.await);
                        let _ = calls.nats.client.publish(reply, sealed).await;
                        drop(work);
                    });
                }
                None => {}
            }
        }
    }

    fn is_silent(&self, node: &Address) -> bool {
        lock(&self.silent).contains(node)
    }

    async fn probe(self: &Arc<Self>, node: &Address, ticket: Option<Ticket>) -> Option<bool> {
        let patience = if self.is_silent(node) { SHORT_PATIENCE } else { Duration::MAX };
        let (calls, node) = (self.clone(), node.clone());
        let probe = tokio::spawn(async move {
            let answer =
                timeout(PATIENCE, calls.exchange(&node, &Message::<()>::Probe(ticket))).await;
            let mut silent = lock(&calls.silent);
            silent.retain(|other| other.node != node.node);
            silent.extend(answer.is_err().then_some(node));
            answer.ok()?
        });
        timeout(patience, probe).await.ok()?.ok()?
    }

    /// The place of a reply is the sealed request, so it cannot be given to another.
    async fn exchange<R: DeserializeOwned>(
        &self,
        node: &Address,
        message: &Message<impl Serialize + Sync>,
    ) -> Option<R> {
        if !self.nats.is_connected() {
            return None;
        }
        let sealed = self.seal.seal(node.subject().as_bytes(), message);
        let request = Request::new().payload(sealed.clone()).timeout(None);
        let reply = self.nats.client.send_request(node.subject(), request).await.ok()?;
        self.seal.open(&sealed, &reply.payload)
    }
}

/// The numbers of one caller's last requests, so that a recording of one is not obeyed again.
#[derive(Default)]
struct Seen(BTreeSet<u64>);

impl Seen {
    fn admit(&mut self, number: u64) -> bool {
        self.0.insert(number) && (self.0.len() <= WINDOW || self.0.pop_first() != Some(number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_admitted_once_even_out_of_order_or_long_after() {
        let (mut seen, numbers) = (Seen::default(), (0..10 * WINDOW as u64).map(|n| n ^ 7));
        assert!(numbers.clone().all(|number| seen.admit(number)));
        assert!(!numbers.clone().any(|number| seen.admit(number)));
        assert_eq!(seen.0.len(), WINDOW);
    }
}
