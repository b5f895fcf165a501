//! An error as HTTP carries it, on every port.

use http::{HeaderValue, header};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Problem details, as in RFC 9457.
#[derive(Debug, Clone, Default, Serialize, Deserialize, thiserror::Error, JsonSchema)]
#[serde(default)]
#[error("{detail}")]
pub struct Problem {
    /// The HTTP status.
    pub status: u16,
    /// That status's name.
    pub title: String,
    /// What happened.
    pub detail: String,
    /// The stage in which a run ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// The id of that run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// In how many seconds to try again.
    #[serde(skip)]
    pub retry_after: Option<u64>,
}

impl Problem {
    /// Its media type.
    pub const CONTENT_TYPE: &str = "application/problem+json";

    /// A problem that concerns no run.
    pub fn new(status: http::StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default().into();
        Self { status: status.as_u16(), title, detail: detail.into(), ..Self::default() }
    }

    /// There is no workflow called `name`.
    pub fn no_workflow(name: &str) -> Self {
        Self::new(http::StatusCode::NOT_FOUND, format!("no workflow is named `{name}`"))
    }

    /// As a response.
    pub fn response(&self) -> http::Response<Vec<u8>> {
        let mut body = serde_json::to_vec(self).unwrap_or_default();
        body.push(b'\n');
        let mut response = http::Response::new(body);
        *response.status_mut() = self.status.try_into().unwrap_or(http::StatusCode::BAD_GATEWAY);
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(Self::CONTENT_TYPE));
        if self.status == 401 {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        headers.extend(self.retry_after.map(|seconds| (header::RETRY_AFTER, seconds.into())));
        response
    }
}
