//! An open-loop HTTP/1.1 load generator for Linux.
//!
//! Requests fall due at a constant rate whatever the server does, and each is timed from when it
//! was due. A server that stalls is thus charged for every request that it held back, where a
//! client that waits for each reply would record one slow request.
//!
//! It is one thread that sleeps in `epoll` between sends, so it can share cores with the server.

mod connection;
mod generator;
mod plan;
mod reply;
mod report;
mod schedule;
mod thread;

pub use generator::Generator;
pub use plan::{Plan, Request};
pub use report::{Percentiles, Report};
