//! Plain messages to and from the node that holds a workflow's runs. Any of them may be lost.

use std::time::Duration;

use async_nats::{Message, Subject};
use bytes::Bytes;
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tactus_model::RunId;
use tokio::time::timeout;

use crate::Result;
use crate::store::Store;

/// A holder that has left names its workflow here.
pub(crate) const VACANT: &str = "tactus-runs.vacant";
/// A holder that is cut off must not hold up a read for long.
const PATIENCE: Duration = Duration::from_millis(500);

/// What only the holder knows.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub is_subscribed: bool,
    /// The runs that are out, oldest first, and whether each has begun.
    pub out: Vec<(RunId, bool)>,
}

pub(crate) fn subject(workflow: &str) -> String {
    format!("tactus-runs.holder.{workflow}")
}

/// Says that there is a new run.
pub(crate) fn wake(store: &Store, workflow: &str) {
    send(store, subject(workflow).into(), Bytes::new());
}

pub(crate) fn vacate(store: &Store, workflow: &str) {
    send(store, VACANT.into(), workflow.to_owned().into());
}

/// About one run, or all. If no node holds the workflow, none is out.
pub(crate) async fn ask(store: &Store, workflow: &str, run: Option<RunId>) -> Result<Holding> {
    let run = run.map(|run| run.to_string()).unwrap_or_default();
    let nats = store.nats();
    match timeout(PATIENCE, nats.client.request(subject(workflow), run.into())).await {
        Ok(Ok(reply)) => serde_json::from_slice(&reply.payload).map_err(|why| nats.problem(why)),
        Ok(Err(why)) if why.kind() == async_nats::RequestErrorKind::NoResponders => {
            Ok(Holding::default())
        }
        _ => Err(nats.problem(format!("the node with the runs of `{workflow}` did not answer"))),
    }
}

pub(crate) fn answer(store: &Store, question: Message, mut holding: Holding) {
    holding.out.retain(|(run, _)| run.as_bytes().starts_with(&question.payload));
    if let (Some(asker), Ok(json)) = (question.reply, serde_json::to_vec(&holding)) {
        send(store, asker, json.into());
    }
}

/// Unless that would have to wait.
fn send(store: &Store, subject: Subject, payload: Bytes) {
    let publish = store.nats().client.publish(subject, payload);
    drop(tokio::task::unconstrained(publish).now_or_never());
}
