//! A WAV file in; its samples out, as little-endian `f32` with 1 as full scale.

use hound::{SampleFormat, WavReader};
use tactus_sdk::{Event, Result};

tactus_sdk::handler!(decode);

fn decode(event: &mut Event) -> Result {
    let (input, mut output) = event.split();
    let mut wav = WavReader::new(input).map_err(unreadable)?;
    let spec = wav.spec();
    if spec.channels != 1 {
        return Err(format!("expected one channel, found {}", spec.channels).into());
    }
    if spec.sample_rate == 0 {
        return Err("the sample rate is zero".into());
    }
    // The header may claim any length; believe none that the file has no room for.
    let count = wav.len() as usize;
    if count > input.len() {
        return Err(unreadable("it is shorter than its header says").into());
    }

    let (slots, _) = output.resize(count * size_of::<f32>())?.as_chunks_mut();
    match spec.sample_format {
        SampleFormat::Float => fill(slots, wav.samples())?,
        SampleFormat::Int => {
            let full_scale = (f32::from(spec.bits_per_sample) - 1.0).exp2();
            let scale = |sample: i32| sample as f32 / full_scale;
            fill(slots, wav.samples().map(|sample| sample.map(scale)))?;
        }
    }
    event.set("signal.rate", &spec.sample_rate.to_string());
    Ok(())
}

fn fill(slots: &mut [[u8; 4]], samples: impl Iterator<Item = hound::Result<f32>>) -> Result {
    for (slot, sample) in slots.iter_mut().zip(samples) {
        *slot = sample.map_err(unreadable)?.to_le_bytes();
    }
    Ok(())
}

fn unreadable(why: impl std::fmt::Display) -> String {
    format!("cannot read the WAV file: {why}")
}
