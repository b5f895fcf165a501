//! The few requests that the store makes of JetStream. A stream's leader answers them all.
//!
//! A write that fails may have been made all the same. A read may be a little behind, if its server
//! has just become the leader or does not yet know that it no longer is.

use std::collections::BTreeMap;

use async_nats::jetstream::ErrorCode;
use async_nats::{HeaderMap, Request, RequestErrorKind, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use tactus_model::{Problem, Timestamp};

use super::{Shelf, Store, bodies};
use crate::Result;

/// The most bytes on their way, so that no request waits long behind others on a slow link.
pub(super) const WINDOW: usize = 4 * bodies::PART;
/// What a small request counts as.
const LEAST: usize = 4 << 10;

/// A message in a stream.
pub(crate) struct Entry {
    pub sequence: u64,
    pub key: String,
    /// By the server's clock.
    pub time: Timestamp,
    pub data: Bytes,
}

/// The parts that are read of every kind of answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    error: Option<Refusal>,
    seq: u64,
    duplicate: bool,
    message: Option<Message>,
    state: State,
}

#[derive(Deserialize)]
struct Refusal {
    err_code: Option<ErrorCode>,
    #[serde(default)]
    description: String,
}

#[derive(Deserialize)]
struct Message {
    subject: String,
    seq: u64,
    time: String,
    #[serde(default)]
    data: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    subjects: BTreeMap<String, u64>,
}

impl Answer {
    fn is_refused(&self, code: ErrorCode) -> bool {
        self.error.as_ref().is_some_and(|refusal| refusal.err_code == Some(code))
    }
}

impl Store {
    /// Returns the message's sequence once a quorum has it, or that of a recent one with its `id`.
    pub async fn append(
        &self,
        shelf: Shelf,
        key: &str,
        id: Option<&str>,
        data: Bytes,
    ) -> Result<u64> {
        let mut headers = HeaderMap::new();
        id.into_iter().for_each(|id| headers.insert(header::NATS_MESSAGE_ID, id));
        let answer = self.check(self.publish(shelf, key, headers, data).await?)?;
        (answer.seq > 0).then_some(answer.seq).ok_or_else(|| self.contended())
    }

    /// Replaces the message whose sequence is `revision`, which is 0 for none. It returns the new
    /// revision, or none if another write came first.
    pub async fn swap(
        &self,
        shelf: Shelf,
        key: &str,
        revision: u64,
        data: Bytes,
    ) -> Result<Option<u64>> {
        let answer = self.publish(shelf, key, self.nats.expecting(revision), data).await?;
        if answer.duplicate
            || answer.is_refused(ErrorCode::STREAM_WRONG_LAST_SEQUENCE)
            || answer.is_refused(ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT)
        {
            return Ok(None);
        }
        Ok(Some(self.check(answer)?.seq))
    }

    pub async fn last(&self, shelf: Shelf, keys: &str) -> Result<Option<Entry>> {
        self.get(shelf, json!({ "last_by_subj": shelf.subject(keys) })).await
    }

    /// The first whose sequence is `from` or more.
    pub async fn next(&self, shelf: Shelf, keys: &str, from: u64) -> Result<Option<Entry>> {
        self.get(shelf, json!({ "next_by_subj": shelf.subject(keys), "seq": from })).await
    }

    pub async fn at(&self, shelf: Shelf, key: &str, sequence: u64) -> Result<Option<Entry>> {
        Ok(self.get(shelf, json!({ "seq": sequence })).await?.filter(|entry| entry.key == key))
    }

    /// It need not be there.
    pub async fn delete(&self, shelf: Shelf, sequence: u64) -> Result<()> {
        let request = json!({ "seq": sequence, "no_erase": true });
        let answer = self.api("MSG.DELETE", shelf, request, LEAST).await?;
        // Servers say that in several ways, most of them under one code for any failure.
        let says = |words| answer.error.as_ref().is_some_and(|why| why.description.contains(words));
        if answer.is_refused(ErrorCode::SEQUENCE_NOT_FOUND)
            || says("message not found")
            || says("no message found")
        {
            return Ok(());
        }
        self.check(answer).map(drop)
    }

