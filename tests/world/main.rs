//! Tactus beside the users' own languages, servers and tools. Each is the real one.

mod brokers;
mod containers;
#[path = "../harness/mod.rs"]
#[expect(dead_code, unused_imports, reason = "these tests need a part of it")]
mod harness;
mod lambda;
mod local;
mod mqtt;
mod packaging;
mod python;
mod seeing;
mod support;
mod tools;
mod triggers;
