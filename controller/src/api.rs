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
use futures_util::TryStreamExt;
use serde::Deserialize;
use tactus_model::{Bundle, Digest, Listing, Problem, Record, Selection, Status};
use tactus_trigger::http::{Credential, Trusted};

use crate::wire::{self, Drained, Logs, Peer, Secret, Workflow};
use crate::{Controller, Fleet, Node};

/// Enough for the most files, with long paths.
const MAX_JSON: usize = 32 << 20;

/// The API, with the node's `own` routes beside it. Every request needs `token`.
pub fn router<F: Fleet>(controller: Controller<F>, token: String, own: Router) -> Router {
    let controller = Arc::new(controller);
    let changes = Router::new()
        .route("/v1/nodes/{name}", delete(forget))
        .route("/v1/nodes/{name}/drain", post(drain).delete(resume))
        .route("/v1/workflows", post(deploy))
        .route("/v1/workflows/{name}", delete(remove))
        .route("/v1/workflows/{name}/promote", post(promote))
        .route("/v1/workflows/{name}/rollback", post(rollback))
        .route("/v1/runs/{run}", delete(discard))
        .route("/v1/runs/{run}/replay", post(replay))
        .route("/v1/secrets/{name}", put(set_secret).delete(remove_secret))
        .route("/v1/artifacts/{digest}", put(upload).head(has_artifact))
        .route_layer(middleware::from_fn_with_state(controller.clone(), check_role));
    Router::new()
        .route("/v1/openapi.json", get(async || Json(crate::openapi::document())))
        .route("/v1/node", get(node))
        .route("/v1/node/reload", post(reload))
        .route("/v1/nodes", get(nodes))
        .route("/v1/workflows", get(list))
        .route("/v1/workflows/{name}", get(describe))
        .route("/v1/workflows/{name}/logs", get(logs))
        .route("/v1/runs", get(runs))
        .route("/v1/runs/{run}/input", get(input))
        .route("/v1/secrets", get(secrets))
        .merge(changes)
        .with_state(controller)
        .merge(own)
        .fallback(async || Refusal(Problem::new(StatusCode::NOT_FOUND, "the API has no such path")))
        .layer(DefaultBodyLimit::max(MAX_JSON))
        .layer(middleware::from_fn_with_state(Credential::new(&token), authorize))
}

struct Refusal(Problem);

type Answer<T> = Result<T, Refusal>;
type Control<F> = State<Arc<Controller<F>>>;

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

async fn check_role<F: Fleet>(
    controller: Control<F>,
    request: Request,
    next: Next,
) -> Answer<Response> {
    controller.check_role()?;
    Ok(next.run(request).await)
}

/// Lets a change finish even if its client hangs up, which would drop it halfway.
async fn to_the_end<T: Send + 'static>(
    change: impl Future<Output = Result<T, Problem>> + Send + 'static,
) -> Answer<T> {
    let broken = |error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}"));
    Ok(tokio::spawn(change).await.map_err(broken)??)
}

async fn node<F: Fleet>(controller: Control<F>) -> Json<wire::Node> {
    Json(controller.node().describe())
}

async fn reload<F: Fleet>(controller: Control<F>) -> Answer<Json<wire::Node>> {
    Ok(Json(to_the_end(async move { controller.reload().await }).await?))
}

async fn nodes<F: Fleet>(controller: Control<F>) -> Json<Vec<Peer>> {
    Json(controller.nodes().await)
}

async fn drain<F: Fleet>(
    controller: Control<F>,
    Path(name): Path<String>,
) -> Answer<Json<Drained>> {
    Ok(Json(to_the_end(async move { controller.drain(name).await }).await?))
}

