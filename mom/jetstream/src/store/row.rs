//! All that is stored of one run, and how it is changed.

use bytes::{Buf, BufMut, Bytes};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tactus_model::{Record, RunId, Terms};
use tactus_mom::backend::Stored;
use tokio::time::sleep;

use super::bodies::Body;
use super::wire::Entry;
use super::{FORMAT, Shelf, Store, foreign, pauses};
use crate::Result;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Row {
    /// Its status is never `Running`.
    pub record: Record,
    pub terms: Terms,
    /// Where its idempotency key is filed.
    pub key: Option<String>,
    /// Its sequence in the queue. A replay gives it a new one.
    pub position: u64,
    /// Its sequence in the pile of those that have ended.
    pub ending: Option<u64>,
    /// Set once it may have begun, to a number that tells whose claim this is.
    pub claim: Option<u64>,
    /// The body of its event, if that is too large to be here.
    pub body: Option<Body>,
    /// Its output once it has succeeded, and else its input.
    #[serde(skip)]
    pub event: Stored,
    /// That of its row. In a queue, that of the row which it is to replace.
    pub revision: u64,
}

impl Row {
    pub(super) fn encode(&self) -> Bytes {
        encode(self, &self.event)
    }

    pub(super) fn queued(entry: Entry) -> Result<Self> {
        let (row, event) = decode(Shelf::Queue, entry.data)?;
        Ok(Self { event, position: entry.sequence, ..row })
    }

    /// Whether the run still waits for a result at this place in the queue.
    pub(super) fn is_open_at(&self, position: u64) -> bool {
        self.position == position && self.ending.is_none()
    }
}

/// The format, some JSON and attributes, each of those two after its length, and then a body.
pub(super) fn encode(head: &impl Serialize, event: &Stored) -> Bytes {
    let json = serde_json::to_vec(head).expect("it has no map, so it can be JSON");
    let mut message = vec![FORMAT];
    for part in [&json[..], &event.attributes] {
        message.put_u32(part.len() as u32);
        message.put_slice(part);
    }
    message.put_slice(&event.body);
    message.into()
}

pub(super) fn decode<T: DeserializeOwned>(shelf: Shelf, mut data: Bytes) -> Result<(T, Stored)> {
    let format = data.try_get_u8().ok();
    let mut part = || {
        let length = data.try_get_u32().ok()? as usize;
        (length <= data.len()).then(|| data.split_to(length))
    };
    let (Some(FORMAT), Some(json), Some(attributes)) = (format, part(), part()) else {
        return Err(foreign(shelf));
    };
    let head = serde_json::from_slice(&json).map_err(|_| foreign(shelf))?;
    Ok((head, Stored { attributes, body: data }))
}

impl Store {
    pub(super) async fn row(&self, run: RunId) -> Result<Option<Row>> {
        let Some(entry) = self.last(Shelf::Rows, &format!("run.{run}")).await? else {
            return Ok(None);
        };
        let (row, event) = decode(Shelf::Rows, entry.data)?;
        Ok(Some(Row { event, revision: entry.sequence, ..row }))
    }

    /// Or else a refusal. A row that has expired is as good as swept.
    pub async fn find(&self, run: RunId) -> Result<Row> {
        self.row(run).await?.filter(|row| self.is_kept(row)).ok_or_else(|| RunId::unknown(run))
    }

    pub(super) fn is_kept(&self, row: &Row) -> bool {
        row.record.expires_us.is_none_or(|time| self.clock.now() < time)
    }

    /// Writes it in place of its revision, unless another write came first.
    pub(super) async fn save(&self, row: Row) -> Result<Option<Row>> {
        let key = format!("run.{}", row.record.run);
        let saved = self.swap(Shelf::Rows, &key, row.revision, row.encode()).await?;
        Ok(saved.map(|revision| Row { revision, ..row }))
    }

    /// Makes a change for as long as it applies to the latest row, and returns the row that results.
    /// That is none if the run has been forgotten.
    pub(super) async fn update(
        &self,
        mut row: Row,
        change: impl Fn(&Row) -> Option<Row>,
    ) -> Result<Option<Row>> {
        for pause in pauses() {
            let Some(changed) = change(&row) else { return Ok(Some(row)) };
            if let Some(saved) = self.save(Row { revision: row.revision, ..changed }).await? {
                return Ok(Some(saved));
            }
            sleep(pause).await;
            match self.row(row.record.run).await? {
                Some(latest) if latest.revision > row.revision => row = latest,
                Some(_) => {}
                None => return Ok(None),
            }
        }
        Err(self.contended())
    }

    /// Whether the run is now claimed with this mark.
    pub async fn claim(&self, known: &Row, mark: u64) -> Result<bool> {
        let has = |row: &Row, claim| row.is_open_at(known.position) && row.claim == claim;
        let claimed = |row: &Row| has(row, None).then(|| Row { claim: Some(mark), ..row.clone() });
        Ok(self.update(known.clone(), claimed).await?.is_some_and(|row| has(&row, Some(mark))))
    }

    pub async fn unclaim(&self, known: &Row, mark: u64) -> Result<()> {
        let Some(row) = self.row(known.record.run).await? else { return Ok(()) };
        let is_ours = |row: &Row| row.is_open_at(known.position) && row.claim == Some(mark);
        self.update(row, |row| is_ours(row).then(|| Row { claim: None, ..row.clone() })).await?;
        Ok(())
    }
}
