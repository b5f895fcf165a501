//! A member of a group on Kafka.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::group::{Changes, Group, Partition, Shared};
use super::ledger::Ledger;
use super::{Kafka, MESSAGE_BYTES, lock};
use crate::server::{Member, POLL, Result, Server, Verdict, unavailable};

pub struct Reader {
    kafka: Kafka,
    topic: String,
    group: String,
    shared: Arc<Shared>,
    /// Closed when the group's thread ends.
    thread: RefCell<Option<oneshot::Receiver<()>>>,
}

#[derive(Clone)]
pub struct Place {
    partition: i32,
    tenure: u64,
    /// The broker cannot be asked for one event again, so it is kept in case it is given back.
    fetched: Arc<Fetched>,
}

pub struct Fetched {
    offset: i64,
    event: Bytes,
    notes: Vec<(String, Bytes)>,
}

impl Reader {
    pub fn new(kafka: Kafka, topic: &str, group: &str) -> Self {
        let (topic, group) = (topic.into(), group.into());
        Self { kafka, topic, group, shared: Arc::default(), thread: RefCell::default() }
    }

    fn subscribe(&self) -> KafkaResult<BaseConsumer<Changes>> {
        let consumer: BaseConsumer<_> = (self.kafka.config.clone())
            // Kafka's groups span topics, and all their members take part in every change.
            .set("group.id", format!("{}:{}", self.topic, self.group))
            .set("partition.assignment.strategy", "cooperative-sticky")
            // In the newer protocol the broker sets the timeout, to 45 s. This is the least that it
            // allows in the classic one.
            .set("group.protocol", "classic")
            .set("session.timeout.ms", "6000")
            .set("heartbeat.interval.ms", "500")
            // This is also how long the group waits for a partition: the most that may be asked.
            .set("max.poll.interval.ms", "86400000")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("auto.offset.reset", "earliest")
            .set("receive.message.max.bytes", (2 * MESSAGE_BYTES).to_string())
            // For each partition.
            .set("queued.max.messages.kbytes", "1024")
            .set("fetch.queue.backoff.ms", "5")
            // A partition that has room again waits this long if the others are empty.
            .set("fetch.wait.max.ms", "100")
            .create_with_context(Changes::default())?;
        consumer.subscribe(&[&self.topic])?;
        Ok(consumer)
    }

    /// What has been fetched already, from each partition in turn.
    fn ready(&self, most: usize) -> Vec<(Place, Bytes)> {
        let mut partitions = lock(&self.shared.partitions);
        let mut turns: Vec<_> = partitions.iter_mut().filter(|(_, it)| !it.is_revoked).collect();
        // Or a busy one would starve the rest, when few are asked for.
        let first = rand::random_range(0..turns.len().max(1));
        turns.rotate_left(first);
        let mut taken = Vec::new();
        while !turns.is_empty() && taken.len() < most {
            turns.retain_mut(|(number, partition)| {
                let next = if taken.len() < most { self.next(partition) } else { None };
                let Some(fetched) = next else { return false };
                partition.held += 1;
                let (partition, tenure) = (**number, partition.tenure);
                let event = fetched.event.clone();
                taken.push((Place { partition, tenure, fetched }, event));
                true
            });
        }
        taken
    }

    fn next(&self, partition: &mut Partition) -> Option<Arc<Fetched>> {
        if let Some(returned) = partition.returned.pop_front() {
            return Some(returned);
        }
        loop {
            let message = match partition.queue.poll(Duration::ZERO)? {
                Ok(message) => message,
                Err(error) => {
                    *lock(&self.shared.trouble) = Some(error.to_string());
                    continue;
                }
            };
            if partition.ledger.is_rewound(message.offset()) {
                (partition.ledger, partition.held) = (Ledger::default(), 0);
                partition.tenure = rand::random();
            }
            if partition.ledger.read(message.offset()) {
                let event = Bytes::copy_from_slice(message.payload().unwrap_or_default());
                let headers = super::headers::read(&message).into_iter();
                let headers =
                    headers.map(|(name, value)| (format!("header.{}", name.to_lowercase()), value));
                let notes = headers
                    .chain(message.key().map(|key| ("key".into(), Bytes::copy_from_slice(key))))
                    .collect();
                return Some(Fetched { offset: message.offset(), event, notes }.into());
            }
        }
    }
}

impl Member for Reader {
    type Id = Place;

    async fn join(&self) -> Result {
        self.kafka.make(&self.topic).await?;
        // Once it has begun, the client joins again by itself.
        if self.thread.borrow().is_none() {
            let consumer = Arc::new(self.subscribe().map_err(|error| self.kafka.problem(error))?);
            let group = Group { consumer, topic: self.topic.clone(), shared: self.shared.clone() };
            let (running, ended) = oneshot::channel();
            let run = move || {
                group.run();
                drop(running);
            };
            thread::Builder::new().name("via-group".into()).spawn(run).map_err(unavailable)?;
            self.thread.replace(Some(ended));
        }
        Ok(())
    }

    async fn take(&self, most: usize) -> Result<Vec<(Place, Bytes)>> {
        let taken = self.ready(most);
        if !taken.is_empty() {
            return Ok(taken);
        }
        if let Some(trouble) = lock(&self.shared.trouble).take() {
            return Err(self.kafka.problem(trouble));
        }
        let _ = timeout(POLL, self.shared.news.notified()).await;
        Ok(self.ready(most))
    }

    fn notes(&self, Place { partition, fetched, .. }: &Place) -> Vec<(String, Bytes)> {
        let id = ("id".into(), format!("{partition}-{}", fetched.offset).into());
        fetched.notes.iter().cloned().chain([id]).collect()
    }

    async fn settle(&self, verdict: Verdict, places: &[Place]) -> Result {
        let mut partitions = lock(&self.shared.partitions);
        for place in places {
            let partition = partitions.get_mut(&place.partition);
            let Some(partition) = partition.filter(|it| it.tenure == place.tenure) else {
                continue;
            };
            match verdict {
                Verdict::Held => break,
                Verdict::Done => {
                    partition.ledger.close(place.fetched.offset);
                    partition.needs_commit = true;
                }
                Verdict::Returned => {
                    partition.returned.push_back(place.fetched.clone());
                    self.shared.news.notify_one();
                }
            }
            partition.held -= 1;
        }
        Ok(())
    }

    async fn leave(&self) {
        self.shared.is_leaving.store(true, Relaxed);
        if let Some(ended) = self.thread.take() {
            let _ = ended.await;
        }
    }
}