async fn resume<F: Fleet>(controller: Control<F>, Path(name): Path<String>) -> Answer<StatusCode> {
    to_the_end(async move { controller.fleet.set_draining(&name, false).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn forget<F: Fleet>(controller: Control<F>, Path(name): Path<String>) -> Answer<StatusCode> {
    to_the_end(async move { controller.fleet.forget(&name).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn list<F: Fleet>(controller: Control<F>) -> Json<Vec<Workflow>> {
    Json(controller.list().await)
}

async fn describe<F: Fleet>(controller: Control<F>, name: Path<String>) -> Answer<Json<Workflow>> {
    Ok(Json(controller.describe(&name).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rollout {
    canary: Option<u8>,
}

async fn deploy<F: Fleet>(
    controller: Control<F>,
    rollout: Result<Query<Rollout>, QueryRejection>,
    bundle: Result<Json<Bundle>, JsonRejection>,
) -> Answer<(StatusCode, Json<Workflow>)> {
    let (Json(bundle), canary) = (bundle?, rollout?.canary);
    let workflow = to_the_end(async move { controller.deploy(bundle, canary).await }).await?;
    Ok((StatusCode::CREATED, Json(workflow)))
}

async fn promote<F: Fleet>(
    controller: Control<F>,
    Path(name): Path<String>,
) -> Answer<Json<Workflow>> {
    Ok(Json(to_the_end(async move { controller.promote(name).await }).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Destination {
    to: Option<u64>,
}

async fn rollback<F: Fleet>(
    controller: Control<F>,
    Path(name): Path<String>,
    destination: Result<Query<Destination>, QueryRejection>,
) -> Answer<Json<Workflow>> {
    let to = destination?.to;
    Ok(Json(to_the_end(async move { controller.rollback(name, to).await }).await?))
}

async fn remove<F: Fleet>(controller: Control<F>, Path(name): Path<String>) -> Answer<StatusCode> {
    to_the_end(async move { controller.remove(name).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Position {
    #[serde(default)]
    after: String,
}

async fn logs<F: Fleet>(
    controller: Control<F>,
    name: Path<String>,
    position: Result<Query<Position>, QueryRejection>,
) -> Answer<Json<Logs>> {
    Ok(Json(controller.logs(&name, &position?.after).await?))
}

async fn runs<F: Fleet>(
    controller: Control<F>,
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

async fn input<F: Fleet>(controller: Control<F>, run: Path<String>) -> Answer<Body> {
    let (record, event) = controller.backend.read(run.parse()?).await?;
    if record.status == Status::Succeeded {
        let detail = format!("run {} has succeeded, so only its output is kept", record.run);
        return Err(Problem::new(StatusCode::GONE, detail).into());
    }
    Ok(event.body.into())
}

async fn replay<F: Fleet>(controller: Control<F>, run: Path<String>) -> Answer<Json<Record>> {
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

async fn discard<F: Fleet>(controller: Control<F>, run: Path<String>) -> Answer<StatusCode> {
    controller.backend.discard(run.parse()?).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn secrets<F: Fleet>(controller: Control<F>) -> Answer<Json<Vec<Secret>>> {
    Ok(Json(controller.secrets().await?))
}

async fn set_secret<F: Fleet>(
    controller: Control<F>,
    Path(name): Path<String>,
    value: Result<Bytes, BytesRejection>,
) -> Answer<Json<Secret>> {
    let value = value?.into();
    Ok(Json(to_the_end(async move { controller.set_secret(name, value).await }).await?))
}

async fn remove_secret<F: Fleet>(
    controller: Control<F>,
    Path(name): Path<String>,
) -> Answer<StatusCode> {
    to_the_end(async move { controller.remove_secret(name).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn has_artifact<F: Fleet>(
    controller: Control<F>,
    digest: Result<Path<Digest>, PathRejection>,
) -> Answer<StatusCode> {
    let (Path(digest), artifacts) = (digest?, &controller.replica().artifacts);
    artifacts.promise(&digest);
    Ok(if artifacts.contains(&digest) { StatusCode::OK } else { StatusCode::NOT_FOUND })
}

async fn upload<F: Fleet>(
    controller: Control<F>,
    digest: Result<Path<Digest>, PathRejection>,
    body: Body,
) -> Answer<StatusCode> {
    let (Path(digest), artifacts) = (digest?, &controller.replica().artifacts);
    let broken =
        |error| Problem::new(StatusCode::BAD_REQUEST, format!("the upload broke off: {error}"));
    artifacts.promise(&digest);
    artifacts.store(&digest, body.into_data_stream().map_err(broken)).await?;
    // Anew, as a large file may have taken most of that time.
    artifacts.promise(&digest);
    Ok(StatusCode::NO_CONTENT)
}
