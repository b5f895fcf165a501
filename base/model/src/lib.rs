//! The words that every other crate shares: the node file, a workflow file, the [`Plan`] made from it, the
//! [`Version`] that a deploy stores, an event's [`attributes`] and a run's [`Failure`].
//! Nothing here does I/O.

pub mod attributes;
mod bundle;
mod channel;
mod class;
mod cluster;
mod condition;
mod connector_tables;
mod connectors;
mod course;
mod failure;
mod file;
mod gates;
mod graph;
mod json;
mod lanes;
mod mistake;
mod node_file;
mod plan;
mod problem;
mod queue;
mod quota;
mod run;
pub mod schema;
mod secrets;
mod segments;
mod servers;
mod spanned;
pub mod tables;
mod telemetry;
mod trace;
mod units;
mod validate;

pub use bundle::{Bundle, BundledFile, Digest, Layout, Version, normalize};
pub use channel::{Adapter, ChannelSettings, Ptp};
pub use class::{BEST_EFFORT, Class, Classes, Limits, STRICT};
pub use cluster::{Labels, Member, NODE_LABEL, Role};
pub use condition::{Conditions, KeyRule, without_bom};
pub use connectors::{Batch, Endpoint, Pems, Protocol, Sink, Source, Target, Trigger};
pub use course::{Course, Task};
pub use failure::{Cause, Failure};
pub use gates::{Gates, LONGEST_DATAGRAM, MAX_WINDOWS, Window};
pub use json::push_value;
pub use lanes::{Choice, Lane, Offer, Wish};
pub use mistake::{FileMistake, Mistake};
pub use node_file::{Grants, NodeFile, Tls, TopicSettings, parse_address};
pub use plan::{
    Function, Library, Located, Next, Packages, Plan, Requirement, Retry, Rule, Segment, Stage,
    StageId,
};
pub use problem::Problem;
pub use queue::{Delivery, Full, Order, Queue, Terms};
pub use quota::{Quota, SECRET_NAMES, is_secret_name};
pub use run::{Listing, Record, RunId, Selection, Status, Timestamp, since_1970};
pub use secrets::Secrets;
pub use servers::{ClusterSettings, Nats, NatsTls, Via};
pub use telemetry::Telemetry;
pub use trace::TraceParent;
pub use units::{Rate, parse_time, show_size, show_time};
pub use validate::{MAX_FILE_SIZE, TOPIC_NAMES, is_name, is_topic_name};
