//! The changes to runs that one commit makes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use redb::{ReadableTable, Table, WriteTransaction};
use tactus_model::{Problem, Record, RunId, Status, Timestamp};
use tactus_mom::backend::{Intake, Outcome, Stored, rules};

use super::{EVENTS, Event, KEYS, META, PILES, Pile, Place, RUNS, Row, SIZES};
use crate::feeds::Leases;

/// The most runs that a chore changes in one commit, so that new runs do not wait long for it.
const CHORE: usize = 2000;

pub(crate) struct Writer<'a> {
    meta: Table<'a, &'static str, u64>,
    runs: Table<'a, u128, &'static [u8]>,
    events: Table<'a, u128, Event>,
    piles: Table<'a, Place<'static>, ()>,
    sizes: Table<'a, (&'static str, u8), u64>,
    keys: Table<'a, (&'static str, &'static str), u128>,
    leases: &'a Leases,
    /// How many runs were ever queued.
    queued: u64,
    /// By workflow and pile.
    growth: BTreeMap<String, [i64; 3]>,
    aftermath: Aftermath,
}

/// What a commit means for the keeper.
#[derive(Default)]
pub(crate) struct Aftermath {
    pub changed: bool,
    /// Whether it left gaps in the file.
    pub freed: bool,
    /// The workflows that have new runs.
    pub queued: BTreeSet<String>,
    /// Of the runs that it finished.
    pub first_expiry: Option<Timestamp>,
}

impl<'a> Writer<'a> {
    pub fn new(transaction: &'a WriteTransaction, leases: &'a Leases) -> Result<Self> {
        let meta = transaction.open_table(META)?;
        let queued = meta.get("queued")?.map_or(0, |count| count.value());
        Ok(Self {
            meta,
            runs: transaction.open_table(RUNS)?,
            events: transaction.open_table(EVENTS)?,
            piles: transaction.open_table(PILES)?,
            sizes: transaction.open_table(SIZES)?,
            keys: transaction.open_table(KEYS)?,
            leases,
            queued,
            growth: BTreeMap::new(),
            aftermath: Aftermath::default(),
        })
    }

    /// Writes the counts, which so cost each commit once and not each run.
    pub fn close(mut self) -> Result<Aftermath> {
        if !self.aftermath.queued.is_empty() {
            self.meta.insert("queued", self.queued)?;
        }
        for (workflow, piles) in &self.growth {
            for (pile, &growth) in (0..).zip(piles).filter(|&(_, &growth)| growth != 0) {
                let size = self.sizes.get((&**workflow, pile))?.map_or(0, |size| size.value());
                match size.saturating_add_signed(growth) {
                    0 => self.sizes.remove((&**workflow, pile))?,
                    size => self.sizes.insert((&**workflow, pile), size)?,
                };
            }
        }
        Ok(self.aftermath)
    }

    /// A repeat needs no room, so a full disk does not hide that the first was accepted.
    pub fn accept(&mut self, intake: &Intake, has_room: Result<(), Problem>) -> Result<Record> {
        let Intake { run, workflow, accepted, idempotency_key, terms, auth, event } = intake;
        let key = idempotency_key.as_deref().map(|key| (&**workflow, key));
        let first = key.map(|key| self.keys.get(key)).transpose()?.flatten().map(|id| id.value());
        match first.map(|id| Row::get(&self.runs, id)).transpose()?.flatten() {
            Some(first) if first.is_kept() => return Ok(self.leases.show(first.record)),
            expired => {
                has_room?;
                expired.map_or(Ok(()), |row| self.forget(&row))?;
            }
        }
        if let Some(key) = key {
            self.keys.insert(key, run.bits())?;
        }
        self.store(*run, event)?;
        let record = rules::queued(*run, workflow.clone(), *accepted, *auth);
        self.enqueue(Row {
            record,
            terms: *terms,
            position: 0,
            idempotency_key: idempotency_key.clone(),
        })
    }

    /// Notes that an unfinished run may have begun, or that it has not after all.
    pub fn mark(&mut self, run: RunId, claimed: bool) -> Result<()> {
        let (from, to) = if claimed {
            (Status::Queued, Status::Running)
        } else {
            (Status::Running, Status::Queued)
        };
        let row = Row::get(&self.runs, run.bits())?.filter(|row| row.record.status == from);
        row.map_or(Ok(()), |row| {
            self.save(&Row { record: Record { status: to, ..row.record }, ..row })
        })
    }

