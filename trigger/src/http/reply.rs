//! A run's result as a response. Its body goes to the socket straight from the arena.

use bytes::{Buf, Bytes};
use http_body_util::Full;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, Response, StatusCode};
use tactus_model::attributes::{self, ReplyPart};
use tactus_model::{Cause, Failure, Plan, Problem, RunId};
use tactus_shm::Buffer;
use tactus_telemetry::Split;

const RUN: HeaderName = HeaderName::from_static("tactus-run");
const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");

pub(super) enum Payload {
    Arena { buffer: Buffer, sent: usize },
    Bytes(Bytes),
}

impl Buf for Payload {
    fn remaining(&self) -> usize {
        self.chunk().len()
    }

    fn chunk(&self) -> &[u8] {
        match self {
            Self::Arena { buffer, sent } => &buffer[*sent..],
            Self::Bytes(bytes) => bytes,
        }
    }

    fn advance(&mut self, count: usize) {
        match self {
            Self::Arena { sent, .. } => *sent += count,
            Self::Bytes(bytes) => bytes.advance(count),
        }
    }
}

/// An output, shaped by the attributes that the stages set. `headers` is an empty map to use.
pub(super) fn success(
    body: Payload,
    set_by_stages: &[u8],
    headers: HeaderMap,
) -> Result<Response<Payload>, Failure> {
    let mut response = Response::new(body);
    *response.headers_mut() = headers;
    let bytes = HeaderValue::from_static("application/octet-stream");
    response.headers_mut().insert(header::CONTENT_TYPE, bytes);
    for (key, value) in attributes::entries(set_by_stages) {
        apply(&mut response, key, value).map_err(|why| {
            let detail =
                format!("cannot set the attribute {:?}: {why}", String::from_utf8_lossy(key));
            Failure { cause: Cause::Failed, stage: None, detail }
        })?;
    }
    Ok(response)
}

fn apply(response: &mut Response<Payload>, key: &[u8], value: &[u8]) -> Result<(), &'static str> {
    let added = match ReplyPart::of(key, value)? {
        ReplyPart::None => return Ok(()),
        ReplyPart::Status(status) => {
            *response.status_mut() = status;
            return Ok(());
        }
        // The one header whose values cannot be joined into one line.
        ReplyPart::Header(name, value) if name == header::SET_COOKIE => {
            response.headers_mut().try_append(name, value).map(drop)
        }
        ReplyPart::Header(name, value) => response.headers_mut().try_insert(name, value).map(drop),
    };
    added.map_err(|_| "there are too many headers")
}

/// Where a run's time went, in milliseconds. No stage's name has a dot.
pub(super) fn timing(split: &Split, plan: &Plan) -> Option<(HeaderName, HeaderValue)> {
    let stages =
        split.stages.iter().filter_map(|&(id, time)| Some((&*plan.stages.get(id)?.name, time)));
    let parts = [("tactus.queue", split.queue), ("tactus.transport", split.transport)]
        .into_iter()
        .chain(stages);
    let parts: Vec<_> =
        parts.map(|(name, time)| format!("{name};dur={:.6}", time.as_secs_f64() * 1e3)).collect();
    Some((SERVER_TIMING, parts.join(", ").try_into().ok()?))
}

/// Leaves out a body that HTTP forbids. Hyper does so for HTTP/1.1, but not for HTTP/2.
pub(super) fn frame(mut response: Response<Payload>, only_head: bool) -> Response<Full<Payload>> {
    let bodiless = matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    if only_head && !bodiless {
        let length = response.body().remaining().into();
        response.headers_mut().insert(header::CONTENT_LENGTH, length);
    }
    response.map(|body| if only_head || bodiless { Full::default() } else { Full::new(body) })
}

pub(super) fn empty(status: StatusCode) -> Response<Payload> {
    let mut response = Response::new(Payload::Bytes(Bytes::new()));
    *response.status_mut() = status;
    response
}

pub(super) fn of_run(mut response: Response<Payload>, run: RunId) -> Response<Payload> {
    if let Ok(run) = HeaderValue::from_bytes(run.as_bytes()) {
        response.headers_mut().insert(RUN, run);
    }
    response
}

pub(super) fn problem(problem: &Problem) -> Response<Payload> {
    problem.response().map(|body| Payload::Bytes(body.into()))
}

/// As the last bytes on a connection that has no request to answer.
pub(super) fn raw(problem: &Problem) -> Vec<u8> {
    let (body, Problem { status, title, .. }) = (problem.response().into_body(), problem);
    let (media_type, len) = (Problem::CONTENT_TYPE, body.len());
    let head = format!(
        "HTTP/1.1 {status} {title}\r\nconnection: close\r\ncontent-type: {media_type}\r\ncontent-length: {len}\r\n\r\n"
    );
    [head.into_bytes(), body].concat()
}
