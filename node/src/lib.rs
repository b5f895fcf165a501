//! A node: the controller on the main thread, a loop for each class on a thread of its own, and
//! the reconciler that keeps those loops serving what the catalogue says.

mod backends;
mod caller;

mod class_loop;
mod confinement;
mod deployment;
mod exchange;
mod feeder;
mod hints;
mod home;
mod inside;
mod install;
mod journal;
mod metrics;
mod node;
mod packages;
mod pump;
mod reconciler;
mod remove;
mod roster;
mod tempo;
mod traces;
mod unpack;
mod users;
mod vigil;

pub use confinement::probe_walls;
pub use home::Home;
pub use node::{Config, Node};
pub use roster::{read_key, read_node_file, read_toml_file};
