//! How a run gets into its queue, and out to a subscriber.

use std::time::Duration;

use futures_util::future::try_join_all;
use sha2::{Digest, Sha256};
use tactus_model::{Record, RunId};
use tactus_mom::backend::{Intake, Stored, rules};
use tokio::time::sleep;

use super::bodies::{Packed, lost};
use super::row::{decode, encode};
use super::wire::Entry;
use super::{Row, Scan, Shelf, Store, pauses};
use crate::Result;

/// The bytes after which a batch takes no more runs.
const BYTES: usize = 2 << 20;

/// Runs with their inputs, and where to go on.
pub(crate) struct Batch {
    pub runs: Vec<(Row, Stored)>,
    pub scan: Scan,
}

/// What an entry in a queue turned out to be.
enum Admission {
    /// The run's latest, with this row.
    Own(Row),
    /// A repeat of this run, which has its idempotency key. The entry has been removed.
    Repeat(Row),
    /// A replay that something else came before. The entry has been removed.
    Overtaken,
}

/// Who has an idempotency key.
enum Owner {
    Nobody,
    Run(Box<Row>),
    /// A run that is in the queue, and has no row yet.
    Queued(Box<Row>),
}

impl Store {
    pub async fn accept(&self, intake: Intake) -> Result<Record> {
        let Intake { run, workflow, accepted, idempotency_key, terms, auth, event } = intake;
        let key = idempotency_key
            .map(|key| format!("key.{workflow}.{}", hex::encode(Sha256::digest(key))));
        if let Some(key) = &key
            && let Owner::Run(first) = self.owner(key).await?
        {
            return Ok(self.show(&first).await);
        }
        let record = rules::queued(run, workflow, self.clock.shared(accepted), auth);
        let Packed { event, body, upload } = self.pack(&record, &{ event }).await?;
        let (position, ending, claim, revision) = Default::default();
        let row = Row { record, terms, key, position, ending, claim, body, event, revision };
        let admission = self.enqueue(row).await?;
        self.withdraw(upload).await;
        match admission {
            Admission::Own(row) => Ok(row.record),
            Admission::Repeat(first) => Ok(self.show(&first).await),
            Admission::Overtaken => Err(self.contended()),
        }
    }

    pub async fn replay(&self, run: RunId, max_age: Option<Duration>) -> Result<Record> {
        for pause in pauses() {
            let row = self.find(run).await?;
            let record = rules::replayed(&row.record, &row.terms, max_age, self.clock.now())?;
            let again = Row { record: record.clone(), ending: None, claim: None, ..row };
            if let Admission::Own(_) = self.enqueue(again).await? {
                return Ok(record);
            }
            sleep(pause).await;
        }
        Err(self.contended())
    }

    async fn enqueue(&self, row: Row) -> Result<Admission> {
        let position = self.append(Shelf::Queue, &row.record.workflow, None, row.encode()).await?;
        let row = Row { position, ..row };
        let found = if row.revision == 0 { None } else { self.row(row.record.run).await? };
        self.admit(&row, found).await
    }

    /// Gives an entry its key and its row, if it is to have them. Any node may, any number of times.
    async fn admit(&self, entry: &Row, mut found: Option<Row>) -> Result<Admission> {
        for pause in pauses() {
            let is_due = match &found {
                Some(row) if row.position == entry.position => {
                    return Ok(Admission::Own(row.clone()));
                }
                Some(row) if row.revision == entry.revision => {
                    if let Some(ending) = row.ending {
                        self.delete(Shelf::Ended, ending).await?;
                    }
                    true
                }
                // The read was behind.
                Some(row) if row.revision < entry.revision => false,
                None if entry.revision == 0 => {
                    if let Some(first) = self.take_key(entry).await? {
                        self.remove(entry.body.as_ref()).await?;
                        self.delete(Shelf::Queue, entry.position).await?;
                        return Ok(Admission::Repeat(first));
                    }
                    true
                }
                _ => {
                    self.delete(Shelf::Queue, entry.position).await?;
                    return Ok(Admission::Overtaken);
                }
            };
            if is_due && let Some(row) = self.save(entry.clone()).await? {
                return Ok(Admission::Own(row));
            }
            sleep(pause).await;
            found = self.row(entry.record.run).await?;
        }
        Err(self.contended())
    }

