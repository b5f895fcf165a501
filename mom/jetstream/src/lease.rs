//! A right that one node of the cluster has at a time.
//!
//! Its holder rewrites a message every second. Another node takes it once it has watched that
//! message stay the same for a whole term, so each counts time only on its own clock.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

use crate::Result;
use crate::store::{RETRY, Shelf, Store};

const BEAT: Duration = Duration::from_secs(1);
const TERM: Duration = Duration::from_secs(3);

/// Dropping it gives the right up.
pub(crate) struct Lease {
    wanted: watch::Sender<bool>,
    /// While it is held, since when without a break.
    pub tenure: watch::Receiver<Option<Instant>>,
    task: JoinHandle<()>,
}

impl Lease {
    /// It costs nothing until it is wanted.
    pub fn new(store: Arc<Store>, key: String) -> Self {
        let ((wanted, wishes), (held, tenure)) = (watch::channel(false), watch::channel(None));
        let name = format!("{} {:016x}", store.node, rand::random::<u64>()).into();
        let contender = Contender { store, key, name, seen: None, has_written: false };
        Self { wanted, tenure, task: tokio::spawn(contender.run(wishes, held)) }
    }

    pub fn want(&self, wanted: bool) {
        self.wanted.send_if_modified(|old| std::mem::replace(old, wanted) != wanted);
    }

    /// If it is wanted, looks at once whether it is free.
    pub fn nudge(&self) {
        self.wanted.send_modify(|_| ());
    }

    pub fn is_held(&self) -> bool {
        self.tenure.borrow().is_some()
    }

    /// Returns once it is given up, or that has failed.
    pub async fn end(self) {
        drop(self.wanted);
        let _ = self.task.await;
    }
}

struct Contender {
    store: Arc<Store>,
    key: String,
    name: Bytes,
    /// Another's revision, and when it was first seen.
    seen: Option<(u64, Instant)>,
    has_written: bool,
}

impl Contender {
    async fn run(
        mut self,
        mut wanted: watch::Receiver<bool>,
        held: watch::Sender<Option<Instant>>,
    ) {
        let lapse = || held.send_if_modified(|tenure| tenure.take().is_some());
        while wanted.wait_for(|&wanted| wanted).await.is_ok() && wanted.has_changed().is_ok() {
            let mut good_until = Instant::now();
            while wanted.has_changed().is_ok() && *wanted.borrow_and_update() {
                let began = Instant::now();
                let taken = {
                    let mut attempt = pin!(self.take());
                    match timeout_at(good_until, &mut attempt).await {
                        Ok(taken) if Instant::now() < good_until => taken,
                        late => {
                            lapse();
                            if let Ok(taken) = late { taken } else { attempt.await }
                        }
                    }
                };
                match taken {
                    Ok(true) => {
                        good_until = began + TERM;
                        held.send_if_modified(|since| {
                            since.is_none() && since.replace(began).is_none()
                        });
                    }
                    Ok(false) => _ = lapse(),
                    // The holder could not have renewed it either, so the watch begins again.
                    Err(_) => self.seen = None,
                }
                let _ = timeout(if taken.is_ok() { BEAT } else { RETRY }, wanted.changed()).await;
            }
            lapse();
            self.seen = None;
            if std::mem::take(&mut self.has_written) {
                // If this fails, the term runs out.
                let _ = self.release().await;
            }
        }
    }

    /// Takes or renews it, unless another node has it.
    async fn take(&mut self) -> Result<bool> {
        let (revision, holder) = self.read().await?;
        if !holder.is_empty() && holder != self.name {
            let seen = self.seen.filter(|&(seen, _)| seen == revision);
            if self.seen.insert(seen.unwrap_or((revision, Instant::now()))).1.elapsed() < TERM {
                return Ok(false);
            }
        }
        self.has_written = true;
        Ok(self.store.swap(Shelf::Leases, &self.key, revision, self.name.clone()).await?.is_some())
    }

    async fn release(&self) -> Result<()> {
        let (revision, holder) = self.read().await?;
        if holder == self.name {
            self.store.swap(Shelf::Leases, &self.key, revision, Bytes::new()).await?;
        }
        Ok(())
    }

    async fn read(&self) -> Result<(u64, Bytes)> {
        let lease = self.store.last(Shelf::Leases, &self.key).await?;
        Ok(lease.map(|lease| (lease.sequence, lease.data)).unwrap_or_default())
    }
}
