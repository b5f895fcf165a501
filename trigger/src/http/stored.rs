//! Async runs: storing an event, and `/runs/ID`.

use bytes::Bytes;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Response, StatusCode};
use tactus_model::{Problem, Record, RunId, Status, Timestamp};
use tactus_mom::backend::{Backend, Intake, Stored};
use tactus_mom::lend;

use super::reply::{self, Payload};
use super::{Source, request};
use crate::Workflow;

static PREFER: HeaderName = HeaderName::from_static("prefer");
const APPLIED: HeaderName = HeaderName::from_static("preference-applied");
const RESPOND_ASYNC: &str = "respond-async";

/// Whether the caller would rather not wait, as RFC 7240 has it say so.
pub(super) fn is_preferred(head: &Parts) -> bool {
    let values = request::values(head, &PREFER).map(HeaderValue::as_bytes);
    let mut words = values.flat_map(|value| value.split(|c| b",;=".contains(c)));
    words.any(|word| word.trim_ascii().eq_ignore_ascii_case(RESPOND_ASYNC.as_bytes()))
}

/// Answers once the event is stored.
pub(super) async fn accept(
    workflow: &impl Workflow,
    backend: &dyn Backend,
    head: &Parts,
    body: &mut impl Source,
) -> Result<Response<Payload>, Problem> {
    let (plan, run) = (workflow.plan(), RunId::sortable(Timestamp::now(), rand::random()));
    let idempotency_key = request::key(head, &request::IDEMPOTENCY_KEY)?.map(String::from);
    let event = request::read(head, body, run, workflow, || false).await?;
    let intake = Intake {
        run,
        workflow: plan.name.clone(),
        accepted: Timestamp::now(),
        idempotency_key,
        terms: plan.terms,
        auth: plan.auth.is_some(),
        event: Stored { attributes: lend(event.attributes), body: lend(event.body) },
    };
    let record = backend.accept(intake).await?;
    let mut response = describe(&record, StatusCode::ACCEPTED);
    let location = format!("/runs/{}", record.run).try_into().ok();
    response.headers_mut().extend(location.map(|path| (header::LOCATION, path)));
    response.headers_mut().insert(APPLIED, HeaderValue::from_static(RESPOND_ASYNC));
    Ok(response)
}

/// Answers a request for `/runs/` and then `path`, if `admit` lets it see that run.
pub(super) async fn show(
    backend: &dyn Backend,
    method: &Method,
    path: &str,
    admit: impl FnOnce(&Record) -> Result<(), Problem>,
) -> Result<Response<Payload>, Problem> {
    if !matches!(*method, Method::GET | Method::HEAD) {
        let mut response = reply::problem(&Problem::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "a run can only be read here",
        ));
        response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
        return Ok(response);
    }
    let (id, wants_output) = path.strip_suffix("/output").map_or((path, false), |id| (id, true));
    let run = id.parse()?;
    let record = backend.find(run).await?;
    admit(&record)?;
    let response = match record.status {
        _ if !wants_output => return Ok(describe(&record, StatusCode::OK)),
        Status::Succeeded if record.dropped => reply::empty(StatusCode::NO_CONTENT),
        Status::Succeeded => {
            let (_, Stored { attributes, body }) = backend.read(run).await?;
            reply::success(Payload::Bytes(body), &attributes, HeaderMap::new())
                .map_err(|failure| failure.refusal())?
        }
        _ => reply::problem(&record.error.unwrap_or_else(|| Problem {
            retry_after: Some(1),
            ..Problem::new(StatusCode::CONFLICT, format!("run {run} has not ended yet"))
        })),
    };
    Ok(reply::of_run(response, run))
}

fn describe(record: &Record, status: StatusCode) -> Response<Payload> {
    let mut json = serde_json::to_vec(record).unwrap_or_default();
    json.push(b'\n');
    let mut response = reply::empty(status).map(|_| Payload::Bytes(Bytes::from(json)));
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply::of_run(response, record.run)
}
