//! The few calls on a stream that are needed. Its messages have subjects that differ in the last
//! word, their *label*.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use async_nats::jetstream::stream::Config;
use bytes::Bytes;
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tactus_nats::Nats;

use crate::server::Result;

/// So many are on their way at once.
const DELETIONS: usize = 64;

pub struct Stream {
    pub nats: Nats,
    pub name: String,
}

/// What is in a stream.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Contents {
    pub messages: u64,
    pub first_seq: u64,
    /// How many messages each label has.
    #[serde(rename = "subjects")]
    pub labels: HashMap<String, usize>,
}

/// The names of streams and consumers cannot have dots.
pub fn escape(name: &str) -> String {
    name.replace('.', "~")
}

pub fn label(subject: &str) -> &str {
    subject.rsplit_once('.').map_or(subject, |(_, label)| label)
}

impl Stream {
    pub fn of_events(nats: &Nats, topic: &str) -> Self {
        Self { nats: nats.clone(), name: escape(topic) }
    }

    pub fn of_pieces(nats: &Nats, topic: &str) -> Self {
        Self { nats: nats.clone(), name: escape(topic) + "+pieces" }
    }

    pub fn subject(&self, label: &str) -> String {
        format!("tactus-via.{}.{label}", self.name)
    }

    pub async fn make(&self) -> Result {
        let (name, subjects) = (self.name.clone(), vec![self.subject("*")]);
        let config = Config { name, subjects, allow_direct: true, ..Config::default() };
        self.nats.stream(config).await.map(drop)
    }

    /// Sends them all before it waits for any, and returns their sequence numbers.
    pub async fn append(
        &self,
        messages: impl IntoIterator<Item = (String, Bytes)>,
    ) -> Result<Vec<u64>> {
        let mut receipts = Vec::new();
        for (label, payload) in messages {
            let send = self.nats.jetstream.publish(self.subject(&label), payload);
            receipts.push(self.nats.call(send).await?);
        }
        let mut places = Vec::with_capacity(receipts.len());
        for receipt in receipts {
            places.push(self.nats.call(receipt).await?.sequence);
        }
        Ok(places)
    }

    /// One that does not exist is empty.
    pub async fn contents(&self) -> Result<Contents> {
        #[derive(Deserialize)]
        struct Info {
            state: Contents,
        }
        let info = self.ask("STREAM.INFO", json!({ "subjects_filter": self.subject("*") })).await?;
        let mut contents = info.map(|info: Info| info.state).unwrap_or_default();
        let labels = contents.labels.into_iter();
        contents.labels = labels.map(|(subject, count)| (label(&subject).into(), count)).collect();
        Ok(contents)
    }

    /// The last message up to which every consumer has acknowledged them all.
    pub async fn floor(&self) -> Result<u64> {
        let list = self.ask::<Value>("CONSUMER.LIST", json!({})).await?.unwrap_or_default();
        let consumers = list["consumers"].as_array().map_or(&[][..], Vec::as_slice);
        // A cluster leaves out those whose leader is slow to answer.
        let is_whole = list["total"] == consumers.len()
            && list["missing"].as_array().is_none_or(Vec::is_empty);
        let floor = |consumer: &Value| consumer["ack_floor"]["stream_seq"].as_u64().unwrap_or(0);
        Ok(consumers.iter().map(floor).min().filter(|_| is_whole).unwrap_or(0))
    }

    /// One by one: at a purge, a server of version 2.9 forgets which later messages are held, and
    /// so never hands them out again.
    pub async fn delete(&self, places: RangeInclusive<u64>) -> Result {
        let delete = |place| self.nats.delete(&self.name, place);
        for first in places.clone().step_by(DELETIONS) {
            let deleted = try_join_all((first..=*places.end()).take(DELETIONS).map(delete)).await?;
            if !deleted.contains(&true) {
                // Another member is ahead at the same work.
                break;
            }
        }
        Ok(())
    }

    pub async fn delete_label(&self, label: &str) -> Result {
        self.nats.delete_subject(&self.name, &self.subject(label)).await
    }

    /// Nothing, if there is no such stream.
    async fn ask<T: DeserializeOwned>(&self, api: &str, request: Value) -> Result<Option<T>> {
        let answer = self.nats.ask(api, &self.name, request).await?;
        answer.map(serde_json::from_value).transpose().map_err(|why| self.nats.problem(why))
    }
}
