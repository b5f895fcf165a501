//! QUIC's settings, for a plant's network and not the internet.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use quinn_proto::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::{AckFrequencyConfig, RttEstimator, TransportConfig};

/// As many of the longest packets, of 1,452 bytes, as make a train.
pub const TRAIN: usize = 44;

/// Bytes in flight that no loss takes away. Random loss would leave Cubic a few packets, each of which then waits for a timer.
const LEAST_WINDOW: u64 = 64 << 10;
const FIRST_WINDOW: u64 = 128 << 10;
/// More would only stand in the receiver's socket, ahead of the small frames.
const MOST_WINDOW: u32 = 2 << 20;

/// Large frames in flight to one peer, which take turns packet by packet. Others wait for a place.
const LARGE_FRAMES: u32 = 256;

pub fn transport(congestion: Congestion) -> TransportConfig {
    // An acknowledgement alone costs as much as a frame, so they are rare, but for a gap, which is reported at once.
    // The count is under half of the least window, so that a sender never waits for the delay.
    let mut acks = AckFrequencyConfig::default();
    acks.ack_eliciting_threshold(20u32.into())
        .max_ack_delay(Some(Duration::from_millis(5)))
        .reordering_threshold(1u32.into());

    let mut config = TransportConfig::default();
    config
        .ack_frequency_config(Some(acks))
        .initial_rtt(Duration::from_millis(10))
        .congestion_controller_factory(Arc::new(congestion))
        // `Pulse` does this.
        .max_idle_timeout(None)
        .max_concurrent_bidi_streams(0u32.into())
        .max_concurrent_uni_streams((1 + LARGE_FRAMES).into())
        .stream_receive_window(MOST_WINDOW.into())
        // A limit on all streams together would let large frames shut out small ones, and they hold only references.
        .send_window(u64::MAX)
        // Without this, a stream that has begun is not interrupted even by one of higher priority.
        .send_fairness(true)
        .datagram_receive_buffer_size(None)
        .allow_spin(false);
    config
}

/// Makes each connection's congestion controller.
#[derive(Clone, Default)]
pub struct Congestion {
    lifted: Arc<AtomicBool>,
}

impl Congestion {
    /// Runs `send` with no limit. A full window would otherwise hold back even the packet that closes a connection.
    pub fn lifted<T>(&self, send: impl FnOnce() -> T) -> T {
        self.lifted.store(true, Ordering::Relaxed);
        let sent = send();
        self.lifted.store(false, Ordering::Relaxed);
        sent
    }
}

impl ControllerFactory for Congestion {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        let mut cubic = CubicConfig::default();
        cubic.initial_window(FIRST_WINDOW);
        Box::new(Clamped { cubic: Arc::new(cubic).build(now, mtu), lifted: self.lifted.clone() })
    }
}

/// Cubic, between the least window and the most.
struct Clamped {
    cubic: Box<dyn Controller>,
    lifted: Arc<AtomicBool>,
}

impl Controller for Clamped {
    fn on_ack(
        &mut self,
        now: Instant,
        sent: Instant,
        bytes: u64,
        app_limited: bool,
        rtt: &RttEstimator,
    ) {
        if self.cubic.window() < MOST_WINDOW.into() {
            self.cubic.on_ack(now, sent, bytes, app_limited, rtt);
        }
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, lost: u64) {
        self.cubic.on_congestion_event(now, sent, persistent, lost);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
    }

    fn window(&self) -> u64 {
        if self.lifted.load(Ordering::Relaxed) {
            u64::MAX
        } else {
            self.cubic.window().max(LEAST_WINDOW)
        }
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self { cubic: self.cubic.clone_box(), lifted: self.lifted.clone() })
    }

    fn initial_window(&self) -> u64 {
        FIRST_WINDOW
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
