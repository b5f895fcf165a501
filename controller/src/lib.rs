//! What should be running: immutable versions in the [`Catalogue`], their files in [`Artifacts`],
//! and the REST [`api`] that changes them. Each node reconciles to its own [`Replica`] of that, and
//! a [`Fleet`] takes a change to all of them. No event ever passes here.

mod alone;
pub mod api;
mod artifacts;
mod catalogue;
mod controller;
mod fleet;
mod history;
mod hops;
mod locks;
mod node;
mod nodes;
pub mod openapi;
mod placement;
mod question;
mod replica;
mod secrets;
mod vault;
mod views;
pub mod wire;

pub use alone::Alone;
pub use artifacts::Artifacts;
pub use catalogue::Catalogue;
pub use controller::Controller;
pub use fleet::{Fleet, Turn};
pub use history::{Deployed, History, Release};
pub use locks::Locks;
pub use node::{Node, Status};
pub use placement::quoted;
pub use question::{Answer, Question};
pub use replica::Replica;
pub use vault::{Vault, replace_file};
