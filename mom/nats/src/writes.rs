//! Two writes whose usual form is not safe on a cluster of NATS 2.9.

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::response::Response;
use async_nats::{HeaderMap, header};
use serde_json::{Value, json};
use tactus_model::Problem;

use crate::Nats;

/// The last is what a server says of a message that was deleted before.
const MISSING: [ErrorCode; 4] = [
    ErrorCode::STREAM_NOT_FOUND,
    ErrorCode::NO_MESSAGE_FOUND,
    ErrorCode::SEQUENCE_NOT_FOUND,
    ErrorCode::STREAM_MESSAGE_DELETE_FAILED,
];

impl Nats {
    /// The headers of a write that is to replace the message with the sequence `revision`, which is
    /// 0 for none. A write that is answered as a duplicate has lost too.
    pub fn expecting(&self, revision: u64) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, revision.to_string());
        // NATS 2.9 checks a revision other than 0 before it orders the writes, so two may pass. It
        // checks ids afterwards, and of two with the same id stores one.
        let server = self.client.try_server_info();
        if revision > 0 && server.is_none_or(|server| server.version.starts_with("2.9.")) {
            headers.insert(header::NATS_MESSAGE_ID, revision.to_string());
        }
        headers
    }

    /// Deletes a subject's messages one by one. A replica that restarts would repeat a purge of
    /// them on the whole stream.
    pub async fn delete_subject(&self, stream: &str, subject: &str) -> Result<(), Problem> {
        let mut from = 1;
        while let Some(found) = self
            .ask("STREAM.MSG.GET", stream, json!({ "next_by_subj": subject, "seq": from }))
            .await?
            && let Some(sequence) = found["message"]["seq"].as_u64()
        {
            self.delete(stream, sequence).await?;
            from = sequence + 1;
        }
        Ok(())
    }

    /// Says whether there was such a message.
    pub async fn delete(&self, stream: &str, sequence: u64) -> Result<bool, Problem> {
        let request = json!({ "seq": sequence, "no_erase": true });
        Ok(self.ask("STREAM.MSG.DELETE", stream, request).await?.is_some())
    }

    /// A request of JetStream's API. Its answer is nothing if there is no such stream or message.
    pub async fn ask(
        &self,
        api: &str,
        stream: &str,
        request: Value,
    ) -> Result<Option<Value>, Problem> {
        match self.call(self.jetstream.request(format!("{api}.{stream}"), &request)).await? {
            Response::Ok(answer) => Ok(Some(answer)),
            Response::Err { error } if MISSING.contains(&error.kind()) => Ok(None),
            Response::Err { error } => Err(self.problem(error)),
        }
    }
}
