//! Real servers and private networks, for tests. Whatever goes wrong here panics, and nothing
//! outlives the test's process.

mod capture;
mod channels;
mod daemon;
mod kafka;
mod mosquitto;
mod nats;
mod network;
mod redis;
mod site;
mod switch;

use std::thread::sleep;
use std::time::{Duration, Instant};

pub use capture::{Capture, Flow};
pub use channels::{channel, plugins};
pub use daemon::Daemon;
pub use kafka::Kafka;
pub use mosquitto::Mosquitto;
pub use nats::Nats;
pub use network::{Host, Network};
pub use redis::Redis;
pub use site::free_ports;
pub use switch::Counted;

/// Tries until there is an answer, and panics after a minute without one.
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = attempt() {
            return answer;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        sleep(Duration::from_millis(20));
    }
}
