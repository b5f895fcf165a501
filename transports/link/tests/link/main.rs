//! Links on real UDP sockets. All the ends of a test share its thread, so a busy machine stalls them together.

#![expect(clippy::unwrap_used, reason = "the helpers of tests may panic")]

mod frames;
mod harness;
mod peers;
mod secrecy;
