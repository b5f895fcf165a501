//! Looking at the runs as the last commit left them.

use anyhow::{Context, Result};
use bytes::Bytes;
use redb::{ReadOnlyTable, ReadTransaction, ReadableTable};
use tactus_model::{Listing, Record, RunId, Selection};
use tactus_mom::backend::{Stored, rules};

use super::{EVENTS, Event, PILES, Pile, Place, RUNS, Row, SIZES};
use crate::feeds::Leases;

pub(crate) struct Reader<'a> {
    runs: ReadOnlyTable<u128, &'static [u8]>,
    events: ReadOnlyTable<u128, Event>,
    piles: ReadOnlyTable<Place<'static>, ()>,
    sizes: ReadOnlyTable<(&'static str, u8), u64>,
    leases: &'a Leases,
}

impl<'a> Reader<'a> {
    pub fn new(transaction: &ReadTransaction, leases: &'a Leases) -> Result<Self> {
        Ok(Self {
            runs: transaction.open_table(RUNS)?,
            events: transaction.open_table(EVENTS)?,
            piles: transaction.open_table(PILES)?,
            sizes: transaction.open_table(SIZES)?,
            leases,
        })
    }

    pub fn record(&self, run: RunId) -> Result<Record> {
        Ok(self.leases.show(Row::find(&self.runs, run)?.record))
    }

    pub fn event(&self, run: RunId) -> Result<Stored> {
        let event = self.events.get(run.bits())?.context("a run has no event")?;
        let (attributes, body) = event.value();
        Ok(Stored {
            attributes: Bytes::copy_from_slice(attributes),
            body: Bytes::copy_from_slice(body),
        })
    }

    /// A workflow's unfinished runs that are not out, from a position on.
    pub fn waiting(
        &self,
        workflow: &str,
        position: u64,
    ) -> Result<impl Iterator<Item = Result<Row>>> {
        let ids = self.ids(workflow, Pile::Unfinished, position)?;
        let is_out = |id: &u128| self.leases.has_begun(RunId::new(*id)).is_some();
        Ok(ids.filter(move |id| !id.as_ref().is_ok_and(is_out)).map(|id| self.row(id?)))
    }

    pub fn list(&self, selection: &Selection) -> Result<Listing> {
        let limit = rules::limit(selection);
        let (mut listing, mut rows) = (Listing::default(), Vec::new());
        for entry in self.sizes.iter()? {
            let (key, size) = entry?;
            let (workflow, pile) = (key.value().0, Pile::ALL[usize::from(key.value().1)]);
            if selection.workflow.as_ref().is_some_and(|wanted| wanted != workflow) {
                continue;
            }
            *[&mut listing.unfinished, &mut listing.succeeded, &mut listing.failed]
                [pile as usize] += size.value();
            if selection.status.is_some_and(|status| Pile::of(status) != pile) {
                continue;
            }
            let ids = self.ids(workflow, pile, 0)?;
            // Those that run are among the first that were handed out.
            let ids: Vec<_> = match pile {
                Pile::Unfinished => ids.take(limit + self.leases.len()).collect(),
                _ => ids.rev().take(limit).collect(),
            };
            for id in ids {
                let row = self.row(id?)?;
                rows.extend(row.is_kept().then(|| (row.position, self.leases.show(row.record))));
            }
            rows.retain(|(_, record)| {
                selection.status.is_none_or(|status| status == record.status)
            });
            rows.sort_by_key(|(position, record)| (rules::rank(record), *position));
            rows.truncate(limit);
        }
        Ok(Listing { runs: rows.into_iter().map(|(_, record)| record).collect(), ..listing })
    }

    fn ids(
        &self,
        workflow: &str,
        pile: Pile,
        position: u64,
    ) -> Result<impl DoubleEndedIterator<Item = Result<u128>>> {
        Ok(self.piles.range(pile.from(workflow, position))?.map(|entry| Ok(entry?.0.value().3)))
    }

    fn row(&self, id: u128) -> Result<Row> {
        Row::get(&self.runs, id)?.context("a pile names a run that there is not")
    }
}
