//! How a run gets its one result, and is forgotten.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use tactus_model::{Problem, Record, RunId, Status, Timestamp};
use tactus_mom::backend::{Intake, Outcome, Stored, rules};

use super::bodies::Packed;
use super::row::{decode, encode};
use super::wire::Entry;
use super::{DUPLICATES, Row, Scan, Shelf, Store};
use crate::{Result, holder};

/// The most runs that one pile has swept before the others get their turn.
const CHORE: usize = 10_000;

/// The position of a run that was never in a queue. No queue gets this far.
const UNQUEUED: u64 = 1 << 52;

/// The keys of piles in [`Shelf::Ended`]. Without a status or a `keep`, those of any.
pub(super) fn pile(workflow: &str, status: Option<Status>, keep: Option<Duration>) -> String {
    let status =
        status.map_or("*", |status| if status == Status::Failed { "failed" } else { "succeeded" });
    let keep = keep.map_or("*".into(), |keep| keep.as_millis().to_string());
    format!("{workflow}.{status}.{keep}")
}

impl Store {
    /// Records a result, unless the run has one. False means that its row was not found, and its
    /// entry in the queue is to be looked at again.
    pub async fn finish(
        &self,
        known: &Row,
        version: Option<u64>,
        outcome: &Outcome,
    ) -> Result<bool> {
        let mut row =
            self.row(known.record.run).await?.filter(|row| row.revision >= known.revision);
        if let Some(open) = row.take_if(|row| row.is_open_at(known.position)) {
            row = self.end(open, version, outcome).await?;
        }
        let Some(row) = row else { return Ok(false) };
        self.dequeue(known, &row).await.map(|()| true)
    }

    pub async fn bury(&self, intake: Intake, why: Problem) -> Result<()> {
        let Intake { run, workflow, accepted, terms, auth, event, .. } = intake;
        let record = rules::queued(run, workflow, self.clock.shared(accepted), auth);
        let Packed { event, body, upload } = self.pack(&record, &{ event }).await?;
        let (key, ending, claim, revision) = Default::default();
        let row =
            Row { record, terms, key, position: UNQUEUED, ending, claim, body, event, revision };
        self.end(row, None, &Err(why)).await?.ok_or_else(|| self.contended())?;
        self.withdraw(upload).await;
        Ok(())
    }

    async fn end(&self, open: Row, version: Option<u64>, outcome: &Outcome) -> Result<Option<Row>> {
        let (mut ended, position) = (open.clone(), open.position);
        let Packed { event, body, upload } = match outcome {
            Ok(output) => self.pack(&open.record, &output.clone().unwrap_or_default()).await?,
            Err(_) => Packed { event: open.event.clone(), body: open.body.clone(), upload: None },
        };
        let keep = rules::end(&mut ended.record, &open.terms, version, outcome, self.clock.now());
        let Record { run, workflow, status, .. } = &ended.record;
        // With an id, so that a second attempt does not count the run twice.
        let (pile, id) =
            (pile(workflow, Some(*status), Some(keep)), format!("{run}.{position}.{status:?}"));
        let note = encode(&(run, position), &Stored::default());
        let ending = self.append(Shelf::Ended, &pile, Some(&id), note).await?;
        let ended = Row { event, body, ending: Some(ending), ..ended };

        let row = self.update(open, |row| row.is_open_at(position).then(|| ended.clone())).await?;
        if let Some(row) = &row {
            if row.ending != ended.ending {
                self.delete(Shelf::Ended, ending).await?;
            }
            if upload.is_some() && row.body != ended.body {
                self.remove(ended.body.as_ref()).await?;
            }
            self.withdraw(upload).await;
        }
        Ok(row)
    }

    /// Takes an entry out of its queue, as `row` has the result.
    pub(super) async fn dequeue(&self, entry: &Row, row: &Row) -> Result<()> {
        if row.record.status == Status::Succeeded {
            self.remove(entry.body.as_ref()).await?;
        }
        self.delete(Shelf::Queue, entry.position).await
    }

    pub async fn discard(&self, run: RunId) -> Result<()> {
        let row = self.find(run).await?;
        rules::may_discard(&row.record)?;
        match self.forget(row).await? {
            Some(replayed) => rules::may_discard(&replayed.record).and(Err(self.contended())),
            None => Ok(()),
        }
    }

