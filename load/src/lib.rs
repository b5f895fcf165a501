//! An HTTP/1.1 load generator for Linux.
//!
//! Requests fall due at a set [`Pace`] whatever the server does, and each is timed from when it
//! was due. A server that stalls is thus charged for every request that it held back, where a
//! client that waits for each reply would record one slow request.
//!
//! It is one thread that sleeps in `epoll` between sends, so it can share cores with the server.

mod connection;
mod generator;
mod plan;
mod remote;
mod reply;
mod report;
mod schedule;
mod stream;
mod tally;
mod thread;
mod timeline;

pub use generator::Generator;
pub use plan::{MAX_RATE, MAX_TIME, Pace, Plan, Request, Tls};
pub use remote::{Progress, Remote};
pub use report::{Bottleneck, Fate, Percentiles, Point, Report, Slice};