    /// How many messages each key has.
    pub async fn counts(&self, shelf: Shelf, keys: &str) -> Result<BTreeMap<String, u64>> {
        let request = json!({ "subjects_filter": shelf.subject(keys) });
        let subjects = self.check(self.api("INFO", shelf, request, LEAST).await?)?.state.subjects;
        Ok(subjects.iter().map(|(subject, &count)| (key(subject), count)).collect())
    }

    /// For a write that keeps losing to others.
    pub fn contended(&self) -> Problem {
        self.nats.problem("another write to the same run has not ended")
    }

    async fn get(&self, shelf: Shelf, request: Value) -> Result<Option<Entry>> {
        let size = if shelf == Shelf::Bodies { bodies::PART } else { LEAST };
        let answer = self.api("MSG.GET", shelf, request, size).await?;
        if answer.is_refused(ErrorCode::NO_MESSAGE_FOUND) {
            return Ok(None);
        }
        let entry = self.check(answer)?.message.and_then(|Message { subject, seq, time, data }| {
            let time = humantime::parse_rfc3339(&time).ok()?.duration_since(std::time::UNIX_EPOCH);
            let (time, data) = (Timestamp(0).plus(time.ok()?), BASE64_STANDARD.decode(data).ok()?);
            Some(Entry { sequence: seq, key: key(&subject), time, data: data.into() })
        });
        entry.map(Some).ok_or_else(|| self.nats.problem("it sent a message that cannot be read"))
    }

    async fn publish(
        &self,
        shelf: Shelf,
        key: &str,
        headers: HeaderMap,
        data: Bytes,
    ) -> Result<Answer> {
        let (size, request) = (data.len(), Request::new().payload(data));
        let request = if headers.is_empty() { request } else { request.headers(headers) };
        self.request(shelf, shelf.subject(key), request, size).await
    }

    async fn api(&self, verb: &str, shelf: Shelf, request: Value, size: usize) -> Result<Answer> {
        let subject = format!("$JS.API.STREAM.{verb}.{}", shelf.stream());
        self.request(shelf, subject, Request::new().payload(request.to_string().into()), size).await
    }

    async fn request(
        &self,
        shelf: Shelf,
        subject: String,
        request: Request,
        size: usize,
    ) -> Result<Answer> {
        // A lease must not run out behind a backlog.
        let size = if shelf == Shelf::Leases { 0 } else { size.clamp(LEAST, WINDOW) };
        let mut outage = self.outage.subscribe();
        let _room = tokio::select! {
            biased;
            // Or each in the line would wait out the timeouts of all before it.
            _ = outage.changed() => return Err(outage.borrow().clone()),
            room = self.window.acquire_many(size as u32) => room,
        };
        let reply = self.nats.call(async {
            let reply = self.nats.client.send_request(subject, request.timeout(None)).await;
            reply.map_err(|why| match why.kind() {
                RequestErrorKind::NoResponders => format!("`{}` has no leader", shelf.stream()),
                _ => why.to_string(),
            })
        });
        let reply = reply.await.inspect_err(|why| drop(self.outage.send_replace(why.clone())))?;
        serde_json::from_slice(&reply.payload).map_err(|why| self.nats.problem(why))
    }

    fn check(&self, answer: Answer) -> Result<Answer> {
        let Some(Refusal { err_code, description }) = &answer.error else { return Ok(answer) };
        Err(match *err_code {
            Some(
                ErrorCode::ACCOUNT_RESOURCES_EXCEEDED
                | ErrorCode::INSUFFICIENT_RESOURCES
                | ErrorCode::STORAGE_RESOURCES_EXCEEDED
                | ErrorCode::STREAM_STORE_FAILED,
            ) => {
                let detail = format!("NATS JetStream cannot store any more: {description}");
                Problem::new(StatusCode::INSUFFICIENT_STORAGE, detail)
            }
            Some(ErrorCode::STREAM_NOT_FOUND) => {
                self.state.send_if_modified(|state| state.take_if(|open| open.is_ok()).is_some());
                self.nats.problem(description)
            }
            _ => self.nats.problem(description),
        })
    }
}

fn key(subject: &str) -> String {
    subject.splitn(3, '.').nth(2).unwrap_or_default().into()
}
