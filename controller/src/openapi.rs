//! The OpenAPI description of the control API. Its schemas come from the types that the API sends.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};
use tactus_model::{Bundle, Listing, Problem, Record};

use crate::wire::{Drained, Logs, Node, Peer, Secret, Workflow};

/// The `content` of a request or an answer.
type Content = fn(&mut SchemaGenerator) -> Value;

fn of<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Value {
    json!({ "application/json": { "schema": schemas.subschema_for::<T>() } })
}

const BYTES: Content = |_| json!({ "application/octet-stream": {} });
const METRICS: Content = |_| json!({ "application/openmetrics-text": {} });
const NOTHING: Content = |_| Value::Null;

/// The method and the path with its query, a summary, the request's content, and the answer's status and content.
#[rustfmt::skip]
const OPERATIONS: &[(&str, &str, Content, u16, Content)] = &[
    ("get /v1/node", "The node's addresses and classes", NOTHING, 200, of::<Node>),
    ("post /v1/node/reload", "Apply the node file again", NOTHING, 200, of::<Node>),
    ("get /v1/nodes", "The nodes of the cluster", NOTHING, 200, of::<Vec<Peer>>),
    ("delete /v1/nodes/{name}", "Forget a node that is down", NOTHING, 204, NOTHING),
    ("post /v1/nodes/{name}/drain", "Move work off a node", NOTHING, 200, of::<Drained>),
    ("delete /v1/nodes/{name}/drain", "Give a node work again", NOTHING, 204, NOTHING),
    ("get /v1/workflows", "The workflows", NOTHING, 200, of::<Vec<Workflow>>),
    ("post /v1/workflows?canary", "Deploy, once the files are uploaded", of::<Bundle>, 201, of::<Workflow>),
    ("get /v1/workflows/{name}", "One workflow", NOTHING, 200, of::<Workflow>),
    ("delete /v1/workflows/{name}", "Remove a workflow", NOTHING, 204, NOTHING),
    ("post /v1/workflows/{name}/promote", "Give the canary all the events", NOTHING, 200, of::<Workflow>),
    ("post /v1/workflows/{name}/rollback?to", "Go back to an earlier version", NOTHING, 200, of::<Workflow>),
    ("get /v1/workflows/{name}/logs?after", "A workflow's log", NOTHING, 200, of::<Logs>),
    ("head /v1/artifacts/{digest}", "Whether the node has a file", NOTHING, 200, NOTHING),
    ("put /v1/artifacts/{digest}", "Upload a file under its SHA-256", BYTES, 204, NOTHING),
    ("get /v1/secrets", "The names of the secrets", NOTHING, 200, of::<Vec<Secret>>),
    ("put /v1/secrets/{name}", "Store a secret", BYTES, 200, of::<Secret>),
    ("delete /v1/secrets/{name}", "Remove a secret", NOTHING, 204, NOTHING),
    ("get /v1/runs?workflow&status&limit", "Stored runs and dead letters", NOTHING, 200, of::<Listing>),
    ("delete /v1/runs/{run}", "Forget a run that has ended", NOTHING, 204, NOTHING),
    ("get /v1/runs/{run}/input", "The input of a run that has not succeeded", NOTHING, 200, BYTES),
    ("post /v1/runs/{run}/replay", "Queue a dead letter again", NOTHING, 200, of::<Record>),
    ("get /v1/openapi.json", "This description", NOTHING, 200, of::<Value>),
    ("post /invoke/{name}", "Run a workflow", BYTES, 200, BYTES),
    ("get /runs/{run}", "What has become of a stored run", NOTHING, 200, of::<Record>),
    ("get /runs/{run}/output", "Its output", NOTHING, 200, BYTES),
    ("get /metrics", "The node's metrics", NOTHING, 200, METRICS),
];

/// In OpenAPI 3.1.
pub fn document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let (mut schemas, mut paths) = (settings.into_generator(), json!({}));
    let problem =
        json!({ Problem::CONTENT_TYPE: { "schema": schemas.subschema_for::<Problem>() } });
    for &(route, summary, request, status, answer) in OPERATIONS {
        let (method, target) = route.split_once(' ').unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let in_path = path.split(['{', '}']).skip(1).step_by(2).map(|name| (name, "path"));
        let parameters = in_path.chain(query.split_terminator('&').map(|name| (name, "query"))).map(|(name, place)| {
            let kind = if matches!(name, "canary" | "to" | "limit") { "integer" } else { "string" };
            json!({ "name": name, "in": place, "required": place == "path", "schema": { "type": kind } })
        });
        let (operation, status) = (&mut paths[path][method], status.to_string());
        *operation = json!({
            "summary": summary,
            "parameters": Vec::from_iter(parameters),
            "responses": { &status: { "description": "Done" }, "default": { "description": "Why not", "content": problem } },
        });
        if let content @ Value::Object(_) = request(&mut schemas) {
            operation["requestBody"] = json!({ "content": content });
        }
        if let content @ Value::Object(_) = answer(&mut schemas) {
            operation["responses"][status]["content"] = content;
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "The Tactus control API", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "schemas": schemas.take_definitions(true),
        },
    })
}
