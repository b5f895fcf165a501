//! The host's scheduler and processes: how to ask for a policy, and the one probe of what this
//! host allows.

pub mod children;
mod environment;
mod linger;
mod load;
mod memory;
mod policy;
mod probe;
pub mod threads;
mod watch;

pub use environment::variables;
pub use linger::Linger;
pub use load::{cores, cpu_time, cpu_time_of_children, has_cores_to_go_round, runnable_threads};
pub use memory::lock_stack;
pub use policy::{Heirs, Policy, Schedule, cpus_of, pin, wake_elsewhere};
pub use probe::{Grant, Host, raise_descriptor_limit, rehearse, reserve_descriptors};
pub use watch::{come_back, watch};
