//! The host's scheduler and processes: how to ask for a policy, and the one probe of what this
//! host allows.

pub mod children;
mod linger;
mod load;
mod policy;
mod probe;

pub use linger::Linger;
pub use load::{cores, has_idle_core};
pub use policy::{Policy, Role};
pub use probe::{Host, reserve_descriptors};
