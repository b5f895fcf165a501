//! Several nodes of the real binary, with real NATS servers.

mod channels;
mod control;
mod durable;
#[allow(dead_code, unused_imports, reason = "other test programs use the rest of it")]
mod harness;
mod relay;
mod triggers;
mod tsn;
mod via;
