//! What each kind of server has to provide. Whoever calls these also tries again.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use tactus_model::Problem;

pub const MIB: usize = 1 << 20;
/// How long a server may fail before a caller is told.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// A large event has this much longer, so a link of 16 Mbit/s will do.
pub const TIME_PER_MIB: Duration = Duration::from_millis(500);
/// An event goes to another member once its holder has been silent for this long.
pub const LEASE: Duration = Duration::from_secs(5);
/// How long a member waits for an event before it asks again.
pub const POLL: Duration = Duration::from_millis(500);

pub type Result<T = ()> = std::result::Result<T, Problem>;

pub trait Server: 'static {
    /// In messages.
    const NAME: &str;
    /// The largest event, in MiB.
    const LIMIT: usize;

    type Member: Member;

    /// Makes the topic, unless it exists.
    async fn make(&self, topic: &str) -> Result;

    /// Stores them all, in order if the topic has one.
    async fn store(&self, topic: &str, events: &[Bytes]) -> Result;

    /// One that has yet to join.
    fn member(&self, topic: &str, group: &str) -> Self::Member;
}

/// A call that takes or loads may be in progress beside one that settles, and one that trims.
pub trait Member {
    /// Stands for one delivery of an event.
    type Id: Clone + 'static;

    /// Comes first, and again after taking has failed, as the server may have lost the group.
    async fn join(&self) -> Result;

    /// Up to `most` events as soon as there is any, and none after about [`POLL`].
    async fn take(&self, most: usize) -> Result<Vec<(Self::Id, Bytes)>>;

    /// The whole of an event that was taken, or nothing if the server has lost a part for good.
    async fn load(&self, _: &Self::Id, taken: Bytes) -> Result<Option<Bytes>> {
        Ok(Some(taken))
    }

    /// What the server keeps beside an event.
    fn notes(&self, _: &Self::Id) -> Vec<(String, Bytes)> {
        Vec::new()
    }

    /// Tells the server what has become of some events.
    async fn settle(&self, verdict: Verdict, ids: &[Self::Id]) -> Result;

    /// Deletes the events that every group is done with.
    async fn trim(&self) -> Result {
        Ok(())
    }

    /// Comes last, when nothing is held.
    async fn leave(&self) {}
}

#[derive(Clone, Copy)]
pub enum Verdict {
    Done,
    /// It is to have a new [`LEASE`].
    Held,
    /// It is to be handed out again.
    Returned,
}

pub fn unavailable(detail: impl Display) -> Problem {
    let problem = Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail.to_string());
    Problem { retry_after: Some(1), ..problem }
}
