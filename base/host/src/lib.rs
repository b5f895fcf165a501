//! The host's scheduler and processes: how to ask for a policy, and the one probe of what this
//! host allows.

pub mod children;
mod linger;
mod load;
mod memory;
mod policy;
mod probe;
pub mod threads;
mod watch;

pub use linger::Linger;
pub use load::{cores, cpu_time, cpu_time_of_children, runnable_threads};
pub use memory::lock_stack;
pub use policy::{Heirs, Policy, Schedule, cpus_of, pin};
pub use probe::{Grant, Host, rehearse, reserve_descriptors};
pub use watch::{come_back, watch};
