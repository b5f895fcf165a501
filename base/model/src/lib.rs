//! The words that every other crate shares: a workflow file, the [`Plan`] made from it, the
//! [`Version`] that a deploy stores, an event's [`attributes`] and a run's [`Failure`].
//! Nothing here does I/O.

pub mod attributes;
mod bundle;
mod failure;
mod file;
mod mistake;
mod plan;
mod problem;
mod run;
mod units;
mod validate;

pub use bundle::{Bundle, BundledFile, Digest, Layout, Version, normalize};
pub use failure::{Cause, Failure};
pub use mistake::Mistake;
pub use plan::{Class, Function, Library, Located, Plan, Segment, Stage, StageId, Step};
pub use problem::Problem;
pub use run::RunId;
pub use units::{show_size, show_time};
pub use validate::{MAX_FILE_SIZE, is_name};
