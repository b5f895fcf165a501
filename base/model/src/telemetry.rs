//! The `[telemetry]` table of the node file.

use http::Uri;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::mistake::Mistake;
use crate::spanned::Spanned;

/// What a node records beside its counters.
#[derive(Debug, Clone, PartialEq)]
pub struct Telemetry {
    /// Whether it keeps histograms of the times of runs and stages.
    pub histograms: bool,
    /// Where it posts traces.
    pub otlp: Option<Uri>,
    /// The share of the runs that it traces, among those that come with no trace context.
    pub sample: f64,
}

#[derive(Deserialize, Default, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [telemetry] table")]
pub(crate) struct TelemetryTable {
    /// Whether to keep histograms of the times of runs and stages.
    histograms: Option<bool>,
    /// The OTLP/HTTP address of a collector of traces.
    otlp: Option<Spanned<String>>,
    /// The share of the runs to trace, among those that come with no trace context.
    sample: Option<Spanned<f64>>,
}

impl TelemetryTable {
    pub fn check(self) -> Result<Telemetry, Mistake> {
        if let Some(sample) = self.sample.as_ref().filter(|it| !(0.0..=1.0).contains(it.get_ref()))
        {
            return Err(Mistake::new(
                sample.span(),
                "`sample` is out of range",
                "give a share from 0.0 to 1.0",
            ));
        }
        let traces = |base: Spanned<String>| {
            let url = base.get_ref().trim().trim_end_matches('/').trim_end_matches("/v1/traces");
            let url = format!("{url}/v1/traces").parse().ok();
            url.filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https"))).ok_or_else(
                || {
                    Mistake::new(
                        base.span(),
                        "this is no URL",
                        r#"write it as "http://127.0.0.1:4318""#,
                    )
                },
            )
        };
        Ok(Telemetry {
            histograms: self.histograms.unwrap_or(true),
            otlp: self.otlp.map(traces).transpose()?,
            sample: self.sample.map_or(1.0, Spanned::into_inner),
        })
    }
}
