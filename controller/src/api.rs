//! The REST API on the control port.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::rejection::{BytesRejection, JsonRejection, PathRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Json, Path, Query, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use serde::Deserialize;

use tactus_model::{Bundle, Digest, Listing, Problem, Record, Selection, Status};
use tactus_trigger::http::{Credential, Trusted};

use crate::wire::{self, Logs, Secret, Workflow};
use crate::{Controller, Node};

/// Enough for the most files, with long paths.
const MAX_JSON: usize = 32 << 20;

/// The API, with the node's `own` routes beside it. Every request needs `token`.
pub fn router<N: Node>(controller: Controller<N>, token: String, own: Router) -> Router {
    Router::new()
        .route("/v1/node", get(node))
        .route("/v1/node/reload", post(reload))
        .route("/v1/workflows", get(list).post(deploy))
        .route("/v1/workflows/{name}", get(describe).delete(remove))
        .route("/v1/workflows/{name}/logs", get(logs))
        .route("/v1/workflows/{name}/promote", post(promote))
        .route("/v1/workflows/{name}/rollback", post(rollback))
        .route("/v1/runs", get(runs))
        .route("/v1/runs/{run}", delete(discard))
        .route("/v1/runs/{run}/input", get(input))
        .route("/v1/runs/{run}/replay", post(replay))
        .route("/v1/secrets", get(secrets))
        .route("/v1/secrets/{name}", put(set_secret).delete(remove_secret))
        .route("/v1/artifacts/{digest}", put(upload).head(has_artifact))
        .with_state(Arc::new(controller))
        .merge(own)
        .fallback(async || Refusal(Problem::new(StatusCode::NOT_FOUND, "the API has no such path")))
        .layer(DefaultBodyLimit::max(MAX_JSON))
        .layer(middleware::from_fn_with_state(Credential::new(&token), authorize))
}

struct Refusal(Problem);

type Answer<T> = Result<T, Refusal>;
type Control<N> = State<Arc<Controller<N>>>;

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        self.0.response().map(Body::from)
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

/// Axum's own refusals are plain text.
macro_rules! as_problem {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for Refusal {
            fn from(rejection: $rejection) -> Self {
                Self(Problem::new(rejection.status(), rejection.body_text()))
            }
        }
    )*};
}
as_problem!(BytesRejection, JsonRejection, PathRejection, QueryRejection);

async fn authorize(token: State<Credential>, mut request: Request, next: Next) -> Answer<Response> {
    if token.take_from(request.headers_mut()) {
        request.extensions_mut().insert(Trusted);
        return Ok(next.run(request).await);
    }
    let detail = "this port needs the node's token, as `Authorization: Bearer TOKEN`";
    Err(Problem::new(StatusCode::UNAUTHORIZED, detail).into())
}

/// Lets a change finish even if its client hangs up, which would drop it halfway.
async fn to_the_end<T: Send + 'static>(
    change: impl Future<Output = Result<T, Problem>> + Send + 'static,
) -> Answer<T> {
    let broken = |error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}"));
    Ok(tokio::spawn(change).await.map_err(broken)??)
}

async fn node<N: Node>(controller: Control<N>) -> Json<wire::Node> {
    Json(controller.node.describe())
}

async fn reload<N: Node>(controller: Control<N>) -> Answer<Json<wire::Node>> {
    Ok(Json(to_the_end(async move { controller.reload().await }).await?))
}

async fn list<N: Node>(controller: Control<N>) -> Json<Vec<Workflow>> {
    Json(controller.list())
}

