//! The chores that one node does for the whole cluster. Each is safe if two nodes do it at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tactus_model::Timestamp;
use tokio::time::{Instant, sleep};

use crate::lease::Lease;
use crate::store::{Shelf, Store};
use crate::{Result, holder};

const ROUND: Duration = Duration::from_secs(1);
/// An upload that has not grown for this long has no writer any more.
const STALLED: Duration = Duration::from_secs(600);

pub(crate) async fn run(store: Arc<Store>) {
    let mut lease = Lease::new(store.clone(), "janitor".into());
    lease.want(true);
    while lease.tenure.wait_for(Option::is_some).await.is_ok() {
        let chores =
            async { tokio::join!(expire(&store), fail_orphans(&store), clear_uploads(&store)) };
        tokio::select! {
            _ = chores => {}
            _ = lease.tenure.changed() => {}
        }
    }
}

/// Forgets the runs that have been kept long enough.
async fn expire(store: &Store) {
    let mut due = HashMap::<String, Timestamp>::new();
    loop {
        sleep(ROUND).await;
        let Ok(piles) = store.counts(Shelf::Ended, ">").await else { continue };
        due.retain(|pile, time| piles.contains_key(pile) && *time > store.clock.now());
        for pile in piles.into_keys() {
            if !due.contains_key(&pile)
                && let Ok(Some(time)) = store.sweep(&pile).await
            {
                due.insert(pile, time);
            }
        }
    }
}

/// Fails the runs that came, or came back, after their workflow was removed.
async fn fail_orphans(store: &Store) {
    loop {
        sleep(ROUND).await;
        for workflow in store.counts(Shelf::Queue, "*").await.unwrap_or_default().keys() {
            let _ = fail_if_gone(store, workflow).await;
        }
    }
}

async fn fail_if_gone(store: &Store, workflow: &str) -> Result<()> {
    if store.is_gone(workflow).await?
        && let Some(last) = store.last(Shelf::Queue, workflow).await?
    {
        // A workflow that is back may accept a run just before its subscriber says so.
        sleep(ROUND).await;
        if store.is_gone(workflow).await?
            && !holder::ask(store, workflow, None).await?.is_subscribed
        {
            store.fail_waiting(workflow, last.sequence).await?;
        }
    }
    Ok(())
}

/// Removes the parts of bodies whose writer died or failed.
async fn clear_uploads(store: &Store) {
    let mut watched = HashMap::<u64, (u64, Instant)>::new();
    loop {
        sleep(STALLED / 10).await;
        let before = std::mem::take(&mut watched);
        for upload in store.uploads().await.unwrap_or_default() {
            let Ok(progress) = store.progress(&upload).await else { continue };
            let seen = before.get(&upload.sequence).filter(|&&(seen, _)| seen == progress);
            let since = seen.map_or_else(Instant::now, |&(_, since)| since);
            if since.elapsed() < STALLED || store.settle(&upload).await.is_err() {
                watched.insert(upload.sequence, (progress, since));
            }
        }
    }
}
