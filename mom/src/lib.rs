//! The broker. It owns the backlog of one version of a workflow: each segment has a topic, and
//! each topic a priority queue. It lives on the workflow's loop and takes no lock.

mod admission;
mod broker;
mod message;

pub use admission::{Admission, Draft};
pub use broker::Broker;
pub use message::{Event, Message, Report, Ticket};
