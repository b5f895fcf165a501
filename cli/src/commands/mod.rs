//! What each command does.

pub mod cluster;
pub mod demo;
pub mod deploy;
pub mod doctor;
pub mod inspect;
pub mod invoke;
pub mod nodes;
pub mod runs;
pub mod secret;
pub mod tsn;
pub mod up;
