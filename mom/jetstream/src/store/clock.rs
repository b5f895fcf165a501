//! The time by the NATS servers. Every stored time is theirs, so a node whose own clock is wrong
//! expires no result early and finds no event too old.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tactus_model::Timestamp;
use tactus_nats::PATIENCE;

use super::{Shelf, Store};
use crate::Result;

const KEY: &str = "clock";
const STALE: Duration = Duration::from_secs(60);

/// What the servers' clock showed, and when.
#[derive(Default)]
pub(crate) struct Clock(Mutex<Option<(Timestamp, Instant)>>);

impl Clock {
    pub fn now(&self) -> Timestamp {
        self.shared(Timestamp::now())
    }

    /// From this node's time to the servers'.
    pub fn shared(&self, local: Timestamp) -> Timestamp {
        Timestamp(local.0.saturating_add_signed(self.lead()))
    }

    /// And back.
    pub fn local(&self, shared: Timestamp) -> Timestamp {
        Timestamp(shared.0.saturating_add_signed(-self.lead()))
    }

    pub(super) fn is_stale(&self) -> bool {
        self.reading().is_none_or(|(_, when)| when.elapsed() > STALE)
    }

    /// By how many microseconds the servers are ahead. Less than a reading can be off by is none.
    fn lead(&self) -> i64 {
        let Some((time, when)) = *self.reading() else { return 0 };
        let lead = time.plus(when.elapsed()).0.wrapping_sub(Timestamp::now().0).cast_signed();
        if u128::from(lead.unsigned_abs()) < PATIENCE.as_micros() { 0 } else { lead }
    }

    fn reading(&self) -> MutexGuard<'_, Option<(Timestamp, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store {
    /// Writes a message, and reads the time that it or a later one was given.
    pub(super) async fn set_clock(&self) -> Result<()> {
        let sent = Instant::now();
        let written = self.append(Shelf::Leases, KEY, None, Bytes::new()).await?;
        let read = self.last(Shelf::Leases, KEY).await?.filter(|read| read.sequence >= written);
        let time = read.ok_or_else(|| self.contended())?.time;
        *self.clock.reading() = Some((time, sent + sent.elapsed() / 2));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_whose_clock_is_a_day_behind_still_tells_an_event_its_age() {
        let (day, here) = (Duration::from_secs(86_400), Timestamp::now());
        let clock = Clock(Mutex::new(Some((here.plus(day), Instant::now()))));
        assert!(clock.now().since(here) > day - PATIENCE);
        let a_minute_ago = Timestamp(here.plus(day).0 - 60_000_000);
        assert!((58..62).contains(&here.since(clock.local(a_minute_ago)).as_secs()));
    }
}
