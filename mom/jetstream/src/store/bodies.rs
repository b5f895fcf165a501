//! Bodies that are too large for a row, in parts.
//!
//! An upload is announced before its first part, and the announcement is withdrawn once a run refers
//! to the body. So the janitor finds whatever a writer left behind.

use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tactus_model::{Problem, Record, RunId};
use tactus_mom::backend::Stored;
use tokio::time::sleep;

use super::row::{decode, encode};
use super::{Row, Scan, Shelf, Store, pauses};
use crate::Result;

/// The largest body that stays in its row.
const SMALL: usize = 16 << 10;
/// Well under the 1 MiB that a server takes by default.
pub(super) const PART: usize = 256 << 10;
/// How many parts of one body are asked for at once.
const AT_ONCE: usize = 4;
const UPLOADS: &str = "body.upload";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Body {
    name: String,
    pub length: usize,
    /// Their sequences.
    parts: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Upload {
    name: String,
    run: RunId,
    workflow: String,
    /// That of its announcement.
    #[serde(skip)]
    pub sequence: u64,
}

/// An event as a row holds it.
pub(super) struct Packed {
    pub event: Stored,
    pub body: Option<Body>,
    /// The announcement to withdraw.
    pub upload: Option<u64>,
}

impl Store {
    pub(super) async fn pack(&self, record: &Record, event: &Stored) -> Result<Packed> {
        if event.body.len() <= SMALL {
            return Ok(Packed { event: event.clone(), body: None, upload: None });
        }
        let (run, length) = (record.run, event.body.len());
        let name = format!("{run}-{:08x}", rand::random::<u32>());
        let upload = Upload { name, run, workflow: record.workflow.clone(), sequence: 0 };
        let announcement = encode(&upload, &Stored::default());
        let sequence = self.append(Shelf::Queue, UPLOADS, None, announcement).await?;

        let part = |start: usize| event.body.slice(start..length.min(start + PART));
        let parts = stream::iter((0..length).step_by(PART))
            .map(|start| self.append(Shelf::Bodies, &upload.name, None, part(start)));
        let parts = match parts.buffered(AT_ONCE).try_collect().await {
            // The room is needed now. After any other failure NATS would not answer.
            Err(full) if full.status == StatusCode::INSUFFICIENT_STORAGE => {
                return self.clear(&upload.name).await.and(Err(full));
            }
            parts => parts?,
        };
        Ok(Packed {
            event: Stored { attributes: event.attributes.clone(), ..Stored::default() },
            body: Some(Body { name: upload.name, length, parts }),
            upload: Some(sequence),
        })
    }

    /// Once the body belongs to a run, or has been removed. If this fails the janitor does it.
    pub(super) async fn withdraw(&self, upload: Option<u64>) {
        if let Some(sequence) = upload {
            let _ = self.delete(Shelf::Queue, sequence).await;
        }
    }

    /// None if a part of it is gone.
    pub(super) async fn unpack(&self, row: &Row) -> Result<Option<Stored>> {
        let Some(Body { name, length, parts }) = &row.body else {
            return Ok(Some(row.event.clone()));
        };
        let read = |sequence| async move {
            for pause in pauses() {
                if let Some(part) = self.at(Shelf::Bodies, name, sequence).await? {
                    return Ok(Some(part.data));
                }
                sleep(pause).await;
            }
            Ok(None)
        };
        let (mut body, mut parts) =
            (Vec::new(), stream::iter(parts.clone()).map(read).buffered(AT_ONCE));
        body.try_reserve_exact(*length).map_err(|_| {
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the node has no memory for the body")
        })?;
        while let Some(Some(part)) = parts.next().await.transpose()? {
            body.extend_from_slice(&part);
        }
        Ok((body.len() == *length).then(|| Stored { body: body.into(), ..row.event.clone() }))
    }

    pub(super) async fn remove(&self, body: Option<&Body>) -> Result<()> {
        let parts = stream::iter(body.map(|body| body.parts.clone()).unwrap_or_default());
        parts.map(Ok).try_for_each_concurrent(16, |part| self.delete(Shelf::Bodies, part)).await
    }

    /// Removes a body whose parts are not known.
    async fn clear(&self, name: &str) -> Result<()> {
        let mut from = 1;
        while let Some(part) = self.next(Shelf::Bodies, name, from).await? {
            self.delete(Shelf::Bodies, part.sequence).await?;
            from = part.sequence + 1;
        }
        Ok(())
    }

    /// The oldest that are announced.
    pub async fn uploads(&self) -> Result<Vec<Upload>> {
        let entries = Scan::new(Shelf::Queue, UPLOADS, 1).take(self, 10_000, u64::MAX).await?;
        let upload = |entry: super::wire::Entry| {
            Ok(Upload { sequence: entry.sequence, ..decode(Shelf::Queue, entry.data)?.0 })
        };
        entries.into_iter().map(upload).collect()
    }

    /// How many parts it has.
    pub async fn progress(&self, upload: &Upload) -> Result<u64> {
        Ok(self.counts(Shelf::Bodies, &upload.name).await?.values().sum())
    }

    /// Ends an upload whose writer has gone. The body stays if a run refers to it.
    pub async fn settle(&self, upload: &Upload) -> Result<()> {
        let refers = |row: &Row| row.body.as_ref().is_some_and(|body| body.name == upload.name);
        let mut is_used = false;
        // The run may have been queued, and not yet have its row.
        if self.row(upload.run).await?.is_none() {
            let mut scan = Scan::new(Shelf::Queue, &upload.workflow, upload.sequence);
            let end =
                self.last(Shelf::Queue, &upload.workflow).await?.map_or(0, |last| last.sequence);
            while !is_used && scan.from <= end {
                let entries = scan.more(self).await?;
                if entries.is_empty() {
                    break;
                }
                for entry in entries {
                    is_used |= refers(&Row::queued(entry)?);
                }
            }
        }
        if !is_used && !self.row(upload.run).await?.is_some_and(|row| refers(&row)) {
            self.clear(&upload.name).await?;
        }
        self.delete(Shelf::Queue, upload.sequence).await
    }
}

/// For a run whose body cannot be put together.
pub(super) fn lost(run: RunId) -> Problem {
    let detail = format!("NATS no longer has all of the body of run {run}");
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
}

#[cfg(test)]
mod tests {
    use tactus_model::{Delivery, Terms, Timestamp};
    use tactus_mom::backend::rules;

    use super::*;

    #[tokio::test]
    async fn a_dead_writer_leaves_only_the_bodies_that_a_run_refers_to() {
        let server = tactus_testbed::Nats::start(1);
        let settings = tactus_model::Nats { urls: server.urls(), ..Default::default() };
        let store = Store::new(tactus_nats::connect(&settings, "a").await.unwrap(), "a");
        store.open().await;
        let input = Stored { body: vec![7; 3 * PART].into(), ..Stored::default() };
        let (keep_succeeded, keep_failed) = Default::default();
        let terms = Terms { delivery: Delivery::AtLeastOnce, keep_succeeded, keep_failed };

        // It dies before the run is queued, before the run has a row, or just after.
        for steps in 0..3 {
            let record = rules::queued(RunId::new(steps), "w".into(), Timestamp::now(), false);
            let Packed { event, body, .. } = store.pack(&record, &input).await.unwrap();
            let (key, position, ending, claim, revision) = Default::default();
            let row = Row { record, terms, key, position, ending, claim, body, event, revision };
            if steps > 0 {
                let position = store.append(Shelf::Queue, "w", None, row.encode()).await.unwrap();
                if steps > 1 {
                    store.save(Row { position, ..row }).await.unwrap();
                }
            }
        }
        for upload in store.uploads().await.unwrap() {
            assert_eq!(store.progress(&upload).await.unwrap(), 3);
            store.settle(&upload).await.unwrap();
        }
        assert!(store.uploads().await.unwrap().is_empty());
        assert_eq!(store.counts(Shelf::Bodies, "*").await.unwrap().len(), 2);

        let mut scan = Scan::queue("w");
        for run in [1, 2] {
            let batch = store.fetch(scan, &[]).await.unwrap();
            let [(row, event)] = &batch.runs[..] else { panic!("not one run") };
            assert!(row.record.run == RunId::new(run) && event.body == input.body);
            scan = batch.scan;
        }
    }
}
