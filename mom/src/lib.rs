//! The broker. It owns the backlog of one version of a workflow: each segment has a topic, and
//! each topic a priority queue. It lives on the workflow's loop, takes no lock and reads no clock.

mod admission;
pub mod backend;
mod broker;
mod keys;
mod loan;
mod message;
mod rate;
mod share;
mod shelves;
mod topic;

pub use admission::{Admission, Draft, in_pieces};
pub use broker::{Broker, Milestone};
pub use keys::{Key, Keys, Place};
pub use loan::{lend, lend_in_place, lend_with};
pub use message::{Event, Exit, Fault, Handled, Message, Report, Stop, Ticket};
pub use share::{Permit, Share, is_fair};
