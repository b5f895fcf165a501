//! The stream that holds the last record under each key.
//!
//! It is read by asking its leader for the next message. A consumer for each node would be more
//! state for JetStream to recover after a failure, and could not say that a node has seen all.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{Config, RawMessageErrorKind, Stream};
use bytes::Bytes;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tactus_model::Problem;
use tactus_nats::Nats;

use crate::record::{Key, Mark, Record};
use crate::seal::Seal;
use crate::{broken, lock};

/// The layout of records, blobs and calls.
pub(crate) const FORMAT: u64 = 1;

const STREAM: &str = "TACTUS_CONTROL";
const PREFIX: &str = "tactus.control.ledger.";
const HEADER: &str = "tactus.control.ledger.header";

/// The one message in the clear, so that a node can say why it cannot read the others.
#[derive(Serialize, Deserialize)]
struct Header {
    format: u64,
    #[serde(default)]
    fingerprint: String,
}

/// A record, and where it is in the stream. One that does not open counts as never written.
#[derive(Clone, Default)]
pub(crate) struct Entry {
    pub sequence: u64,
    pub record: Record,
}

/// How far a stream has been read.
#[derive(Clone, Copy)]
struct Position {
    /// How often the node had connected.
    connects: u64,
    created: SystemTime,
    messages: u64,
    sequence: u64,
}

pub(crate) struct Ledger {
    nats: Nats,
    seal: Arc<Seal>,
    position: tokio::sync::Mutex<Option<Position>>,
    entries: Mutex<BTreeMap<Key, Entry>>,
}

impl Ledger {
    pub fn new(nats: Nats, seal: Arc<Seal>) -> Self {
        Self { nats, seal, position: Default::default(), entries: Mutex::default() }
    }

    /// As it was last read.
    pub fn get(&self, key: &Key) -> Entry {
        lock(&self.entries).get(key).cloned().unwrap_or_default()
    }

    pub fn marks(&self) -> BTreeMap<Key, Mark> {
        lock(&self.entries).iter().map(|(key, entry)| (key.clone(), entry.record.mark)).collect()
    }

    /// Reads all that was written before this call. It makes the stream if there is none.
    pub async fn catch_up(&self) -> Result<(), Problem> {
        // Outside the lock, so that callers sit out an outage side by side.
        self.nats.call(async { Ok::<_, Infallible>(()) }).await?;
        let mut position = self.position.lock().await;
        let connects = self.nats.client.statistics().connects.load(Relaxed);
        let config = Config {
            name: STREAM.into(),
            subjects: vec![format!("{PREFIX}>")],
            max_messages_per_subject: 1,
            ..Config::default()
        };
        let stream = self.nats.stream(config).await?;
        let info = stream.cached_info();
        let (created, messages) = (info.created.into(), info.state.messages);
        let last = info.state.last_sequence;
        // Nothing is ever deleted, so a stream that has less was wiped, or restored from a backup.
        // One that was restored while this node was away may since have grown past its position.
        let known = position.filter(|old| {
            (old.connects, old.created) == (connects, created)
                && old.messages <= messages
                && old.sequence <= last
        });
        if known.is_none() {
            *position = None;
            self.check_header(&stream).await?;
        }
        let (mut sequence, mut news) = (known.map_or(0, |known| known.sequence), BTreeMap::new());
        while sequence < last {
            let all = format!("{PREFIX}>");
            let Some(message) = read(&self.nats, &stream, &all, sequence + 1).await? else { break };
            sequence = message.sequence;
            let name = message.subject.strip_prefix(PREFIX).unwrap_or_default();
            if let Ok(key) = Key::try_from(name.to_owned()) {
                let record = self.seal.open(message.subject.as_bytes(), &message.payload);
                news.insert(key, Entry { sequence, record: record.unwrap_or_default() });
            } else if *message.subject == *HEADER {
                self.accept(&message.payload)?;
            }
        }
        let mut entries = lock(&self.entries);
        if known.is_none() {
            entries.clear();
        }
        entries.extend(news);
        *position = Some(Position { connects, created, messages, sequence });
        Ok(())
    }

    /// Replaces the entry at `sequence`, unless another node has. After an error it may have or not.
    pub async fn write(&self, key: &Key, sequence: u64, record: &Record) -> Result<bool, Problem> {
        let subject = format!("{PREFIX}{key}");
        let sealed = self.seal.seal(subject.as_bytes(), record);
        let is_written = self.swap(subject, sequence, sealed).await?;
        if !is_written {
            // If what was read is wrong, trying again would otherwise never end.
            *self.position.lock().await = None;
        }
        Ok(is_written)
    }

    async fn swap(&self, subject: String, sequence: u64, bytes: Bytes) -> Result<bool, Problem> {
        let message = PublishMessage::build().payload(bytes).headers(self.nats.expecting(sequence));
        let swap = async {
            match self.nats.jetstream.send_publish(subject, message).await?.await {
                Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(false),
                written => written.map(|ack| !ack.duplicate),
            }
        };
        self.nats.call(swap).await
    }

    /// The first node to come writes it.
    async fn check_header(&self, stream: &Stream) -> Result<(), Problem> {
        let ours = Header { format: FORMAT, fingerprint: self.seal.fingerprint.clone() };
        let ours = Bytes::from(serde_json::to_vec(&ours).map_err(broken)?);
        loop {
            if let Some(found) = read(&self.nats, stream, HEADER, 1).await? {
                return self.accept(&found.payload);
            } else if self.swap(HEADER.into(), 0, ours.clone()).await? {
                return Ok(());
            }
        }
    }

    fn accept(&self, header: &[u8]) -> Result<(), Problem> {
        let ours = &self.seal.fingerprint;
        let detail = match serde_json::from_slice(header) {
            Ok(Header { format: FORMAT, fingerprint }) if fingerprint == *ours => return Ok(()),
            Ok(Header { format: FORMAT, fingerprint }) => format!(
                "this node has the wrong key: its fingerprint is {ours}, and the cluster's is {fingerprint}; copy `key_file` from another node"
            ),
            Ok(Header { format, .. }) => {
                format!("the cluster's state has format {format}, from a newer Tactus; upgrade")
            }
            Err(_) => format!("the stream {STREAM} in NATS is not that of a Tactus cluster"),
        };
        Err(Problem::new(StatusCode::FORBIDDEN, detail))
    }
}

/// The first message under `subject` from `sequence` on.
pub(crate) async fn read<I>(
    nats: &Nats,
    stream: &Stream<I>,
    subject: &str,
    sequence: u64,
) -> Result<Option<StreamMessage>, Problem> {
    let read = async {
        match stream.get_first_raw_message_by_subject(subject, sequence).await {
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
            found => found.map(Some),
        }
    };
    nats.call(read).await
}
