//! One request, from its first byte to its reply.

use std::time::Instant;

use hyper::header::HeaderValue;
use hyper::{Request, Response};
use tactus_model::RunId;

use super::reply::{self, Payload};
use super::{Source, request};
use crate::Workflow;

pub(super) async fn invoke(
    workflow: &impl Workflow,
    request: Request<impl Source>,
) -> Response<Payload> {
    let (plan, run) = (workflow.plan(), RunId::new(rand::random()));
    let (head, mut body) = request.into_parts();
    let (event, deadline) = match request::read(&head, &mut body, run, workflow).await {
        Ok(read) => read,
        Err(problem) => {
            request::discard(body);
            return reply::problem(&problem);
        }
    };
    let traced = head.headers.contains_key(request::TRACE).then(Instant::now);
    // Hyper reuses its read buffer once nothing points into it.
    drop((head, body));
    let from_request = event.attributes.len();
    let result = workflow.submit(run, event, deadline).await;
    let split =
        traced.zip(result.as_ref().ok()).map(|(began, output)| output.split(began.elapsed()));
    let mut response =
        result.and_then(|output| reply::success(output, from_request)).unwrap_or_else(|failure| {
            let mut problem = reply::explain(&failure);
            problem.stage = failure.stage.map(|stage| plan.stages[stage].name.clone());
            problem.run = Some(run.to_string());
            reply::problem(&problem)
        });
    response.headers_mut().extend(split.and_then(|split| reply::timing(&split, plan)));
    if let Ok(run) = HeaderValue::from_bytes(run.as_bytes()) {
        response.headers_mut().insert(reply::RUN, run);
    }
    response
}
