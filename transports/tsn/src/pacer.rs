//! When one class's packets may be on the wire. Times are nanoseconds of TAI, and come from the caller.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tactus_model::Gates;

/// When the wire will have carried all that has been booked in a window. The classes that share the window share this.
pub type Bookings = Arc<AtomicU64>;

pub struct Pacer {
    gates: Gates,
    pub cycle: u64,
    /// When the window opens, in a cycle that begins on the second, and how long it is without the guard band.
    phase: u64,
    usable: u64,
    free: Bookings,
}

impl Pacer {
    pub fn new(gates: &Gates, class: &str, free: Bookings) -> Self {
        let window = gates.window_of(class);
        let [cycle, phase, usable] = [
            gates.cycle,
            gates.base + gates.opening(window),
            gates.windows[window].length - gates.guard,
        ]
        .map(|time| time.as_nanos() as u64);
        Self { gates: gates.clone(), cycle, phase: phase % cycle, usable, free }
    }

    /// The wire time of a datagram.
    pub fn cost(&self, bytes: usize) -> u64 {
        self.gates.wire_time(bytes).as_nanos() as u64
    }

    pub fn next_opening(&self, now: u64) -> u64 {
        now + self.cycle - (now + self.cycle - self.phase) % self.cycle
    }

    /// The first moment from `now` at which the wire is free. Bookings that are far ahead were made before the clock was set back.
    fn idle(&self, now: u64) -> u64 {
        let free = self.free.load(Relaxed);
        if free > now + 8 * self.cycle { now } else { free.max(now) }
    }

    /// The wire time that is left in the window that is open at `now`, if one is.
    pub fn room(&self, now: u64) -> u64 {
        (self.next_opening(now) - self.cycle + self.usable).saturating_sub(self.idle(now))
    }

    /// The first moment from `now` at which something of this cost may begin.
    pub fn slot(&self, now: u64, cost: u64) -> u64 {
        let idle = self.idle(now);
        if self.room(idle) >= cost { idle } else { self.next_opening(idle) }
    }

    pub fn book(&self, from: u64, cost: u64) {
        self.free.update(Relaxed, Relaxed, |_| self.idle(from) + cost);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tactus_model::Window;

    use super::*;

    const US: u64 = 1000;
    const SECOND: u64 = 1_000_000 * US;

    /// Its window is from 900 µs to 200 µs into the next cycle, and shuts 50 µs before that.
    fn pacer() -> Pacer {
        let us = Duration::from_micros;
        let window = |class: &str, length| Window { class: class.into(), length: us(length) };
        let windows = vec![window("best-effort", 700), window("strict", 300)];
        Pacer::new(
            &Gates { cycle: us(1000), base: us(200), guard: us(50), mbps: 1000, windows },
            "strict",
            Bookings::default(),
        )
    }

    #[test]
    fn the_window_is_the_same_whole_seconds_later() {
        for start in [SECOND, 38 * SECOND] {
            let room = [0, 149, 150, 899, 900, 999].map(|us| pacer().room(start + us * US) / US);
            assert_eq!(room, [150, 1, 0, 0, 250, 151]);
        }
    }

    #[test]
    fn a_backlog_fills_each_window_and_never_its_guard_band() {
        let (pacer, now) = (pacer(), SECOND + 500 * US);
        let cost = pacer.cost(1160);
        assert_eq!(cost, 10 * US);
        for number in 0..75 {
            let slot = pacer.slot(now, cost);
            assert_eq!(slot, SECOND + (900 + number / 25 * 1000 + number % 25 * 10) * US);
            pacer.book(slot, cost);
        }
    }

    #[test]
    fn a_clock_that_is_set_back_does_not_shut_the_gate() {
        let pacer = pacer();
        pacer.book(100 * SECOND, US);
        assert_eq!(pacer.room(SECOND), 150 * US);
    }
}
