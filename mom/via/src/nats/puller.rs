//! A member of a group on JetStream.

use std::cell::RefCell;
use std::time::Instant;

use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::{StatusCode, Subject, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use serde_json::json;
use tactus_nats::{Nats, PATIENCE};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::WHOLE;
use super::pieces::{self, Orphans};
use super::stream::{Stream, escape, label};
use crate::server::{LEASE, Member, POLL, Result, Verdict};

/// A full batch of full messages is half of what the server lets a client fall behind.
const BATCH: usize = 128;

pub struct Puller {
    events: Stream,
    pieces: Stream,
    group: String,
    inbox: Mutex<Option<Inbox>>,
    orphans: RefCell<Orphans>,
}

struct Inbox {
    subject: String,
    messages: Subscriber,
    pulls: u64,
}

#[derive(Clone)]
pub struct Delivery {
    subject: Subject,
    /// Where verdicts go.
    reply: Subject,
}

impl Puller {
    pub fn new(nats: &Nats, topic: &str, group: &str) -> Self {
        Self {
            events: Stream::of_events(nats, topic),
            pieces: Stream::of_pieces(nats, topic),
            group: escape(group),
            inbox: Mutex::default(),
            orphans: RefCell::default(),
        }
    }
}

impl Member for Puller {
    type Id = Delivery;

    async fn join(&self) -> Result {
        self.events.make().await?;
        let Stream { nats, name } = &self.events;
        let config = pull::Config {
            durable_name: Some(self.group.clone()),
            ack_policy: AckPolicy::Explicit,
            ack_wait: LEASE,
            // Each member bounds what it takes.
            max_ack_pending: -1,
            ..pull::Config::default()
        };
        nats.call(nats.jetstream.create_consumer_on_stream(config, name)).await?;
        let subject = nats.client.new_inbox();
        let messages = nats.call(nats.client.subscribe(format!("{subject}.*"))).await?;
        *self.inbox.lock().await = Some(Inbox { subject, messages, pulls: 0 });
        Ok(())
    }

    async fn take(&self, most: usize) -> Result<Vec<(Delivery, Bytes)>> {
        let Stream { nats, name } = &self.events;
        let mut inbox = self.inbox.lock().await;
        let inbox = inbox.as_mut().ok_or_else(|| nats.problem("the group was not joined"))?;
        inbox.pulls += 1;
        let (most, reply) = (most.min(BATCH), format!("{}.{}", inbox.subject, inbox.pulls));
        // With both, the server waits for the first message and for no other.
        let pull = json!({ "batch": most, "no_wait": true, "expires": POLL.as_nanos() as u64 });
        let next = format!("$JS.API.CONSUMER.MSG.NEXT.{name}.{}", self.group);
        nats.call(nats.client.publish_with_reply(next, reply.clone(), pull.to_string().into()))
            .await?;
        let mut taken = Vec::new();
        while taken.len() < most {
            let cause = match timeout(POLL + PATIENCE, inbox.messages.next()).await {
                Ok(Some(message)) => match (message.status, message.reply) {
                    (None, Some(reply)) => {
                        taken.push((Delivery { subject: message.subject, reply }, message.payload));
                        continue;
                    }
                    // The end of an earlier pull.
                    _ if *message.subject != reply => continue,
                    (Some(StatusCode::TIMEOUT | StatusCode::NOT_FOUND), _) => break,
                    _ => message.description.unwrap_or_else(|| "the group has no leader".into()),
                },
                _ => "it did not answer".into(),
            };
            return if taken.is_empty() { Err(nats.problem(cause)) } else { Ok(taken) };
        }
        Ok(taken)
    }

    async fn load(&self, delivery: &Delivery, taken: Bytes) -> Result<Option<Bytes>> {
        match label(&delivery.subject) {
            WHOLE => Ok(Some(taken)),
            label => pieces::get(&self.pieces, label, &taken).await,
        }
    }

    async fn settle(&self, verdict: Verdict, deliveries: &[Delivery]) -> Result {
        let nats = &self.events.nats;
        let word = Bytes::from_static(match verdict {
            Verdict::Done => b"+ACK",
            Verdict::Held => b"+WPI",
            Verdict::Returned => b"-NAK",
        });
        let Some((last, others)) = deliveries.split_last() else { return Ok(()) };
        for delivery in others {
            nats.call(nats.client.publish(delivery.reply.clone(), word.clone())).await?;
        }
        // The server takes them in order, so its answer to the last stands for all.
        nats.call(nats.client.request(last.reply.clone(), word)).await.map(drop)
    }

    async fn trim(&self) -> Result {
        // In this order, every head that is deleted is in `before`.
        let floor = self.events.floor().await?;
        let before = self.events.contents().await?;
        if before.messages > 0 {
            self.events.delete(before.first_seq..=floor).await?;
        }
        let mut headless = self.pieces.contents().await?.labels;
        if !headless.is_empty() {
            let after = self.events.contents().await?;
            headless.retain(|label, _| !after.labels.contains_key(label));
        }
        let done = headless.extract_if(|label, _| before.labels.contains_key(label));
        let mut spent: Vec<_> = done.map(|(label, _)| label).collect();
        spent.extend(self.orphans.borrow_mut().review(headless, Instant::now()));
        for label in spent {
            self.pieces.delete_label(&label).await?;
        }
        Ok(())
    }
}
