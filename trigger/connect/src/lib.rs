//! A workflow's `[[trigger]]`s and `[[sink]]`s. All of them run on the workflow's loop.
//!
//! A kind of trigger only turns what it hears into messages, and a kind of sink only sends. Keys,
//! batches, turns in a cluster, retries and dead letters are each done once, for all kinds.

mod access;
mod intake;
mod mqtt;
mod nats;
mod post;
mod sinks;
mod streams;
mod ticks;
mod triggers;
mod webhook;

use std::sync::Arc;

use sha2::{Digest, Sha256};
use tactus_host::Schedule;
use tactus_model::{Member, Plan, Problem, RunId, Timestamp};
use tactus_mom::backend::{Backend, Intake, Stored};
use tactus_topics::Topics;
use tokio::sync::watch;

pub use crate::access::{Access, Accesses, client_tls};
pub use crate::post::Poster;
pub use crate::sinks::Sinks;
pub use crate::triggers::Triggers;

/// What is wrong, for a log or a dead letter.
type Result<T = ()> = std::result::Result<T, String>;

/// What triggers and sinks need of their node.
#[derive(Clone)]
pub struct Surroundings {
    /// The node's name.
    pub node: String,
    /// What the nodes that work together have in common, and no others.
    pub realm: String,
    /// All of those, this one among them.
    pub members: watch::Receiver<Arc<[Member]>>,
    /// Where dead letters go.
    pub backend: Arc<dyn Backend>,
    /// The node's own.
    pub topics: Topics,
    /// How the loop is scheduled, and so any thread that works for it.
    pub schedule: Schedule,
}

impl Surroundings {
    async fn bury(&self, plan: &Plan, run: RunId, event: Stored, why: Problem) -> Result {
        let (workflow, accepted, auth) = (plan.name.clone(), Timestamp::now(), plan.auth.is_some());
        let intake = Intake {
            run,
            workflow,
            accepted,
            idempotency_key: None,
            terms: plan.terms,
            auth,
            event,
        };
        self.backend.bury(intake, why).await.map_err(text)
    }
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

/// A short name for any text, which a server takes as part of one.
fn fingerprint(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..4])
}
