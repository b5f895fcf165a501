//! What the streams hold. A change to any of it needs a new [`FORMAT`].
//!
//! JetStream has no transactions, so each change is a series of writes, in an order from which any
//! node can complete it. A run is added to its *queue* first, and leaves that last, once its *row*
//! has the result. Whatever is in a queue is looked at again by the next node to hold the workflow.

mod bodies;
mod clock;
mod ending;
mod intake;
mod listing;
mod row;
mod scan;
mod wire;

use std::time::Duration;

use async_nats::jetstream::stream::Config;
use futures_util::future::try_join_all;
use http::StatusCode;
use tactus_model::Problem;
use tactus_nats::{Nats, PATIENCE};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use self::clock::Clock;
pub(crate) use self::intake::Batch;
pub(crate) use self::row::Row;
pub(crate) use self::scan::Scan;
use crate::Result;

/// It is in each stream's description, and is the first byte of each message that has a structure.
const FORMAT: u8 = 1;
/// The pause before another attempt at what has failed.
pub(crate) const RETRY: Duration = Duration::from_millis(200);
/// How long a stream knows a message's id, and stores no other with it.
const DUPLICATES: Duration = Duration::from_secs(60);

/// A stream. Its messages are filed under keys, which are the ends of their subjects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shelf {
    /// `WORKFLOW`: its unfinished runs in order, each a [`Row`] as it was queued.
    /// `body.upload`: the bodies that are being written.
    Queue,
    /// `run.ID`: the run's [`Row`]. `key.WORKFLOW.DIGEST`: the run that has an idempotency key.
    Rows,
    /// `WORKFLOW.STATUS.KEEP`: the runs that have ended, in the order in which they expire.
    Ended,
    /// `NAME`: the parts of a large body.
    Bodies,
    /// `workflow.WORKFLOW` and `janitor`: who holds it. `gone.WORKFLOW`: it was removed. `clock`.
    Leases,
}

impl Shelf {
    const ALL: [Self; 5] = [Self::Queue, Self::Rows, Self::Ended, Self::Bodies, Self::Leases];

    fn name(self) -> &'static str {
        ["queue", "rows", "ended", "bodies", "leases"][self as usize]
    }

    fn stream(self) -> String {
        format!("tactus-runs-{}", self.name())
    }

    fn subject(self, key: &str) -> String {
        format!("tactus-runs.{}.{key}", self.name())
    }

    fn config(self) -> Config {
        let is_table = matches!(self, Self::Rows | Self::Leases);
        Config {
            name: self.stream(),
            description: Some(format!("Tactus stored runs, format {FORMAT}")),
            subjects: vec![self.subject(">")],
            max_messages_per_subject: if is_table { 1 } else { -1 },
            max_age: Duration::from_secs(if self == Self::Leases { 3600 } else { 0 }),
            duplicate_window: DUPLICATES,
            // After a restart, a replica on NATS 2.9 repeats the purge of one subject on them all.
            deny_purge: true,
            ..Config::default()
        }
    }
}

pub(crate) struct Store {
    nats: Nats,
    pub node: String,
    pub clock: Clock,
    /// Whether the streams are there, or why they are not. None before the first attempt.
    state: watch::Sender<Option<Result<()>>>,
    /// A permit for each byte that may be on its way.
    window: Semaphore,
    /// The last request that got no answer.
    outage: watch::Sender<Problem>,
}

impl Store {
    pub fn new(nats: Nats, node: &str) -> Self {
        let (clock, state, outage) = Default::default();
        Self { nats, node: node.into(), clock, state, window: Semaphore::new(wire::WINDOW), outage }
    }

    pub fn nats(&self) -> &Nats {
        &self.nats
    }

    /// Returns once the streams are there, and keeps the clock set.
    pub async fn open(&self) {
        while !matches!(*self.state.borrow(), Some(Ok(()))) {
            let opened = try_join_all(Shelf::ALL.map(|shelf| self.open_stream(shelf))).await;
            let opened = async { opened.and(Ok(self.set_clock()))?.await }.await;
            let pause = if opened.is_ok() { Duration::ZERO } else { RETRY };
            self.state.send_replace(Some(opened));
            sleep(pause).await;
        }
        if self.clock.is_stale() {
            let _ = self.set_clock().await;
        }
    }

    async fn open_stream(&self, shelf: Shelf) -> Result<()> {
        let stream = self.nats.stream(shelf.config()).await?;
        let is_ours = stream.cached_info().config.description == shelf.config().description;
        is_ours.then_some(()).ok_or_else(|| foreign(shelf))
    }

    /// Gives [`open`](Self::open) a moment to succeed.
    pub async fn opened(&self) -> Result<()> {
        let mut state = self.state.subscribe();
        let _ = timeout(PATIENCE, state.wait_for(|state| matches!(state, Some(Ok(()))))).await;
        let state = state.borrow().clone();
        state.unwrap_or_else(|| Err(self.nats.problem("its streams are not ready")))
    }
}

fn foreign(shelf: Shelf) -> Problem {
    let detail = format!(
        "the NATS stream `{}` is not in format {FORMAT}; if a newer Tactus wrote it, upgrade",
        shelf.stream()
    );
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
}

/// Tries until it succeeds.
pub(crate) async fn persist<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> T {
    let mut pause = RETRY;
    loop {
        if let Ok(done) = attempt().await {
            return done;
        }
        sleep(pause).await;
        pause = (2 * pause).min(Duration::from_secs(1));
    }
}

/// The pauses of one who waits for a write that another has begun. They add up to half a second.
fn pauses() -> impl Iterator<Item = Duration> {
    (0..9).map(|doublings| Duration::from_millis(1 << doublings))
}
