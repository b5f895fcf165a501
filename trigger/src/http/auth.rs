//! Bearer tokens: a workflow's, and the control port's.

use std::sync::Arc;

use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use subtle::ConstantTimeEq;

/// What a caller must show.
#[derive(Clone)]
pub struct Credential(Arc<str>);

/// Marks a request that has shown the node's own token, which opens every workflow.
#[derive(Debug, Clone, Copy)]
pub struct Trusted;

impl Credential {
    /// A header cannot start or end with white space, so neither does this.
    pub fn new(token: &str) -> Self {
        Self(token.trim().into())
    }

    /// Whether `headers` have it. It is taken out of them, so that no function ever sees it.
    pub fn take_from(&self, headers: &mut HeaderMap) -> bool {
        let Some(value) = headers.remove(AUTHORIZATION) else { return false };
        value.as_bytes().split_at_checked("Bearer ".len()).is_some_and(|(scheme, offered)| {
            let is_same = offered.trim_ascii().ct_eq(self.0.as_bytes());
            scheme.eq_ignore_ascii_case(b"Bearer ") && !self.0.is_empty() && is_same.into()
        })
    }
}
