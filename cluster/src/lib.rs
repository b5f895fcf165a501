//! The state that the nodes of a cluster share, in NATS JetStream. No event ever passes here.
//!
//! The *ledger* has one record for each workflow, secret and node, and a workflow's record points
//! at *blobs*, which hold its versions and their files. Every node follows the ledger into its own
//! replica, and *notes* which revision of each record it has. The higher revision wins, whichever
//! side has it, so nodes fill a ledger that was wiped, and only a record can remove anything.
//! Nodes reach each other by *calls*. All of it is *sealed* with the cluster's key.

mod blobs;
mod calls;
mod carry;
mod cluster;
mod follow;
mod join;
mod ledger;
mod notes;
mod record;
mod requests;
mod seal;
mod seats;
mod turn;

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};

use http::StatusCode;
use tactus_model::Problem;

pub use cluster::Cluster;
pub use join::{Arrival, Membership};
pub use turn::Change;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A failure of this node itself.
fn broken(error: impl Display) -> Problem {
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
}

fn conflict(detail: String) -> Problem {
    Problem::new(StatusCode::CONFLICT, detail)
}
