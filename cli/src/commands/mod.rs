//! What each command does.

pub mod bench;
pub mod cluster;
pub mod demo;
pub mod deploy;
pub mod dev;
pub mod doctor;
pub mod inspect;
pub mod invoke;
pub mod new;
pub mod nodes;
pub mod reference;
pub mod runs;
pub mod secret;
pub mod top;
pub mod topic;
pub mod tsn;
pub mod up;
