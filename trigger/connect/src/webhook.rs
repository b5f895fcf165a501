//! A webhook as a sink. Each output is a CloudEvent in binary mode, whose id is that of its run.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderName};
use tactus_model::attributes;
use tactus_mom::backend::Stored;

use crate::sinks::{Outlet, attribute};
use crate::{Access, Poster, Result, text};

pub(crate) struct Webhook {
    poster: Poster,
    authorization: Option<String>,
}

impl Webhook {
    pub fn new(url: &str, access: Access) -> Result<Self> {
        let authorization = access.login.map(|login| match login.contains(':') {
            true => format!("Basic {}", BASE64_STANDARD.encode(login)),
            false => format!("Bearer {login}"),
        });
        Ok(Self { poster: Poster::new(url.parse().map_err(text)?, access.tls), authorization })
    }
}

impl Outlet for Webhook {
    const BATCH: usize = 1;

    async fn send(&mut self, events: &[Stored]) -> Result {
        for event in events {
            let name = HeaderName::from_static;
            let headers = [
                (
                    CONTENT_TYPE,
                    attribute(event, attributes::CONTENT_TYPE)
                        .or(Some("application/octet-stream".into())),
                ),
                (AUTHORIZATION, self.authorization.clone()),
                (name("ce-specversion"), Some("1.0".into())),
                (name("ce-id"), attribute(event, attributes::RUN)),
                (
                    name("ce-source"),
                    attribute(event, attributes::WORKFLOW)
                        .map(|workflow| format!("/tactus/{workflow}")),
                ),
                (name("ce-type"), Some("tactus.output".into())),
                (name(attributes::TRACE_PARENT), attribute(event, attributes::TRACE_PARENT)),
            ];
            let headers = headers
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?.try_into().ok()?)));
            self.poster.post(HeaderMap::from_iter(headers), event.body.clone()).await?;
        }
        Ok(())
    }
}
