//! A request as an event. Its body is copied here, into the arena, and never again.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use tactus_model::{
    Failure, Problem, RunId, TraceParent, attributes, parse_time, show_size, show_time,
};
use tactus_mom::Event;
use tactus_shm::Buffer;
use tokio::time::{Instant, timeout, timeout_at};

use super::meter::LEAST_PROGRESS;
use super::{Source, cloudevents};
use crate::Workflow;

/// Asks for the time of each stage.
static TRACE: HeaderName = HeaderName::from_static("tactus-trace");
/// Gives one run a deadline of its own.
static DEADLINE: HeaderName = HeaderName::from_static("tactus-deadline");

/// How long to go on reading a body that was refused.
const DISCARD: Duration = Duration::from_secs(5);
/// A body that usually comes in the packet of its head.
const SMALL: u64 = 1024;
/// The most bytes in either kind of key.
const MAX_KEY: usize = 256;

/// Each with its name as people write it.
pub(super) static KEY: (HeaderName, &str) = (HeaderName::from_static("tactus-key"), "Tactus-Key");
pub(super) static IDEMPOTENCY_KEY: (HeaderName, &str) =
    (HeaderName::from_static("idempotency-key"), "Idempotency-Key");

/// `/invoke/NAME/rest` as the name and `/rest`.
pub(super) fn split_path(path: &str) -> Option<(&str, &str)> {
    let target = path.strip_prefix("/invoke/")?;
    Some(target.find('/').map_or((target, "/"), |slash| target.split_at(slash)))
}

/// The values of a header. Among the few that a request has, a scan is quicker than hashing a name.
pub(super) fn values<'a>(
    head: &'a Parts,
    name: &HeaderName,
) -> impl Iterator<Item = &'a HeaderValue> {
    head.headers.iter().filter(move |(other, _)| *other == name).map(|(_, value)| value)
}

pub(super) fn deadline(head: &Parts) -> Result<Option<Duration>, Problem> {
    let wrong = || {
        Problem::new(
            StatusCode::BAD_REQUEST,
            "Tactus-Deadline is a time with its unit, such as 5ms",
        )
    };
    let value = values(head, &DEADLINE).next();
    value.map(|value| value.to_str().ok().and_then(parse_time).ok_or_else(wrong)).transpose()
}

pub(super) fn key<'a>(
    head: &'a Parts,
    (name, shown): &(HeaderName, &str),
) -> Result<Option<&'a str>, Problem> {
    let mut values = values(head, name);
    let Some(value) = values.next() else { return Ok(None) };
    let text = str::from_utf8(value.as_bytes()).ok();
    let text = text.filter(|text| (1..=MAX_KEY).contains(&text.len()) && values.next().is_none());
    let detail = || format!("{shown} is given once, as 1 to {MAX_KEY} bytes of UTF-8 text");
    text.map(Some).ok_or_else(|| Problem::new(StatusCode::BAD_REQUEST, detail()))
}

/// When the workflow's bytes are used up, `make_room` says whether it has freed some.
pub(super) async fn read(
    head: &Parts,
    body: &mut impl Source,
    run: RunId,
    workflow: &impl Workflow,
    make_room: impl Fn() -> bool,
) -> Result<Event, Problem> {
    let mut encoded = encode(head, run, &workflow.plan().name);
    let is_structured = cloudevents::read_head(head, &mut encoded)?;
    if encoded.len() > attributes::MAX_SIZE {
        let detail = format!("the path and headers are over {}", show_size(attributes::MAX_SIZE));
        return Err(Problem::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, detail));
    }
    let mut body = read_body(body, workflow, &make_room).await?;
    if is_structured {
        let data = cloudevents::open_envelope(&body, &mut encoded)?;
        let mut draft = with_room(&make_room, || workflow.admission().draft(data.len()))?;
        with_room(&make_room, || draft.append(&data))?;
        body = draft.finish();
    }
    let attributes = with_room(&make_room, || workflow.admission().attach(&encoded))?;
    Ok(Event::new(attributes, body, values(head, &TRACE).next().is_some()))
}

fn with_room<T>(
    make_room: impl Fn() -> bool,
    mut attempt: impl FnMut() -> Result<T, Failure>,
) -> Result<T, Problem> {
    loop {
        match attempt() {
            Err(_) if make_room() => {}
            result => return result.map_err(|failure| failure.refusal()),
        }
    }
}

