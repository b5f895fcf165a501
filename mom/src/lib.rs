//! The broker. It owns the backlog of one version of a workflow: each segment has a topic, and
//! each topic a priority queue. It lives on the workflow's loop, takes no lock and reads no clock.

mod admission;
mod broker;
mod message;
mod rate;
mod share;
mod topic;

pub use admission::{Admission, Draft};
pub use broker::Broker;
pub use message::{Event, Handled, Message, Report, Ticket};
pub use share::{Permit, Share, is_fair};
