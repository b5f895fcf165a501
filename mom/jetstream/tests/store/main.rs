//! What every backend promises, and what a cluster adds, against real servers.

#![allow(clippy::unwrap_used)]

mod cluster;
mod conformance;
mod harness;
mod joining;
