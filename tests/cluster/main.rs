//! Several nodes of the real binary, with real NATS servers.
#![expect(clippy::unwrap_used, reason = "in a test's helpers too, a panic is the failure")]

mod channels;
mod control;
mod durable;
#[allow(dead_code, unused_imports, reason = "other test programs use the rest of it")]
mod harness;
mod relay;
mod tsn;
mod via;
