//! What each command does.

pub mod demo;
pub mod deploy;
pub mod doctor;
pub mod inspect;
pub mod invoke;
pub mod runs;
pub mod secret;
pub mod up;
