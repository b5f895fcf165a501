//! The real binary, over real sockets, as a user drives it.

mod api;
mod bench;
mod classes;
mod cli;
mod deploys;
mod examples;
mod failures;
mod formats;
#[path = "../harness/mod.rs"]
mod harness;
mod http;
mod kinds;
mod loading;
mod mistakes;
mod order;
mod pools;
mod processes;
mod queues;
mod routing;
mod sdk;
mod singleton;
mod stored;
mod strict;
mod versions;