    /// Takes the entry's idempotency key, or returns the other run that has it.
    async fn take_key(&self, entry: &Row) -> Result<Option<Row>> {
        let Some(key) = &entry.key else { return Ok(None) };
        let (run, mut pauses) = (entry.record.run, pauses());
        loop {
            match self.owner(key).await? {
                Owner::Run(row) | Owner::Queued(row) if row.record.run == run => return Ok(None),
                Owner::Run(first) => return Ok(Some(*first)),
                // Its node may have died. A 202 for it needs its row.
                Owner::Queued(first) => drop(self.save(*first).await?),
                Owner::Nobody => {
                    let owner =
                        encode(&(run, &entry.record.workflow, entry.position), &Stored::default());
                    if self.swap(Shelf::Rows, key, 0, owner).await?.is_some() {
                        return Ok(None);
                    }
                }
            }
            sleep(pauses.next().ok_or_else(|| self.contended())?).await;
        }
    }

    async fn owner(&self, key: &str) -> Result<Owner> {
        let Some((revision, (run, workflow, position))) = self.key(key).await? else {
            return Ok(Owner::Nobody);
        };
        // In this order, as a run leaves its queue only after it has a row.
        let queued = self.at(Shelf::Queue, &workflow, position).await?;
        match (self.row(run).await?, queued) {
            (Some(row), _) if self.is_kept(&row) => return Ok(Owner::Run(row.into())),
            (None, Some(entry)) => return Ok(Owner::Queued(Row::queued(entry)?.into())),
            _ => self.delete(Shelf::Rows, revision).await?,
        }
        Ok(Owner::Nobody)
    }

    /// The revision of an idempotency key, and its run's id, workflow and first position.
    pub(super) async fn key(&self, key: &str) -> Result<Option<(u64, (RunId, String, u64))>> {
        let Some(entry) = self.last(Shelf::Rows, key).await? else { return Ok(None) };
        Ok(Some((entry.sequence, decode(Shelf::Rows, entry.data)?.0)))
    }

    /// The row of an entry whose run has no result. It completes what other nodes left undone.
    pub(super) async fn waiting(&self, entry: Entry) -> Result<Option<Row>> {
        let entry = Row::queued(entry)?;
        let mut found = self.row(entry.record.run).await?;
        // The node that queued it is most likely about to write its row.
        for pause in pauses() {
            if found.as_ref().is_some_and(|row| row.revision > entry.revision) {
                break;
            }
            sleep(pause).await;
            found = self.row(entry.record.run).await?;
        }
        let queue = &entry.record.workflow;
        if found.is_none() && self.at(Shelf::Queue, queue, entry.position).await?.is_none() {
            return Ok(None);
        }
        match self.admit(&entry, found).await? {
            Admission::Own(row) if row.ending.is_none() => Ok(Some(row)),
            Admission::Own(row) => self.dequeue(&entry, &row).await.map(|()| None),
            _ => Ok(None),
        }
    }

    /// The next runs of a queue, but for those at the sorted positions in `out`.
    pub async fn fetch(&self, mut scan: Scan, out: &[u64]) -> Result<Batch> {
        let mut entries = scan.more(self).await?;
        entries.retain(|entry| out.binary_search(&entry.sequence).is_err());
        let rows = try_join_all(entries.into_iter().map(|entry| self.waiting(entry))).await?;
        let (mut bytes, mut inputs) = (0, Vec::new());
        for row in rows.into_iter().flatten() {
            if bytes >= BYTES {
                scan.from = row.position;
                break;
            }
            bytes += row.body.as_ref().map_or(row.event.body.len(), |body| body.length);
            inputs.push(self.input(row));
        }
        Ok(Batch { runs: try_join_all(inputs).await?.into_iter().flatten().collect(), scan })
    }

    /// Fails a run that cannot be handed out.
    async fn input(&self, row: Row) -> Result<Option<(Row, Stored)>> {
        let why = match row.claim {
            Some(_) => rules::interrupted(),
            None => match self.unpack(&row).await? {
                Some(input) => return Ok(Some((row, input))),
                None => lost(row.record.run),
            },
        };
        let is_recorded = self.finish(&row, None, &Err(why)).await?;
        is_recorded.then_some(None).ok_or_else(|| self.contended())
    }
}
