//! Whether the other end of a connection is still there.
//!
//! Silence is counted in beats and not read from a clock. A thread that was stalled runs one late beat, so it has read
//! all that came meanwhile long before it could give up on anyone.

use std::time::Duration;

/// The least time between beats.
pub const BEAT: Duration = Duration::from_millis(125);

/// Silent beats until the other end is asked for a sign, on each beat from then on.
const ASK: u32 = 2;
/// Silent beats until a peer is down. With the beat in which it was last heard, that is 1.5 s at most.
const DOWN: u32 = 11;
/// Silent beats until a dial fails.
const NO_ANSWER: u32 = 8;
/// Beats until a dial fails whatever is heard.
const TOO_SLOW: u32 = 40;

#[derive(Debug, PartialEq, Eq)]
pub enum Health {
    Well,
    Quiet,
    Gone,
}

#[derive(Default)]
pub struct Pulse {
    heard: u64,
    silent: u32,
    age: u32,
}

impl Pulse {
    /// `heard` is any count that grows with each authentic packet.
    pub fn beat(&mut self, heard: u64, up: bool) -> Health {
        self.silent = if heard == self.heard { self.silent + 1 } else { 0 };
        self.heard = heard;
        self.age = self.age.saturating_add(1);
        match up {
            true if self.silent >= DOWN => Health::Gone,
            true if self.silent >= ASK => Health::Quiet,
            false if self.silent >= NO_ANSWER || self.age >= TOO_SLOW => Health::Gone,
            _ => Health::Well,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time_until_gone(up: bool, heard: impl Fn(u32) -> u64) -> Option<Duration> {
        let mut pulse = Pulse::default();
        (1..1000)
            .find(|&beat| pulse.beat(heard(beat), up) == Health::Gone)
            .map(|beats| BEAT * beats)
    }

    #[test]
    fn the_limits_are_those_that_are_promised() {
        assert_eq!(time_until_gone(true, |_| 1), Some(Duration::from_millis(1500)));
        assert_eq!(time_until_gone(true, |beat| (beat / DOWN).into()), None);
        assert_eq!(time_until_gone(false, |_| 0), Some(Duration::from_secs(1)));
        assert_eq!(time_until_gone(false, u64::from), Some(Duration::from_secs(5)));
    }
}
