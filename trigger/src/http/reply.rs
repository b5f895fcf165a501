//! A run's result as a response. Its body goes to the socket straight from the arena.

use bytes::{Buf, Bytes};
use http_body_util::Full;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};
use tactus_model::{Cause, Failure, Problem, attributes};
use tactus_mom::Event;
use tactus_shm::Buffer;

pub(super) const RUN: HeaderName = HeaderName::from_static("tactus-run");
const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");

/// Headers that frame the response or steer the connection, which only the server may write.
const RESERVED: [&str; 7] =
    ["connection", "content-length", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];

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

/// The first `from_request` bytes of the attributes came from the caller, and shape nothing: the
/// type of a request says nothing about the type of its answer.
pub(super) fn success(output: Event, from_request: usize) -> Result<Response<Payload>, Failure> {
    let mut response = Response::new(Payload::Arena { buffer: output.body, sent: 0 });
    let bytes = HeaderValue::from_static("application/octet-stream");
    response.headers_mut().insert(header::CONTENT_TYPE, bytes);
    // A private copy, so that no worker can change a header after it was checked.
    let set_by_stages = output.attributes.get(from_request..).unwrap_or_default().to_vec();
    for (key, value) in attributes::entries(&set_by_stages) {
        apply(&mut response, key, value).ok_or_else(|| {
            let [key, value] = [key, value].map(String::from_utf8_lossy);
            let detail = format!("a stage set `{key}` to {value:?}, which a reply cannot carry");
            Failure { cause: Cause::Failed, stage: None, detail }
        })?;
    }
    Ok(response)
}

fn apply(response: &mut Response<Payload>, key: &[u8], value: &[u8]) -> Option<()> {
    let name = if key == attributes::CONTENT_TYPE.as_bytes() {
        header::CONTENT_TYPE
    } else if let Some(name) = key.strip_prefix(b"response.header.") {
        HeaderName::from_bytes(name).ok().filter(|name| !RESERVED.contains(&name.as_str()))?
    } else if key == b"response.status" {
        let status = StatusCode::from_bytes(value).ok();
        *response.status_mut() = status.filter(|status| (200..600).contains(&status.as_u16()))?;
        return Some(());
    } else if key == attributes::TIMING.as_bytes() {
        let (stage, nanoseconds) = str::from_utf8(value).ok()?.split_once(' ')?;
        let timing = format!("{stage};dur={:.6}", nanoseconds.parse::<u64>().ok()? as f64 / 1e6);
        response.headers_mut().try_append(SERVER_TIMING, timing.try_into().ok()?).ok()?;
        return Some(());
    } else {
        return Some(());
    };
    let (headers, value) = (response.headers_mut(), HeaderValue::from_bytes(value).ok()?);
    // The one header whose values cannot be joined into one line.
    if name == header::SET_COOKIE {
        headers.try_append(name, value).ok().map(drop)
    } else {
        headers.try_insert(name, value).ok().map(drop)
    }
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

pub(super) fn explain(failure: &Failure) -> Problem {
    let status = match failure.cause {
        Cause::Busy => StatusCode::TOO_MANY_REQUESTS,
        Cause::Failed => StatusCode::BAD_GATEWAY,
        Cause::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Cause::TimedOut => StatusCode::GATEWAY_TIMEOUT,
    };
    Problem::new(status, &failure.detail)
}

pub(super) fn problem(problem: &Problem) -> Response<Payload> {
    problem.response().map(|body| Payload::Bytes(body.into()))
}