    /// Removes all of a run that has ended. If a replay came first, it returns the row of that.
    async fn forget(&self, mut row: Row) -> Result<Option<Row>> {
        let (run, ending) = (row.record.run, row.ending);
        // From this write on, nobody finds it or replays it.
        if self.is_kept(&row) || row.record.status == Status::Failed {
            let expire = |row: &Row| {
                let record = Record { expires_us: Some(Timestamp(0)), ..row.record.clone() };
                (row.ending == ending).then(|| Row { record, ..row.clone() })
            };
            match self.update(row, expire).await? {
                Some(expired) if expired.ending == ending => row = expired,
                other => return Ok(other),
            }
        }
        if let Some(entry) = self.at(Shelf::Queue, &row.record.workflow, row.position).await? {
            self.dequeue(&Row::queued(entry)?, &row).await?;
        }
        if let Some(key) = &row.key
            && let Some((revision, (owner, ..))) = self.key(key).await?
            && owner == run
        {
            self.delete(Shelf::Rows, revision).await?;
        }
        self.remove(row.body.as_ref()).await?;
        self.delete(Shelf::Rows, row.revision).await?;
        if let Some(ending) = ending {
            self.delete(Shelf::Ended, ending).await?;
        }
        Ok(None)
    }

    /// The run that an entry in a pile names, and the position at which it ended.
    pub(super) fn named(entry: Entry) -> Result<(RunId, u64)> {
        Ok(decode(Shelf::Ended, entry.data)?.0)
    }

    /// Forgets runs of one pile that have expired. If no other has, it says when the next will.
    pub async fn sweep(&self, pile: &str) -> Result<Option<Timestamp>> {
        let keep = pile.rsplit('.').next().and_then(|keep| keep.parse().ok());
        let keep = Duration::from_millis(keep.ok_or_else(|| super::foreign(Shelf::Ended))?);
        let (mut scan, mut swept, mut is_clean) = (Scan::new(Shelf::Ended, pile, 1), 0, true);
        while swept < CHORE {
            let (mut entries, now) = (scan.more(self).await?, self.clock.now());
            let later = entries.iter().position(|entry| entry.time.plus(keep) > now);
            let next = later.map(|index| entries.split_off(index)[0].time.plus(keep));
            let is_last = next.is_some() || entries.is_empty();
            swept += entries.len();
            let gone = try_join_all(entries.into_iter().map(|entry| self.sweep_one(entry))).await?;
            is_clean &= !gone.contains(&false);
            if is_last {
                return Ok(next.filter(|_| is_clean));
            }
        }
        Ok(None)
    }

    /// Whether the entry is gone.
    async fn sweep_one(&self, entry: Entry) -> Result<bool> {
        let (sequence, age) = (entry.sequence, self.clock.now().since(entry.time));
        let (run, position) = Self::named(entry)?;
        match self.row(run).await? {
            Some(row) if row.ending == Some(sequence) => {
                Ok(!self.is_kept(&row) && self.forget(row).await?.is_none())
            }
            // Its result may be about to be written.
            Some(row) if row.is_open_at(position) && age < 2 * DUPLICATES => Ok(false),
            _ => self.delete(Shelf::Ended, sequence).await.map(|()| true),
        }
    }

    pub async fn abandon(&self, workflow: &str) -> Result<()> {
        self.append(Shelf::Leases, &gone(workflow), None, Bytes::new()).await?;
        match self.last(Shelf::Queue, workflow).await? {
            Some(last) => self.fail_waiting(workflow, last.sequence).await,
            None => Ok(()),
        }
    }

    pub async fn is_gone(&self, workflow: &str) -> Result<bool> {
        Ok(self.last(Shelf::Leases, &gone(workflow)).await?.is_some())
    }

    /// Notes that a workflow has a subscriber again.
    pub async fn revive(&self, workflow: &str) -> Result<()> {
        match self.last(Shelf::Leases, &gone(workflow)).await? {
            Some(mark) => self.delete(Shelf::Leases, mark.sequence).await,
            None => Ok(()),
        }
    }

    /// Fails the runs up to a position that are not out.
    pub async fn fail_waiting(&self, workflow: &str, last: u64) -> Result<()> {
        let (mut scan, removed) = (Scan::queue(workflow), Err(rules::removed()));
        let interrupted = Err(rules::interrupted());
        loop {
            let mut entries = scan.more(self).await?;
            entries.retain(|entry| entry.sequence <= last);
            if entries.is_empty() {
                return Ok(());
            }
            let rows = try_join_all(entries.into_iter().map(|entry| self.waiting(entry))).await?;
            let out = holder::ask(self, workflow, None).await?.out;
            let waiting =
                rows.iter().flatten().filter(|row| out.iter().all(|out| out.0 != row.record.run));
            let why = |row: &Row| if row.claim.is_some() { &interrupted } else { &removed };
            let failing: Vec<_> = waiting.map(|row| self.finish(row, None, why(row))).collect();
            try_join_all(failing).await?;
        }
    }
}

fn gone(workflow: &str) -> String {
    format!("gone.{workflow}")
}