async fn read_body(
    body: &mut impl Source,
    workflow: &impl Workflow,
    make_room: impl Fn() -> bool,
) -> Result<Buffer, Problem> {
    let limits = [
        (workflow.admission().class_bytes(), "its class's `bytes`"),
        (workflow.plan().max_body, "`max_body`"),
    ];
    let (limit, name) = limits[0].min(limits[1]);
    let too_large = || {
        let detail = format!("the body is larger than {name}, which is {}", show_size(limit));
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
    };
    let ((least, within), mut window) = (LEAST_PROGRESS, None::<(usize, Instant)>);
    let stalled = |_| {
        let detail =
            format!("less than {} of the body came in {}", show_size(least), show_time(within));
        Problem::new(StatusCode::REQUEST_TIMEOUT, detail)
    };
    let announced = usize::try_from(body.size_hint().lower()).ok().filter(|&size| size <= limit);
    let announced = announced.ok_or_else(too_large)?;
    let mut draft = with_room(&make_room, || workflow.admission().draft(announced))?;
    while !body.is_end_stream() {
        let frame = match at_hand(body) {
            Poll::Ready(frame) => frame,
            Poll::Pending => {
                window.take_if(|&mut (from, _)| draft.size() >= from + least);
                let (_, until) =
                    *window.get_or_insert_with(|| (draft.size(), Instant::now() + within));
                Box::pin(timeout_at(until, body.frame())).await.map_err(stalled)?
            }
        };
        let Some(frame) = frame else { break };
        let frame = frame.map_err(|error| {
            Problem::new(StatusCode::BAD_REQUEST, format!("cannot read the body: {}", error.into()))
        })?;
        let Some(bytes) = frame.data_ref() else { continue };
        if draft.size() + bytes.len() > limit {
            return Err(too_large());
        }
        with_room(&make_room, || draft.append(bytes))?;
    }
    Ok(draft.finish())
}

/// The next frame, if it has come already. That is the usual case, and needs no timer.
fn at_hand<B: Source>(body: &mut B) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
    Pin::new(body).poll_frame(&mut Context::from_waker(Waker::noop()))
}

/// Reads and drops the rest of a body. Closing a socket on unread bytes resets it, and a client
/// that is still sending would then never see why it was refused.
pub(super) fn discard(mut body: impl Source) {
    // A small one has come with its head, and needs no task.
    if !body.is_end_stream() && body.size_hint().upper().is_some_and(|size| size <= SMALL) {
        drop(at_hand(&mut body));
    }
    if !body.is_end_stream() {
        let read_all =
            async move { while body.frame().await.is_some_and(|frame| frame.is_ok()) {} };
        tokio::task::spawn_local(timeout(DISCARD, read_all));
    }
}

fn encode(head: &Parts, run: RunId, workflow: &str) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(512);
    attributes::push_run(&mut encoded, run, workflow);
    let mut push = |key: &[u8], value: &[u8]| {
        attributes::push_text(&mut encoded, key, value);
    };

    push(b"method", head.method.as_str().as_bytes());
    push(b"path", split_path(head.uri.path()).map_or("/", |(_, rest)| rest).as_bytes());
    if let Some(query) = head.uri.query() {
        push(b"query", query.as_bytes());
    }
    if let Some(media_type) = values(head, &header::CONTENT_TYPE).next() {
        push(attributes::CONTENT_TYPE.as_bytes(), media_type.as_bytes());
    }
    // HTTP/2 carries the host in the URI, and a function should not have to know that.
    if let Some(host) = head.uri.authority() {
        push(b"header.host", host.as_str().as_bytes());
    }
    let mut headers = head.headers.iter().peekable();
    let mut entry = Vec::with_capacity(256);
    while let Some((name, value)) = headers.next() {
        entry.clear();
        entry.extend_from_slice(b"header.");
        entry.extend_from_slice(name.as_str().as_bytes());
        let key_len = entry.len();
        entry.extend_from_slice(value.as_bytes());
        while let Some((_, value)) = headers.next_if(|(next, _)| *next == name) {
            entry.extend_from_slice(if name == header::COOKIE { b"; " } else { b", " });
            entry.extend_from_slice(value.as_bytes());
        }
        let (key, value) = entry.split_at(key_len);
        push(key, value);
        if name == KEY.0 {
            push(attributes::KEY.as_bytes(), value);
        } else if name.as_str() == attributes::TRACE_PARENT && TraceParent::parse(value).is_some() {
            push(attributes::TRACE_PARENT.as_bytes(), value);
        }
    }
    encoded
}
