//! Handing a request to the loop that owns its workflow.

use std::rc::Rc;

use bytes::Bytes;
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::{Request, Response, StatusCode};
use tactus_model::Problem;
use tactus_mom::lend;
use tokio::sync::{mpsc, oneshot};

use super::reply::Payload;
use super::routes::{Reach, Routes};
use super::{BoxError, Source};
use crate::Workflow;

/// The requests that may wait for a loop to look at them. Senders wait beyond that.
const DEPTH: usize = 256;

struct Letter {
    request: Request<UnsyncBoxBody<Bytes, BoxError>>,
    reply: oneshot::Sender<Response<Bytes>>,
}

/// The way to a loop from any other thread.
#[derive(Debug, Clone)]
pub struct Mailbox(mpsc::Sender<Letter>);

/// The loop's own end.
#[derive(Debug)]
pub struct Inbox(mpsc::Receiver<Letter>);

/// Both ends.
pub fn mailbox() -> (Mailbox, Inbox) {
    let (sender, receiver) = mpsc::channel(DEPTH);
    (Mailbox(sender), Inbox(receiver))
}

impl Mailbox {
    /// Has the loop answer `request`. Neither body is copied on the way.
    pub async fn forward(&self, request: Request<impl Source>) -> Response<Bytes> {
        let request = request.map(|body| body.map_err(Into::into).boxed_unsync());
        let (reply, response) = oneshot::channel();
        // If the loop is gone, so is `reply`.
        let _ = self.0.send(Letter { request, reply }).await;
        response.await.unwrap_or_else(|_| {
            let problem = Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the node is stopping");
            problem.response().map(Bytes::from)
        })
    }
}

impl Inbox {
    /// Answers what other threads send.
    pub async fn serve<W: Workflow>(mut self, routes: Rc<Routes<W>>) {
        while let Some(letter) = self.0.recv().await {
            tokio::task::spawn_local(answer(letter, routes.clone()));
        }
    }
}

async fn answer<W: Workflow>(Letter { request, mut reply }: Letter, routes: Rc<Routes<W>>) {
    let (head, payload) = tokio::select! {
        response = routes.answer(request, Reach::EveryClass) => response.into_parts(),
        () = reply.closed() => return,
    };
    let body = match payload {
        Payload::Arena { buffer, .. } => lend(buffer),
        Payload::Bytes(bytes) => bytes,
    };
    drop(reply.send(Response::from_parts(head, body)));
}