    /// Only a run's first result counts.
    pub fn finish(&mut self, run: RunId, version: Option<u64>, result: &Outcome) -> Result<()> {
        let unfinished =
            Row::get(&self.runs, run.bits())?.filter(|row| row.record.finished_us.is_none());
        let Some(mut row) = unfinished else { return Ok(()) };
        self.unpile(&row)?;
        if let Ok(output) = result {
            self.store(run, output.as_ref().unwrap_or(&Stored::default()))?;
        }
        let now = Timestamp::now();
        let expires = now.plus(rules::end(&mut row.record, &row.terms, version, result, now));
        self.aftermath.first_expiry =
            self.aftermath.first_expiry.into_iter().chain([expires]).min();
        self.pile(&Row { position: expires.0, ..row })
    }

    pub fn replay(&mut self, run: RunId, max_age: Option<Duration>) -> Result<Record> {
        let row = Row::find(&self.runs, run)?;
        let record = rules::replayed(&row.record, &row.terms, max_age, Timestamp::now())?;
        self.unpile(&row)?;
        self.enqueue(Row { record, ..row })
    }

    pub fn discard(&mut self, run: RunId) -> Result<()> {
        let row = Row::find(&self.runs, run)?;
        rules::may_discard(&row.record)?;
        self.forget(&row)
    }

    /// Fails some of a removed workflow's runs that are not out, and says whether there may be more.
    pub fn fail_some(&mut self, workflow: &str) -> Result<bool> {
        let mut runs = Vec::new();
        for entry in
            self.piles.range(Pile::Unfinished.from(workflow, 0))?.take(CHORE + self.leases.len())
        {
            runs.push(RunId::new(entry?.0.value().3));
        }
        runs.retain(|&run| self.leases.has_begun(run).is_none());
        runs.iter().try_for_each(|&run| self.finish(run, None, &Err(rules::removed())))?;
        Ok(runs.len() >= CHORE)
    }

    /// Forgets some of the runs that have expired, and says when the next has or will.
    pub fn sweep(&mut self) -> Result<Option<Timestamp>> {
        let (now, mut expired, mut next) = (Timestamp::now(), Vec::new(), Vec::new());
        for entry in self.sizes.iter()? {
            let key = entry?.0;
            let (workflow, pile) = (key.value().0, Pile::ALL[usize::from(key.value().1)]);
            for entry in
                self.piles.range(pile.from(workflow, 0))?.take_while(|_| pile != Pile::Unfinished)
            {
                let (.., expires, id) = entry?.0.value();
                if Timestamp(expires) > now || expired.len() == CHORE {
                    next.push(Timestamp(expires));
                    break;
                }
                expired.push(id);
            }
        }
        for id in expired {
            self.forget(
                &Row::get(&self.runs, id)?.context("a pile names a run that there is not")?,
            )?;
        }
        Ok(next.into_iter().min())
    }

    fn enqueue(&mut self, row: Row) -> Result<Record> {
        self.queued += 1;
        let row = Row { position: self.queued, ..row };
        self.pile(&row)?;
        if !self.aftermath.queued.contains(&row.record.workflow) {
            self.aftermath.queued.insert(row.record.workflow.clone());
        }
        Ok(row.record)
    }

    fn forget(&mut self, row: &Row) -> Result<()> {
        self.unpile(row)?;
        self.runs.remove(row.record.run.bits())?;
        self.events.remove(row.record.run.bits())?;
        if let Some(key) = &row.idempotency_key {
            self.keys.remove((&*row.record.workflow, &**key))?;
        }
        Ok(())
    }

    fn store(&mut self, run: RunId, event: &Stored) -> Result<()> {
        self.events.insert(run.bits(), (&*event.attributes, &*event.body))?;
        Ok(())
    }

    fn save(&mut self, row: &Row) -> Result<()> {
        self.runs.insert(row.record.run.bits(), &*serde_json::to_vec(row)?)?;
        self.aftermath.changed = true;
        Ok(())
    }

    fn pile(&mut self, row: &Row) -> Result<()> {
        self.piles.insert(row.place(), ())?;
        self.count(row, 1);
        self.save(row)
    }

    fn unpile(&mut self, row: &Row) -> Result<()> {
        self.piles.remove(row.place())?;
        self.count(row, -1);
        (self.aftermath.changed, self.aftermath.freed) = (true, true);
        Ok(())
    }

    fn count(&mut self, row: &Row, growth: i64) {
        let Record { workflow, status, .. } = &row.record;
        self.growth.entry(workflow.clone()).or_default()[Pile::of(*status) as usize] += growth;
    }
}
