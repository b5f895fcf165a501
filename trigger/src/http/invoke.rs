//! One request, from its first byte to its reply.

use std::mem;
use std::time::Instant;

use hyper::http::request::Parts;
use hyper::{Response, StatusCode, Uri};
use tactus_engine::Submission;
use tactus_model::{Problem, RunId};
use tactus_mom::Key;

use super::reply::{self, Payload};
use super::{Source, request};
use crate::{Until, Workflow};

/// Runs the event while the caller waits.
pub(super) async fn invoke(
    workflow: &impl Workflow,
    head: &mut Parts,
    body: &mut impl Source,
    key: Option<Key>,
) -> Result<Response<Payload>, Problem> {
    let (plan, run) = (workflow.plan(), RunId::new(rand::random()));
    workflow.screen().map_err(|failure| failure.refusal())?;
    let deadline = request::deadline(head)?;
    let (traced, from_request, result) = {
        let event = request::read(head, body, run, workflow, || workflow.make_room()).await?;
        // Hyper reuses its read buffer once nothing points into it.
        head.headers.clear();
        head.uri = Uri::default();
        // What came from the caller shapes nothing: the type of a request says nothing of its answer's.
        let (traced, from_request) = (event.timed.then(Instant::now), event.attributes.len());
        let submission = Submission { event, deadline, key, due: None };
        (traced, from_request, workflow.submit(run, submission, Until::Ended))
    };
    let response = match result.await {
        Ok(Some(output)) => {
            let timing =
                traced.and_then(|began| reply::timing(&output.split(began.elapsed()), plan));
            // A private copy, so that no worker can change a header after it was checked.
            let set_by_stages = output.attributes.get(from_request..).unwrap_or_default().to_vec();
            let body = Payload::Arena { buffer: output.body, sent: 0 };
            let mut response = reply::success(body, &set_by_stages, mem::take(&mut head.headers))
                .unwrap_or_else(|failure| reply::problem(&failure.problem(plan, run)));
            if let Some((name, value)) = timing {
                response.headers_mut().append(name, value);
            }
            response
        }
        Ok(None) => reply::empty(StatusCode::NO_CONTENT),
        Err(failure) => reply::problem(&failure.problem(plan, run)),
    };
    Ok(reply::of_run(response, run))
}
