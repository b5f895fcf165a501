//! One request, from its first byte to its reply.

use std::time::Instant;

use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use tactus_engine::Submission;
use tactus_model::{Problem, RunId};
use tactus_mom::Key;

use super::reply::{self, Payload};
use super::{Source, request};
use crate::{Until, Workflow};

/// Runs the event while the caller waits.
pub(super) async fn invoke(
    workflow: &impl Workflow,
    head: Parts,
    mut body: impl Source,
    key: Option<Key>,
) -> Response<Payload> {
    let (plan, run) = (workflow.plan(), RunId::new(rand::random()));
    let read = async {
        workflow.screen().map_err(|failure| failure.refusal())?;
        let deadline = request::deadline(&head)?;
        Ok::<_, Problem>(Submission {
            event: request::read(&head, &mut body, run, workflow, || workflow.make_room()).await?,
            deadline,
            key,
            due: None,
        })
    };
    let submission = match read.await {
        Ok(submission) => submission,
        Err(problem) => return request::refuse(body, &problem),
    };
    let traced = submission.event.timed.then(Instant::now);
    // Hyper reuses its read buffer once nothing points into it.
    drop((head, body));
    // What came from the caller shapes nothing: the type of a request says nothing of its answer's.
    let from_request = submission.event.attributes.len();
    let (mut split, result) = (None, workflow.submit(run, submission, Until::Ended).await);
    let response = result.and_then(|output| {
        let Some(output) = output else { return Ok(reply::empty(StatusCode::NO_CONTENT)) };
        split = traced.map(|began| output.split(began.elapsed()));
        // A private copy, so that no worker can change a header after it was checked.
        let set_by_stages = output.attributes.get(from_request..).unwrap_or_default().to_vec();
        reply::success(Payload::Arena { buffer: output.body, sent: 0 }, &set_by_stages)
    });
    let mut response =
        response.unwrap_or_else(|failure| reply::problem(&failure.problem(plan, run)));
    response.headers_mut().extend(split.and_then(|split| reply::timing(&split, plan)));
    reply::of_run(response, run)
}
