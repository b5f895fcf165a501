//! Kafka. A group shares out a topic's partitions, and keeps them for as long as its members send
//! heartbeats. So there are no leases, and what is acknowledged goes only with age.

mod group;
mod headers;
mod ledger;
mod reader;

use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, ClientContext};
use tactus_model::Problem;
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::sleep;

use self::reader::Reader;
use crate::Owner;
use crate::server::{MIB, PATIENCE, POLL, Result, Server, TIME_PER_MIB, unavailable};

/// So many members of a group can be at work.
const PARTITIONS: i32 = 8;
/// So many events of a batch get one key, and so one partition. The client makes a request for each
/// partition, and a request costs the broker far more than an event does.
const TOGETHER: usize = 8;
/// An event of the limit's size, with room for what is sent around it.
const MESSAGE_BYTES: usize = (Kafka::LIMIT + 1) * MIB;
const HOUR_MS: u64 = 3_600_000;

#[derive(Clone)]
pub struct Kafka {
    config: ClientConfig,
    producer: FutureProducer<Trouble>,
    /// For events of a mebibyte and more, which get longer.
    bulk: FutureProducer<Trouble>,
    trouble: Trouble,
    owner: Owner,
}

/// Why a connection last failed, which the errors of calls do not say.
#[derive(Clone, Default)]
struct Trouble(Arc<Mutex<Option<String>>>);

impl ClientContext for Trouble {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *lock(&self.0) = Some(reason.into());
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Kafka {
    pub fn open(url: &str, node: &str, owner: Owner) -> Result<Self> {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", url)
            .set("client.id", node)
            // A topic that the broker made would refuse large events.
            .set("allow.auto.create.topics", "false")
            .set("reconnect.backoff.max.ms", "500")
            .set("socket.keepalive.enable", "true");
        let trouble = Trouble::default();
        let producer = |patience: Duration| {
            (config.clone())
                .set("acks", "all")
                .set("linger.ms", "0")
                .set("sticky.partitioning.linger.ms", "0")
                .set("message.max.bytes", MESSAGE_BYTES.to_string())
                .set("message.timeout.ms", patience.as_millis().to_string())
                .create_with_context(trouble.clone())
                .map_err(|error| unavailable(format!("cannot make a client for Kafka: {error}")))
        };
        // A client is not to go on sending an event long after its caller has been told 503.
        let bulk = producer(PATIENCE + TIME_PER_MIB * Self::LIMIT as u32)?;
        let producer = producer(PATIENCE - POLL)?;
        Ok(Self { config, producer, bulk, trouble, owner })
    }

    fn problem(&self, error: impl Display) -> Problem {
        let servers = self.config.get("bootstrap.servers").unwrap_or_default();
        let cause = lock(&self.trouble.0).as_ref().map(|cause| format!(", after {cause}"));
        unavailable(format!("Kafka at {servers}: {error}{}", cause.unwrap_or_default()))
    }

    /// How many brokers there are and, if the topic exists, whether all its partitions have leaders.
    async fn survey(&self, topic: &str) -> Result<(usize, Option<bool>)> {
        let (producer, topic) = (self.producer.clone(), topic.to_owned());
        let fetch = move || producer.client().fetch_metadata(Some(&topic), PATIENCE / 2);
        let metadata = spawn_blocking(fetch).await.map_err(unavailable)?;
        let metadata = metadata.map_err(|error| self.problem(error))?;
        *lock(&self.trouble.0) = None;
        let found = metadata.topics().first().filter(|topic| topic.error().is_none());
        let is_led = found.map(|topic| topic.partitions().iter().all(|part| part.leader() >= 0));
        Ok((metadata.brokers().len(), is_led))
    }

    async fn create(&self, topic: &str, brokers: usize) -> Result {
        let copies = TopicReplication::Fixed(brokers.clamp(1, 3) as i32);
        let [size, retention, segment] =
            [MESSAGE_BYTES as u64, 24 * HOUR_MS, HOUR_MS].map(|number| number.to_string());
        let new = NewTopic::new(topic, PARTITIONS, copies)
            .set("max.message.bytes", &size)
            .set("retention.ms", &retention)
            .set("segment.ms", &segment)
            // Else an event's age would be by the publisher's clock.
            .set("message.timestamp.type", "LogAppendTime");
        // With the broker's own defaults.
        let new = if self.owner == Owner::Others {
            NewTopic::new(topic, -1, TopicReplication::Fixed(-1))
        } else {
            new
        };
        let admin: AdminClient<_> = self.config.create().map_err(|error| self.problem(error))?;
        let options = AdminOptions::new().request_timeout(Some(PATIENCE));
        let created = admin.create_topics([&new], &options).await;
        // That waits for its threads.
        spawn_blocking(|| drop(admin));
        match created.map_err(|error| self.problem(error))?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                Err(self.problem(format!("cannot make the topic `{topic}`: {code}")))
            }
            _ => Ok(()),
        }
    }
}

impl Server for Kafka {
    const NAME: &str = "Kafka";
    /// By default a broker takes requests of up to 100 MiB.
    const LIMIT: usize = 96;

    type Member = Reader;

    async fn make(&self, topic: &str) -> Result {
        match self.survey(topic).await? {
            (_, Some(true)) => return Ok(()),
            (_, Some(false)) => {}
            (brokers, None) => {
                // On a task of its own, so that it is never dropped halfway on this thread.
                let (kafka, topic) = (self.clone(), topic.to_owned());
                let create = async move { kafka.create(&topic, brokers).await };
                spawn_local(create).await.map_err(unavailable)??;
            }
        }
        for _ in 0..10 {
            if self.survey(topic).await?.1 == Some(true) {
                return Ok(());
            }
            sleep(POLL / 10).await;
        }
        Err(self.problem(format!("a partition of `{topic}` has no leader")))
    }

    async fn store(&self, topic: &str, events: &[Bytes]) -> Result {
        let first = rand::random::<u32>() as usize;
        let send = |(index, event): (usize, &Bytes)| {
            let key = first.wrapping_add(index / TOGETHER).to_le_bytes();
            let key = (self.owner != Owner::Others).then_some(&key[..]);
            let record = FutureRecord { key, ..FutureRecord::to(topic).payload(&event[..]) };
            let producer = if event.len() < MIB { &self.producer } else { &self.bulk };
            producer.send_result(record).map_err(|(error, _)| self.problem(error))
        };
        for receipt in events.iter().enumerate().map(send).collect::<Result<Vec<_>>>()? {
            receipt.await.map_err(unavailable)?.map_err(|(error, _)| self.problem(error))?;
        }
        Ok(())
    }

    fn member(&self, topic: &str, group: &str) -> Reader {
        Reader::new(self.clone(), topic, group)
    }
}
