//! A limit on events in time.

use std::time::{Duration, Instant};

use tactus_model::{Cause, Failure, Rate};

/// A token bucket that holds one period's events: `"500/s"` lets 500 come at once.
#[derive(Debug)]
pub(crate) struct Bucket {
    pub rate: Rate,
    tokens: f64,
    filled: Option<Instant>,
}

impl Bucket {
    pub fn new(rate: Rate) -> Self {
        Self { rate, tokens: rate.events.into(), filled: None }
    }

    /// The tokens that it holds at `now`.
    pub fn level(&mut self, now: Instant) -> f64 {
        let passed = now - self.filled.replace(now).unwrap_or(now);
        let events = f64::from(self.rate.events);
        self.tokens = events.min(self.tokens + events * passed.div_duration_f64(self.rate.per));
        self.tokens
    }

    /// How long until one can be taken and half of a burst be left for callers, unless that is now.
    pub fn wait_for_half(&mut self, now: Instant) -> Option<Duration> {
        let short = f64::from(self.rate.events / 2 + 1) - self.level(now);
        (short > 0.0).then(|| {
            self.rate.per.mul_f64(short / f64::from(self.rate.events)) + Duration::from_micros(1)
        })
    }

    pub fn take(&mut self) {
        self.tokens -= 1.0;
    }

    /// The refusal for an event of `whose` that found too few tokens.
    pub fn refusal(&self, whose: &str) -> Failure {
        let each: Duration = self.rate.per / self.rate.events;
        let retry_after = (each.as_secs_f64() * (1.0 - self.tokens)).ceil().max(1.0) as u64;
        let detail = format!("the {whose} is over its rate of {}", self.rate);
        Failure { cause: Cause::Busy { retry_after }, stage: None, detail }
    }
}
