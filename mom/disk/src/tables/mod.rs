//! What the database holds. A change to any of it needs a new [`FORMAT`] and a migration.

mod reader;
mod writer;

use anyhow::{Result, ensure};
use redb::{Database, ReadableTable, TableDefinition};
use serde::{Deserialize, Serialize};
use tactus_model::{Record, RunId, Status, Terms, Timestamp};

pub(crate) use self::reader::Reader;
pub(crate) use self::writer::{Aftermath, Writer};

const FORMAT: u64 = 1;

/// `format`, and `queued`: how many runs ever were.
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// A run's id, to its [`Row`] as JSON.
const RUNS: TableDefinition<u128, &[u8]> = TableDefinition::new("runs");
/// A run's id, to the attributes and body of its output once it has succeeded, and else of its input.
const EVENTS: TableDefinition<u128, Event> = TableDefinition::new("events");
/// A workflow, a [`Pile`], a position in it, and the id of the run there.
const PILES: TableDefinition<Place, ()> = TableDefinition::new("piles");
/// A workflow and a [`Pile`], to the number of runs in it.
const SIZES: TableDefinition<(&str, u8), u64> = TableDefinition::new("sizes");
/// A workflow and an idempotency key, to the id of the run that has it.
const KEYS: TableDefinition<(&str, &str), u128> = TableDefinition::new("idempotency");

type Event = (&'static [u8], &'static [u8]);
type Place<'a> = (&'a str, u8, u64, u128);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Pile {
    /// In the order in which they were queued.
    Unfinished = 0,
    /// In the order in which they expire, as is the next.
    Succeeded = 1,
    Failed = 2,
}

impl Pile {
    const ALL: [Self; 3] = [Self::Unfinished, Self::Succeeded, Self::Failed];

    fn of(status: Status) -> Self {
        match status {
            Status::Queued | Status::Running => Self::Unfinished,
            Status::Succeeded => Self::Succeeded,
            Status::Failed => Self::Failed,
        }
    }

    /// The places in a workflow's pile, from a position on.
    fn from(self, workflow: &str, position: u64) -> std::ops::RangeInclusive<Place<'_>> {
        (workflow, self as u8, position, 0)..=(workflow, self as u8, u64::MAX, u128::MAX)
    }
}

/// One run. Its status is `Running` only if it was claimed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Row {
    pub record: Record,
    pub terms: Terms,
    /// In its pile.
    pub position: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<String>,
}

impl Row {
    fn get(runs: &impl ReadableTable<u128, &'static [u8]>, id: u128) -> Result<Option<Self>> {
        Ok(runs.get(id)?.map(|json| serde_json::from_slice(json.value())).transpose()?)
    }

    /// Or else a refusal. A row that has expired is as good as swept.
    fn find(runs: &impl ReadableTable<u128, &'static [u8]>, run: RunId) -> Result<Self> {
        let row = Self::get(runs, run.bits())?.filter(Self::is_kept);
        Ok(row.ok_or_else(|| RunId::unknown(run))?)
    }

    fn is_kept(&self) -> bool {
        self.record.expires_us.is_none_or(|time| Timestamp::now() < time)
    }

    fn place(&self) -> Place<'_> {
        let Record { workflow, status, run, .. } = &self.record;
        (workflow, Pile::of(*status) as u8, self.position, run.bits())
    }
}

/// Checks the format of a database, and makes the tables of a new one.
pub(crate) fn prepare(database: &Database) -> Result<()> {
    let transaction = database.begin_write()?;
    let stored =
        transaction.open_table(META)?.insert("format", FORMAT)?.map(|format| format.value());
    if let Some(format) = stored {
        ensure!(format == FORMAT, "it has format {format}, from a newer Tactus; upgrade");
        return Ok(transaction.abort()?);
    }
    drop(Writer::new(&transaction, &Default::default())?);
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_from_a_newer_version_is_refused_and_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::create(folder.path().join("runs")).unwrap();
        let transaction = database.begin_write().unwrap();
        transaction.open_table(META).unwrap().insert("format", FORMAT + 1).unwrap();
        transaction.commit().unwrap();
        for _ in 0..2 {
            assert!(prepare(&database).unwrap_err().to_string().contains("newer Tactus"));
        }
    }
}
