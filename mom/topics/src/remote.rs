//! Reaching a topic from any loop, as triggers and sinks do.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use tactus_model::{BEST_EFFORT, TopicSettings};
use tactus_mom::backend::Stored;
use tactus_mom::{in_pieces, lend_with};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::spawn_local;

use crate::{Board, MAX_BYTES, Post, Reader};

const DEPTH: usize = 1024;

enum Request {
    Publish(Stored, oneshot::Sender<Result<(), String>>),
    Subscribe(mpsc::Sender<Delivery>),
}

type Line = mpsc::UnboundedSender<(String, Request)>;

/// All the topics of a node.
#[derive(Clone)]
pub struct Topics(Arc<Directory>);

struct Directory {
    settings: BTreeMap<String, TopicSettings>,
    /// By class, once its loop has started.
    lines: BTreeMap<String, OnceLock<Line>>,
}

/// An event on its way to another loop.
pub struct Delivery {
    /// What was published.
    pub event: Stored,
    _room: OwnedSemaphorePermit,
}

/// A subscription. It loses new events while it is full.
pub type Inbox = mpsc::Receiver<Delivery>;

struct Forwarder {
    inbox: mpsc::Sender<Delivery>,
    room: Arc<Semaphore>,
}

impl Topics {
    /// With the node file's settings.
    pub fn new(settings: BTreeMap<String, TopicSettings>) -> Self {
        let classes = settings.values().map(|topic| &*topic.class).chain([BEST_EFFORT]);
        let lines = classes.map(|class| (class.into(), OnceLock::new())).collect();
        Self(Directory { settings, lines }.into())
    }

    /// The class on whose loop a topic is.
    pub fn class_of(&self, topic: &str) -> &str {
        self.0.settings.get(topic).map_or(BEST_EFFORT, |topic| &topic.class)
    }

    /// Call it on the loop of `class`, which from then on serves its topics.
    pub fn host(&self, class: &str) -> Rc<Board> {
        let (board, (line, mut requests)) =
            (Rc::new(Board::new(self.0.settings.clone())), mpsc::unbounded_channel());
        if self.0.lines.get(class).is_some_and(|place| place.set(line).is_ok()) {
            let board = board.clone();
            spawn_local(async move {
                while let Some((name, request)) = requests.recv().await {
                    serve(&board, &name, request).await;
                }
            });
        }
        board
    }

    /// Copies an event into a topic.
    pub async fn publish(&self, topic: &str, event: Stored) -> Result<(), String> {
        let (reply, answer) = oneshot::channel();
        self.send(topic, Request::Publish(event, reply));
        answer.await.unwrap_or_else(|_| Err("the node is stopping".into()))
    }

    /// For its events from now on.
    pub fn subscribe(&self, topic: &str) -> Inbox {
        let (sender, inbox) = mpsc::channel(DEPTH);
        self.send(topic, Request::Subscribe(sender));
        inbox
    }

    fn send(&self, topic: &str, request: Request) {
        drop(
            self.0.lines[self.class_of(topic)].get().map(|line| line.send((topic.into(), request))),
        );
    }
}

async fn serve(board: &Board, name: &str, request: Request) {
    match (request, board.topic(name)) {
        (Request::Publish(event, reply), topic) => {
            let publish = async {
                let topic = topic?;
                let mut body = topic.allocate(event.body.len())?;
                in_pieces(&event.body, |piece| body.append(piece).then_some(()).ok_or(()))
                    .await
                    .expect("the block was made for it");
                topic.publish(&event.attributes, body).map(drop)
            };
            drop(reply.send(publish.await));
        }
        (Request::Subscribe(inbox), Ok(topic)) => {
            let forwarder = Rc::new(Forwarder { inbox, room: Semaphore::new(MAX_BYTES).into() });
            topic.subscribe(&forwarder, false);
            spawn_local(async move {
                forwarder.inbox.closed().await;
                drop(topic);
            });
        }
        // Its inbox closes, and the subscriber tries again.
        (Request::Subscribe(_), Err(_)) => {}
    }
}

impl Reader for Forwarder {
    fn offer(&self, post: &Rc<Post>) -> usize {
        let room = self.room.clone().try_acquire_many_owned(post.size() as u32);
        let (Ok(_room), Ok(place)) = (room, self.inbox.try_reserve()) else { return 1 };
        let (attributes, body) =
            (Bytes::copy_from_slice(&post.attributes), lend_with(post.body.view(), post.clone()));
        place.send(Delivery { event: Stored { attributes, body }, _room });
        0
    }
}
