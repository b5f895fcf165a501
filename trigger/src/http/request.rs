//! A request as an event. Its body is copied here, into the arena, and never again.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Frame;
use hyper::header::{self, HeaderName};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use tactus_model::{
    Failure, Problem, RunId, TraceParent, attributes, parse_time, show_size, show_time,
};
use tactus_mom::Event;
use tactus_shm::Buffer;
use tokio::time::{Instant, timeout, timeout_at};

use super::meter::LEAST_PROGRESS;
use super::reply::{self, Payload};
use super::{Source, cloudevents};
use crate::Workflow;

/// Asks for the time of each stage.
const TRACE: HeaderName = HeaderName::from_static("tactus-trace");
/// Gives one run a deadline of its own.
const DEADLINE: HeaderName = HeaderName::from_static("tactus-deadline");

/// How long to go on reading a body that was refused.
const DISCARD: Duration = Duration::from_secs(5);
/// A body that usually comes in the packet of its head.
const SMALL: u64 = 1024;
/// The most bytes in either kind of key.
const MAX_KEY: usize = 256;

/// Each with its name as people write it.
pub(super) const KEY: (HeaderName, &str) = (HeaderName::from_static("tactus-key"), "Tactus-Key");
pub(super) const IDEMPOTENCY_KEY: (HeaderName, &str) =
    (HeaderName::from_static("idempotency-key"), "Idempotency-Key");

/// `/invoke/NAME/rest` as the name and `/rest`.
pub(super) fn split_path(path: &str) -> Option<(&str, &str)> {
    let target = path.strip_prefix("/invoke/")?;
    Some(target.find('/').map_or((target, "/"), |slash| target.split_at(slash)))
}

pub(super) fn deadline(head: &Parts) -> Result<Option<Duration>, Problem> {
    let wrong = || {
        Problem::new(
            StatusCode::BAD_REQUEST,
            "Tactus-Deadline is a time with its unit, such as 5ms",
        )
    };
    let value = head.headers.get(DEADLINE);
    value.map(|value| value.to_str().ok().and_then(parse_time).ok_or_else(wrong)).transpose()
}

pub(super) fn key<'a>(
    head: &'a Parts,
    (name, shown): (HeaderName, &str),
) -> Result<Option<&'a str>, Problem> {
    let mut values = head.headers.get_all(name).into_iter();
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
    let is_structured = cloudevents::read_head(&head.headers, &mut encoded)?;
    if encoded.len() > attributes::MAX_SIZE {
        let detail = format!("the path and headers are over {}", show_size(attributes::MAX_SIZE));
        return Err(Problem::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, detail));
    }
    let mut body = read_body(body, workflow, &make_room).await?;
    if is_structured {
        let data = cloudevents::unwrap(&body, &mut encoded)?;
        let mut draft = with_room(&make_room, || workflow.admission().draft(data.len()))?;
        with_room(&make_room, || draft.append(&data))?;
        body = draft.finish();
    }
    let attributes = with_room(&make_room, || workflow.admission().attach(&encoded))?;
    Ok(Event::new(attributes, body, head.headers.contains_key(TRACE)))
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
                timeout_at(until, body.frame()).await.map_err(stalled)?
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

pub(super) fn refuse(body: impl Source, why: &Problem) -> Response<Payload> {
    discard(body);
    reply::problem(why)
}

/// Reads and drops the rest of a body. Closing a socket on unread bytes resets it, and a client
/// that is still sending would then never see why it was refused.
pub(super) fn discard(mut body: impl Source) {
    // A small one has come with its head, and needs no task.
    if body.size_hint().upper().is_some_and(|size| size <= SMALL) {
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
    if let Some(media_type) = head.headers.get(header::CONTENT_TYPE) {
        push(attributes::CONTENT_TYPE.as_bytes(), media_type.as_bytes());
    }
    // HTTP/2 carries the host in the URI, and a function should not have to know that.
    if let Some(host) = head.uri.authority() {
        push(b"header.host", host.as_str().as_bytes());
    }
    let mut entry = Vec::with_capacity(256);
    for name in head.headers.keys() {
        entry.clear();
        entry.extend_from_slice(b"header.");
        entry.extend_from_slice(name.as_str().as_bytes());
        let key_len = entry.len();
        for (index, value) in head.headers.get_all(name).iter().enumerate() {
            if index > 0 {
                entry.extend_from_slice(if name == header::COOKIE { b"; " } else { b", " });
            }
            entry.extend_from_slice(value.as_bytes());
        }
        push(&entry[..key_len], &entry[key_len..]);
        if name == KEY.0 {
            push(attributes::KEY.as_bytes(), &entry[key_len..]);
        } else if name.as_str() == attributes::TRACE_PARENT
            && TraceParent::parse(&entry[key_len..]).is_some()
        {
            push(attributes::TRACE_PARENT.as_bytes(), &entry[key_len..]);
        }
    }
    encoded
}
