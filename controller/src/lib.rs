//! What should be running: immutable versions in the [`Catalogue`], their files in [`Artifacts`],
//! and the REST [`api`] that changes them. A node reconciles to it. No event ever passes here.

pub mod api;
mod artifacts;
mod catalogue;
mod controller;
mod secrets;
mod vault;
pub mod wire;

pub use artifacts::Artifacts;
pub use catalogue::{Catalogue, Deployed, Release};
pub use controller::{Controller, Node, Status};
pub use vault::Vault;
