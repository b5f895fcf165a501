//! Samples in; the amplitude at each frequency out. Both are little-endian `f32`.
//!
//! The spectrum is an average over windows that overlap by half (Welch's method), so one FFT plan,
//! made before any traffic, serves recordings of any length.

use std::f32::consts::TAU;
use std::sync::Arc;

use rustfft::num_complex::Complex32;
use rustfft::{Fft, FftPlanner};
use tactus_sdk::{Event, Result};

const WINDOW: usize = 2048;
const BINS: usize = WINDOW / 2;

/// A flat-top window reads a tone's amplitude truly even when it falls between two bins, which
/// matters more to a threshold than a sharp peak does.
const FLAT_TOP: [f32; 5] = [0.215_578_95, -0.416_631_58, 0.277_263_16, -0.083_578_95, 0.006_947_37];

type Sample = [u8; 4];

tactus_sdk::handler!(Analyser::handle, init = Analyser::new);

struct Analyser {
    fft: Arc<dyn Fft<f32>>,
    weights: Vec<f32>,
    buffer: Vec<Complex32>,
    scratch: Vec<Complex32>,
}

impl Analyser {
    fn new() -> Result<Self> {
        let fft = FftPlanner::new().plan_fft_forward(WINDOW);
        Ok(Self {
            weights: (0..WINDOW).map(weight).collect(),
            buffer: vec![Complex32::ZERO; WINDOW],
            scratch: vec![Complex32::ZERO; fft.get_inplace_scratch_len()],
            fft,
        })
    }

    fn handle(&mut self, event: &mut Event) -> Result {
        let rate: f64 = event.get("signal.rate").ok_or("signal.rate is not set")?.parse()?;
        let (input, mut output) = event.split();
        let (samples, _) = input.as_chunks();
        if samples.len() < WINDOW {
            return Err(format!("need at least {WINDOW} samples, found {}", samples.len()).into());
        }

        let (slots, _) = output.resize(BINS * size_of::<f32>())?.as_chunks_mut();
        for (slot, power) in slots.iter_mut().zip(self.mean_power(samples)) {
            *slot = power.sqrt().to_le_bytes();
        }
        event.set("spectrum.bin-hz", &(rate / WINDOW as f64).to_string());
        Ok(())
    }

    fn mean_power(&mut self, samples: &[Sample]) -> [f32; BINS] {
        let windows = samples.windows(WINDOW).step_by(WINDOW / 2);
        let count = windows.len() as f32;
        let mut power = [0.0; BINS];
        for window in windows {
            for (total, bin) in power.iter_mut().zip(self.transform(window)) {
                *total += bin.norm_sqr() / count;
            }
        }
        power
    }

    fn transform(&mut self, window: &[Sample]) -> &[Complex32] {
        let values = window.iter().copied().map(f32::from_le_bytes);
        // An accelerometer also feels gravity, which would otherwise be the highest peak.
        let mean = values.clone().sum::<f32>() / WINDOW as f32;
        for ((slot, value), weight) in self.buffer.iter_mut().zip(values).zip(&self.weights) {
            *slot = ((value - mean) * weight).into();
        }
        self.fft.process_with_scratch(&mut self.buffer, &mut self.scratch);
        &self.buffer
    }
}

/// The window at one sample, scaled so that a sine of amplitude 1 gives a bin of magnitude 1.
fn weight(index: usize) -> f32 {
    let phase = TAU * index as f32 / WINDOW as f32;
    let terms = FLAT_TOP.iter().zip(0u8..).map(|(term, k)| term * (f32::from(k) * phase).cos());
    terms.sum::<f32>() / (FLAT_TOP[0] * BINS as f32)
}
