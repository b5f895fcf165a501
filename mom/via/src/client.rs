//! The callers' side of a carrier, which only ever sends to its thread, and that thread.

use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use bytes::Bytes;
use http::StatusCode;
use tactus_model::Problem;
use tokio::runtime::Builder;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{LocalSet, spawn_local};

use crate::membership::{self, Ask};
use crate::outbox::{Letter, Outbox};
use crate::server::{Result, Server, unavailable};
use crate::{Answer, Carrier, Consumer, Handed, Owner};

pub type Reply<T> = oneshot::Sender<Result<T>>;

enum Request {
    Publish(Letter),
    Prepare(Reply<()>),
    Consume { group: String, asks: mpsc::UnboundedReceiver<Ask>, left: Reply<()> },
}

/// Each request goes with its topic.
struct Client(mpsc::UnboundedSender<(String, Request)>);

struct Subscriber {
    asks: mpsc::UnboundedSender<Ask>,
    left: Answer<()>,
}

/// The thread ends once the carrier, its consumers and their events have all been dropped.
pub(crate) fn start<S: Server>(
    owner: Owner,
    open: impl AsyncFnOnce() -> Result<S> + Send + 'static,
) -> Arc<dyn Carrier> {
    let (requests, mut received) = mpsc::unbounded_channel::<(String, Request)>();
    let dispatch = async move || {
        let outbox = open().await.map(|server| Rc::new(Outbox::new(server)));
        while let Some((topic, request)) = received.recv().await {
            let named = if owner == Owner::Tactus { check_name("topic", &topic) } else { Ok(()) };
            serve(named.and_then(|()| outbox.clone()), topic, request);
        }
    };
    let run = move || {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let tasks = LocalSet::new();
        tasks.spawn_local(dispatch());
        runtime.block_on(tasks);
        std::io::Result::Ok(())
    };
    // Without it, every answer says so.
    let _ = thread::Builder::new().name("via".into()).spawn(run);
    Arc::new(Client(requests))
}

fn serve<S: Server>(outbox: Result<Rc<Outbox<S>>>, topic: String, request: Request) {
    match request {
        Request::Publish(letter) => match outbox {
            Ok(outbox) => outbox.post(topic, letter),
            Err(problem) => drop(letter.reply.send(Err(problem))),
        },
        Request::Prepare(reply) => {
            spawn_local(async move { reply.send(async { outbox?.prepare(&topic).await }.await) });
        }
        Request::Consume { group, mut asks, left } => {
            spawn_local(async move {
                match check_name("group", &group).and(outbox) {
                    Ok(outbox) => membership::run(&outbox.server, &topic, &group, asks).await,
                    Err(problem) => {
                        while let Some(ask) = asks.recv().await {
                            let _ = ask.reply.send(Err(problem.clone()));
                        }
                    }
                }
                left.send(Ok(()))
            });
        }
    }
}

/// The servers' own names are made of these, with other characters between.
fn check_name(what: &str, name: &str) -> Result {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    if (1..=200).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(());
    }
    let detail = format!("a {what} has 1 to 200 letters, digits, `_`, `.` or `-`, unlike `{name}`");
    Err(Problem::new(StatusCode::BAD_REQUEST, detail))
}

fn question<T: Send + 'static>() -> (Reply<T>, Answer<T>) {
    let (reply, answer) = oneshot::channel();
    let gone = |_| unavailable("the backend's thread is not running");
    (reply, Box::pin(async move { answer.await.map_err(gone)? }))
}

impl Carrier for Client {
    fn publish(&self, topic: &str, event: Bytes) -> Answer<()> {
        let (reply, answer) = question();
        let _ = self.0.send((topic.into(), Request::Publish(Letter { event, reply })));
        answer
    }

    fn consume(&self, topic: &str, group: &str) -> Box<dyn Consumer> {
        let ((sender, asks), (left, answer)) = (mpsc::unbounded_channel(), question());
        let _ = self.0.send((topic.into(), Request::Consume { group: group.into(), asks, left }));
        Box::new(Subscriber { asks: sender, left: answer })
    }

    fn prepare(&self, topic: &str) -> Answer<()> {
        let (reply, answer) = question();
        let _ = self.0.send((topic.into(), Request::Prepare(reply)));
        answer
    }
}

impl Consumer for Subscriber {
    fn next(&mut self, most: usize) -> Answer<Vec<Handed>> {
        let (reply, answer) = question();
        let _ = self.asks.send(Ask { most, reply });
        answer
    }

    fn leave(self: Box<Self>) -> Answer<()> {
        self.left
    }
}
