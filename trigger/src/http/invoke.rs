//! One request, from its first byte to its reply.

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
    let event = match request::read(&head, &mut body, run, workflow).await {
        Ok(event) => event,
        Err(problem) => {
            request::discard(body);
            return reply::problem(&problem);
        }
    };
    // Hyper reuses its read buffer once nothing points into it.
    drop((head, body));
    let from_request = event.attributes.len();
    let result = workflow.submit(run, event).await;
    let mut response =
        result.and_then(|output| reply::success(output, from_request)).unwrap_or_else(|failure| {
            let mut problem = reply::explain(&failure);
            problem.stage = failure.stage.map(|stage| plan.stages[stage].name.clone());
            problem.run = Some(run.to_string());
            reply::problem(&problem)
        });
    if let Ok(run) = HeaderValue::from_bytes(run.as_bytes()) {
        response.headers_mut().insert(reply::RUN, run);
    }
    response
}
