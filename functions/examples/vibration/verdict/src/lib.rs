//! A spectrum in; JSON out, saying whether its highest peak is over `$AMPLITUDE_LIMIT`.

use std::env;
use std::io::Write;

use tactus_sdk::{Event, Result};

tactus_sdk::handler!(Limit::judge, init = Limit::from_env);

struct Limit(f32);

impl Limit {
    /// Runs before any traffic, so a mistake in the workflow file fails the deploy, not the runs.
    fn from_env() -> Result<Self> {
        match env::var("AMPLITUDE_LIMIT").map(|limit| limit.parse::<f32>()) {
            Ok(Ok(limit)) if limit.is_finite() && limit > 0.0 => Ok(Self(limit)),
            _ => Err("set AMPLITUDE_LIMIT to a number above zero".into()),
        }
    }

    fn judge(&mut self, event: &mut Event) -> Result {
        let bin_hz: f64 =
            event.get("spectrum.bin-hz").ok_or("spectrum.bin-hz is not set")?.parse()?;
        let (bins, _) = event.input().as_chunks();
        let amplitudes = bins.iter().copied().map(f32::from_le_bytes);
        // NaN is never over a limit, so a broken sensor would pass for a healthy machine.
        if !amplitudes.clone().all(f32::is_finite) {
            return Err("the signal has samples that are out of range or not numbers".into());
        }
        let (bin, amplitude) = amplitudes
            .enumerate()
            .max_by(|(_, a), (_, b)| a.total_cmp(b))
            .ok_or("the spectrum is empty")?;

        let limit = self.0;
        let verdict = if amplitude > limit { "alarm" } else { "ok" };
        let hz = if amplitude > 0.0 { bin as f64 * bin_hz } else { 0.0 };
        writeln!(
            event.output(),
            r#"{{"verdict":"{verdict}","peak_hz":{hz:.1},"amplitude":{amplitude:.2},"limit":{limit}}}"#
        )?;
        event.set("content-type", "application/json");
        Ok(())
    }
}