async fn describe<N: Node>(controller: Control<N>, name: Path<String>) -> Answer<Json<Workflow>> {
    Ok(Json(controller.describe(&name)?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rollout {
    canary: Option<u8>,
}

async fn deploy<N: Node>(
    controller: Control<N>,
    rollout: Result<Query<Rollout>, QueryRejection>,
    bundle: Result<Json<Bundle>, JsonRejection>,
) -> Answer<(StatusCode, Json<Workflow>)> {
    let (Json(bundle), canary) = (bundle?, rollout?.canary);
    let workflow = to_the_end(async move { controller.deploy(bundle, canary).await }).await?;
    Ok((StatusCode::CREATED, Json(workflow)))
}

async fn promote<N: Node>(
    controller: Control<N>,
    Path(name): Path<String>,
) -> Answer<Json<Workflow>> {
    Ok(Json(to_the_end(async move { controller.promote(name).await }).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Destination {
    to: Option<u64>,
}

async fn rollback<N: Node>(
    controller: Control<N>,
    Path(name): Path<String>,
    destination: Result<Query<Destination>, QueryRejection>,
) -> Answer<Json<Workflow>> {
    let to = destination?.to;
    Ok(Json(to_the_end(async move { controller.rollback(name, to).await }).await?))
}

async fn remove<N: Node>(controller: Control<N>, Path(name): Path<String>) -> Answer<StatusCode> {
    to_the_end(async move { controller.remove(name).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Position {
    #[serde(default)]
    after: u64,
}

async fn logs<N: Node>(
    controller: Control<N>,
    name: Path<String>,
    position: Result<Query<Position>, QueryRejection>,
) -> Answer<Json<Logs>> {
    controller.current(&name)?;
    Ok(Json(controller.node.logs(&name, position?.after)))
}

async fn runs<N: Node>(
    controller: Control<N>,
    selection: Result<Query<Selection>, QueryRejection>,
) -> Answer<Json<Listing>> {
    let Query(selection) = selection?;
    if selection.limit > Some(Selection::MAX_LIMIT) {
        let detail = format!("`limit` may be up to {}", Selection::MAX_LIMIT);
        return Err(Problem::new(StatusCode::BAD_REQUEST, detail).into());
    }
    let (name, listing) = (selection.workflow.clone(), controller.backend.list(selection).await?);
    // A workflow that was removed is known for as long as it has runs.
    if let Some(name) =
        name.filter(|_| listing.unfinished + listing.succeeded + listing.failed == 0)
    {
        controller.current(&name)?;
    }
    Ok(Json(listing))
}

async fn input<N: Node>(controller: Control<N>, run: Path<String>) -> Answer<Body> {
    let (record, event) = controller.backend.read(run.parse()?).await?;
    if record.status == Status::Succeeded {
        let detail = format!("run {} has succeeded, so only its output is kept", record.run);
        return Err(Problem::new(StatusCode::GONE, detail).into());
    }
    Ok(event.body.into())
}

async fn replay<N: Node>(controller: Control<N>, run: Path<String>) -> Answer<Json<Record>> {
    let Record { run, workflow, .. } = controller.backend.find(run.parse()?).await?;
    let removed = |_| {
        Problem::new(
            StatusCode::CONFLICT,
            format!("run {run} cannot be replayed until `{workflow}` is deployed again"),
        )
    };
    let max_age = controller.current(&workflow).map_err(removed)?.stable.plan.max_age;
    Ok(Json(controller.backend.replay(run, max_age).await?))
}

async fn discard<N: Node>(controller: Control<N>, run: Path<String>) -> Answer<StatusCode> {
    controller.backend.discard(run.parse()?).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn secrets<N: Node>(controller: Control<N>) -> Answer<Json<Vec<Secret>>> {
    Ok(Json(controller.secrets().await?))
}

async fn set_secret<N: Node>(
    controller: Control<N>,
    Path(name): Path<String>,
    value: Result<Bytes, BytesRejection>,
) -> Answer<Json<Secret>> {
    let value = value?.into();
    Ok(Json(to_the_end(async move { controller.set_secret(name, value).await }).await?))
}

async fn remove_secret<N: Node>(
    controller: Control<N>,
    Path(name): Path<String>,
) -> Answer<StatusCode> {
    to_the_end(async move { controller.remove_secret(name).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn has_artifact<N: Node>(
    controller: Control<N>,
    digest: Result<Path<Digest>, PathRejection>,
) -> Answer<StatusCode> {
    let (Path(digest), artifacts) = (digest?, &controller.artifacts);
    artifacts.promise(&digest);
    Ok(if artifacts.contains(&digest) { StatusCode::OK } else { StatusCode::NOT_FOUND })
}

async fn upload<N: Node>(
    controller: Control<N>,
    digest: Result<Path<Digest>, PathRejection>,
    body: Body,
) -> Answer<StatusCode> {
    controller.artifacts.store(&digest?.0, body).await?;
    Ok(StatusCode::NO_CONTENT)
}
