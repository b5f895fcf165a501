//! Showing runs. Only the node that holds a workflow knows which of them a worker has begun.

use std::collections::HashSet;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tactus_model::{Listing, Record, RunId, Selection, Status, is_name};
use tactus_mom::backend::{Stored, rules};

use super::bodies::lost;
use super::ending::pile;
use super::{Row, Scan, Shelf, Store};
use crate::{Result, holder};

impl Store {
    pub async fn show(&self, row: &Row) -> Record {
        let mut record = row.record.clone();
        if row.ending.is_none() {
            let holding = holder::ask(self, &record.workflow, Some(record.run)).await;
            let out = holding.unwrap_or_default().out.pop();
            if out.map_or(row.claim.is_some(), |(_, has_begun)| has_begun) {
                record.status = Status::Running;
            }
        }
        record
    }

    pub async fn read(&self, run: RunId) -> Result<(Record, Stored)> {
        // An input is removed when its run succeeds, which may be just now.
        for _ in 0..2 {
            let row = self.find(run).await?;
            if let Some(event) = self.unpack(&row).await? {
                return Ok((self.show(&row).await, event));
            }
        }
        Err(lost(run))
    }

    pub async fn list(&self, selection: &Selection) -> Result<Listing> {
        // Anything else would be read as a pattern of subjects.
        if selection.workflow.as_deref().is_some_and(|name| !is_name(name)) {
            return Ok(Listing::default());
        }
        let (workflow, limit) =
            (selection.workflow.as_deref().unwrap_or("*"), rules::limit(selection));
        let queues = self.counts(Shelf::Queue, workflow).await?;
        let mut listing = Listing { unfinished: queues.values().sum(), ..Listing::default() };
        for (pile, count) in self.counts(Shelf::Ended, &pile(workflow, None, None)).await? {
            let has_failed = pile.split('.').nth(1) == Some("failed");
            *if has_failed { &mut listing.failed } else { &mut listing.succeeded } += count;
        }

        let wants = |status| limit > 0 && selection.status.is_none_or(|wanted| wanted == status);
        let mut runs = Vec::new();
        if wants(Status::Running) || wants(Status::Queued) {
            let asking: Vec<_> = queues.keys().map(|name| holder::ask(self, name, None)).collect();
            let out = join_all(asking).await.into_iter().flatten().flat_map(|holding| holding.out);
            let begun: Vec<_> =
                out.filter_map(|(run, has_begun)| has_begun.then_some(run)).collect();
            if wants(Status::Running) {
                let records = self.records(begun.iter().copied().take(limit).collect()).await?;
                let open = records.into_iter().filter(|record| record.finished_us.is_none());
                runs.extend(open.map(|record| Record { status: Status::Running, ..record }));
            }
            if wants(Status::Queued) {
                self.add_queued(workflow, &begun.into_iter().collect(), limit, &mut runs).await?;
            }
        }
        if wants(Status::Succeeded) || wants(Status::Failed) {
            let piles = pile(workflow, selection.status, None);
            let entries = self.latest(Shelf::Ended, &piles, limit - runs.len()).await?;
            let named = entries.into_iter().map(|entry| Ok(Self::named(entry)?.0));
            let mut ended = self.records(named.collect::<Result<_>>()?).await?;
            let mut seen = HashSet::new();
            ended.retain(|run| {
                run.finished_us.is_some() && wants(run.status) && seen.insert(run.run)
            });
            runs.retain(|record| !seen.contains(&record.run));
            runs.extend(ended);
        }
        runs.sort_by_key(rules::rank);
        Ok(Listing { runs, ..listing })
    }

    async fn add_queued(
        &self,
        workflow: &str,
        begun: &HashSet<RunId>,
        limit: usize,
        runs: &mut Vec<Record>,
    ) -> Result<()> {
        let mut scan = Scan::queue(workflow);
        while runs.len() < limit {
            let entries = scan.more(self).await?;
            if entries.is_empty() {
                break;
            }
            for entry in entries {
                let record = Row::queued(entry)?.record;
                runs.extend((!begun.contains(&record.run)).then_some(record));
            }
        }
        runs.truncate(limit);
        Ok(())
    }

    /// Those that are still kept.
    async fn records(&self, runs: Vec<RunId>) -> Result<Vec<Record>> {
        let record = |run| async move {
            Ok(self.row(run).await?.filter(|row| self.is_kept(row)).map(|row| row.record))
        };
        let found: Result<Vec<_>> = stream::iter(runs).map(record).buffered(64).try_collect().await;
        Ok(found?.into_iter().flatten().collect())
    }
}
