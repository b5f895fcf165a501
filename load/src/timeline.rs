//! A run in slices of time. Only the current slice has a histogram, so a long run stays small.

use hdrhistogram::Histogram;

use crate::report::{Fate, Slice, micros_at};
use crate::schedule::SECOND;
use crate::tally::histogram;

const MAX_SLICES: usize = 2000;

/// Times are nanoseconds from the start of the run, and never go back.
pub(crate) struct Timeline {
    width: u64,
    closed: Vec<Slice>,
    current: Slice,
    latency: Histogram<u64>,
}

impl Timeline {
    /// Slices have a round length, so that a steady rate gives each the same number of requests.
    pub fn new(duration: u64) -> Self {
        let width = match duration / SECOND {
            ..5 => SECOND / 10,
            5..30 => SECOND / 5,
            seconds => seconds.div_ceil(MAX_SLICES as u64 / 2) * SECOND,
        };
        Self { width, closed: Vec::new(), current: Slice::default(), latency: histogram(2) }
    }

    pub fn slice_seconds(&self) -> f64 {
        self.width as f64 / SECOND as f64
    }

    pub fn released(&mut self, due: u64) {
        let index = (due / self.width) as usize;
        self.advance(due);
        self.closed.get_mut(index).unwrap_or(&mut self.current).due += 1;
    }

    pub fn ended(&mut self, fate: Fate, latency: u64, now: u64) {
        self.advance(now);
        match fate {
            Fate::Succeeded => {
                self.current.succeeded += 1;
                self.latency.saturating_record(latency);
            }
            Fate::Refused => self.current.refused += 1,
            Fate::Failed => self.current.failed += 1,
        }
    }

    pub fn finish(mut self, now: u64) -> Vec<Slice> {
        self.advance(now);
        self.close();
        self.closed
    }

    fn advance(&mut self, now: u64) {
        while self.closed.len() < ((now / self.width) as usize).min(MAX_SLICES - 1) {
            self.close();
        }
    }

    fn close(&mut self) {
        let mut slice = std::mem::take(&mut self.current);
        if slice.succeeded > 0 {
            [slice.p50_us, slice.p99_us, slice.max_us] =
                [0.5, 0.99, 1.0].map(|quantile| Some(micros_at(&self.latency, quantile)));
            self.latency.reset();
        }
        self.closed.push(slice);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = SECOND / 1000;

    #[test]
    fn a_request_counts_where_it_fell_due_and_where_it_ended() {
        let mut timeline = Timeline::new(SECOND);
        timeline.ended(Fate::Succeeded, 100, 50 * MS);
        timeline.ended(Fate::Refused, 1, 250 * MS);
        timeline.released(99 * MS);
        timeline.ended(Fate::Succeeded, 50, 260 * MS);
        let slices = timeline.finish(260 * MS);
        let seen = slices.iter().map(|it| (it.due, it.succeeded, it.refused, it.max_us));
        let expected = [(1, 1, 0, Some(0.1)), (0, 0, 0, None), (0, 1, 1, Some(0.05))];
        assert_eq!(Vec::from_iter(seen), expected);
    }

    #[test]
    fn the_slices_are_bounded_however_long_it_takes() {
        for (duration, count) in [(SECOND, MAX_SLICES), (1_000_000 * SECOND, 1001)] {
            let (mut timeline, end) = (Timeline::new(duration), 1_000_000 * SECOND);
            timeline.ended(Fate::Failed, 0, end);
            let slices = timeline.finish(end);
            assert_eq!((slices.len(), slices[count - 1].failed), (count, 1));
        }
    }
}
