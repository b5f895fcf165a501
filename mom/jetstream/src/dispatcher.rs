//! The task that takes a node's calls, and starts and stirs its feeds.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tactus_nats::PATIENCE;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender, WeakUnboundedSender};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::client::Reply;
use crate::feed::{Feed, Note};
use crate::store::{Shelf, Store};
use crate::{holder, janitor};

/// How often a node asks which workflows have unfinished runs. That one request is all that idle
/// workflows cost, however many there are.
const CENSUS: Duration = Duration::from_secs(1);

pub(crate) enum Request {
    /// It may end with the name of a workflow that has a new run.
    Call(Pin<Box<dyn Future<Output = Option<String>> + Send>>),
    Subscribe(u64, String),
    Tell(u64, Note),
    Unsubscribe(u64),
    Close(Reply<()>),
}

pub(crate) struct Dispatcher {
    store: Arc<Store>,
    /// A feed ends when no subscriber and no receipt holds it.
    feeds: HashMap<String, WeakUnboundedSender<Note>>,
    subscribers: HashMap<u64, UnboundedSender<Note>>,
    tasks: JoinSet<Option<String>>,
}

impl Dispatcher {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, feeds: HashMap::new(), subscribers: HashMap::new(), tasks: JoinSet::new() }
    }

    pub async fn run(mut self, mut requests: UnboundedReceiver<Request>) {
        let ((news, mut heard), mut chores) = (mpsc::channel(1), JoinSet::new());
        chores.spawn(census(self.store.clone(), news.clone()));
        chores.spawn(vacancies(self.store.clone(), news));
        chores.spawn(janitor::run(self.store.clone()));
        let closed = loop {
            tokio::select! {
                request = requests.recv() => match request {
                    Some(Request::Call(call)) => drop(self.tasks.spawn(call)),
                    Some(Request::Subscribe(id, workflow)) => self.subscribe(id, workflow),
                    Some(Request::Tell(id, note)) => {
                        if let Some(feed) = self.subscribers.get(&id) {
                            drop(feed.send(note));
                        }
                    }
                    Some(Request::Unsubscribe(id)) => self.unsubscribe(id),
                    Some(Request::Close(reply)) => break Some(reply),
                    None => break None,
                },
                Some((workflow, note)) = heard.recv() => self.tell(&workflow, note),
                Some(ended) = self.tasks.join_next() => {
                    if let Ok(Some(workflow)) = ended {
                        self.tell(&workflow, Note::Stir);
                        holder::wake(&self.store, &workflow);
                    }
                }
            }
        };
        drop((requests, chores));
        for (id, feed) in self.subscribers.drain() {
            drop(feed.send(Note::Leave(id)));
        }
        let _ = timeout(2 * PATIENCE, async {
            while self.tasks.join_next().await.is_some() {}
            if self.store.nats().is_connected() {
                let _ = self.store.nats().client.flush().await;
            }
        })
        .await;
        drop(closed.map(|reply| reply.send(Ok(()))));
    }

    fn subscribe(&mut self, id: u64, workflow: String) {
        let feed = self.feeds.get(&workflow).and_then(WeakUnboundedSender::upgrade);
        let feed = feed.unwrap_or_else(|| {
            let (feed, notes) = mpsc::unbounded_channel();
            let task = Feed::new(self.store.clone(), &workflow, feed.downgrade()).run(notes);
            self.tasks.spawn(async {
                task.await;
                None
            });
            self.feeds.retain(|_, feed| feed.strong_count() > 0);
            self.feeds.insert(workflow, feed.downgrade());
            feed
        });
        drop(feed.send(Note::Join(id)));
        self.subscribers.insert(id, feed);
    }

    fn unsubscribe(&mut self, id: u64) {
        if let Some(feed) = self.subscribers.remove(&id) {
            drop(feed.send(Note::Leave(id)));
        }
    }

    fn tell(&self, workflow: &str, note: Note) {
        if let Some(feed) = self.feeds.get(workflow).and_then(WeakUnboundedSender::upgrade) {
            drop(feed.send(note));
        }
    }
}

/// Keeps the store open, and stirs the workflows that have unfinished runs.
async fn census(store: Arc<Store>, news: mpsc::Sender<(String, Note)>) {
    loop {
        store.open().await;
        for workflow in store.counts(Shelf::Queue, "*").await.unwrap_or_default().into_keys() {
            drop(news.send((workflow, Note::Stir)).await);
        }
        sleep(CENSUS).await;
    }
}

async fn vacancies(store: Arc<Store>, news: mpsc::Sender<(String, Note)>) {
    let Ok(mut vacancies) = store.nats().client.subscribe(holder::VACANT).await else { return };
    while let Some(message) = vacancies.next().await {
        drop(news.send((String::from_utf8_lossy(&message.payload).into(), Note::Vacant)).await);
    }
}
