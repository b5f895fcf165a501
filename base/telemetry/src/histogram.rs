//! How many times fell into each of some fixed ranges.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Counter;

/// The upper bounds of the buckets in nanoseconds: 1, 2 and 5 in each decade from 1 µs to 50 s.
pub const BOUNDS: [u64; 24] = {
    let (mut bounds, mut index) = ([0; 24], 0);
    while index < bounds.len() {
        bounds[index] = [1000, 2000, 5000][index % 3] * 10u64.pow(index as u32 / 3);
        index += 1;
    }
    bounds
};

/// It has a single writer.
#[derive(Debug, Default)]
pub struct Histogram {
    /// The last has no bound.
    buckets: [Counter; BOUNDS.len() + 1],
    sum: Counter,
}

impl Histogram {
    /// Counts a time.
    pub fn add(&self, time: Duration) {
        self.buckets[BOUNDS.partition_point(|&bound| bound < time.as_nanos() as u64)].add(1);
        self.sum.add_time(time);
    }

    /// The counts now.
    pub fn read(&self) -> Times {
        let counts = self.buckets.iter().map(Counter::get).enumerate();
        Times { buckets: counts.filter(|&(_, count)| count > 0).collect(), sum_ns: self.sum.get() }
    }
}

/// A reading of a [`Histogram`].
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Times {
    /// Each bucket that is not empty, and its count. Bucket 0 ends at 1 µs, and the next at 2, 5, 10 and so on.
    pub buckets: Vec<(usize, u64)>,
    /// Of all the times.
    pub sum_ns: u64,
}

impl Times {
    /// How many there are.
    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|(_, count)| count).sum()
    }

    /// These and the others.
    pub fn plus(&self, other: &Self) -> Self {
        self.combine(other, u64::wrapping_add)
    }

    /// Those that came after an `earlier` reading.
    pub fn since(&self, earlier: &Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    /// The time that this share of them is within, as if they were spread evenly in each bucket.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let mut rank = share * self.count() as f64;
        for &(bucket, count) in &self.buckets {
            if rank <= count as f64 {
                let bound = |index: usize| BOUNDS[index.min(BOUNDS.len() - 1)] as f64;
                let low = bucket.checked_sub(1).map_or(0.0, bound);
                return Some(Duration::from_nanos(
                    (low + (bound(bucket) - low) * rank / count as f64) as u64,
                ));
            }
            rank -= count as f64;
        }
        None
    }

    fn combine(&self, other: &Self, with: fn(u64, u64) -> u64) -> Self {
        let mut buckets = BTreeMap::from_iter(self.buckets.iter().copied());
        for &(bucket, count) in &other.buckets {
            let own = buckets.entry(bucket).or_default();
            *own = with(*own, count);
        }
        buckets.retain(|_, count| *count > 0);
        Self { buckets: buckets.into_iter().collect(), sum_ns: with(self.sum_ns, other.sum_ns) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_of_the_times_since_a_reading() {
        let (histogram, micros) = (Histogram::default(), Duration::from_micros);
        histogram.add(Duration::from_secs(1000));
        let earlier = histogram.read();
        [20, 30, 40, 50].into_iter().for_each(|time| histogram.add(micros(time)));
        let recent = histogram.read().since(&earlier);
        assert_eq!(recent.buckets, [(4, 1), (5, 3)]);
        assert_eq!(
            [0.25, 0.5, 1.0].map(|share| recent.quantile(share)),
            [20, 30, 50].map(|time| Some(micros(time)))
        );
        assert_eq!(recent.plus(&earlier).quantile(1.0), Some(Duration::from_secs(50)));
        assert_eq!(Times::default().quantile(0.5), None);
    }
}
