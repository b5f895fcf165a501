//! The promises of `docs/security.md`, each on every kind of host that a node may find itself on.
//! `make test` runs them on this machine's kernel, and again on Debian's.

mod confinement;
mod doors;
#[path = "../harness/mod.rs"]
#[expect(dead_code, unused_imports, reason = "these tests need a part of it")]
mod harness;
mod hosts;
mod input;
mod limits;
mod memory;
mod runtimes;
mod secrets;
