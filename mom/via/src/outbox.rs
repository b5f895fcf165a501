//! Publishing. A topic has one batch on its way at a time, which keeps its events in order, and the
//! next batch is whatever has come meanwhile.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use tactus_model::Problem;
use tokio::task::spawn_local;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, sleep, timeout_at};

use crate::client::Reply;
use crate::server::{MIB, PATIENCE, Result, Server, TIME_PER_MIB, unavailable};

const BATCH_EVENTS: usize = 512;
/// An event that is larger goes alone.
const BATCH_BYTES: usize = MIB;
const PAUSE: Duration = Duration::from_millis(100);

pub struct Letter {
    pub event: Bytes,
    pub reply: Reply<()>,
}

pub struct Outbox<S> {
    pub server: S,
    /// A topic is here for just as long as a task is sending to it.
    waiting: RefCell<HashMap<String, VecDeque<Letter>>>,
    /// The topics whose last batch was stored.
    sound: RefCell<HashSet<String>>,
}

impl<S: Server> Outbox<S> {
    pub fn new(server: S) -> Self {
        Self { server, waiting: RefCell::default(), sound: RefCell::default() }
    }

    pub async fn prepare(&self, topic: &str) -> Result {
        self.send(topic, &[]).await
    }

    pub fn post(self: Rc<Self>, topic: String, letter: Letter) {
        let (size, name, limit) = (letter.event.len(), S::NAME, S::LIMIT);
        if size.div_ceil(MIB) > limit {
            let detail = format!("{name} takes events of up to {limit} MiB, not {size} bytes");
            let _ = letter.reply.send(Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail)));
        } else if let Some(queue) = self.waiting.borrow_mut().get_mut(&topic) {
            queue.push_back(letter);
        } else {
            self.waiting.borrow_mut().insert(topic.clone(), [letter].into());
            spawn_local(self.clone().drain(topic));
        }
    }

    async fn drain(self: Rc<Self>, topic: String) {
        while let Some((events, mut replies)) = self.batch(&topic) {
            let outcome = self.send(&topic, &events).await;
            if outcome.is_err() {
                // Else each batch behind this one would wait out its own patience in turn.
                let mut waiting = self.waiting.borrow_mut();
                let behind = waiting.get_mut(&topic).into_iter().flat_map(|queue| queue.drain(..));
                replies.extend(behind.map(|letter| letter.reply));
            }
            for reply in replies {
                let _ = reply.send(outcome.clone());
            }
        }
    }

    fn batch(&self, topic: &str) -> Option<(Vec<Bytes>, Vec<Reply<()>>)> {
        let mut waiting = self.waiting.borrow_mut();
        let queue = waiting.get_mut(topic)?;
        if queue.is_empty() {
            waiting.remove(topic);
            return None;
        }
        let mut bytes = 0;
        let fits = |letter: &&Letter| {
            bytes += letter.event.len();
            bytes <= BATCH_BYTES
        };
        let count = queue.iter().take(BATCH_EVENTS).take_while(fits).count().max(1);
        Some(queue.drain(..count).map(|letter| (letter.event, letter.reply)).unzip())
    }

    /// Tries until patience runs out, and then gives the last cause.
    async fn send(&self, topic: &str, events: &[Bytes]) -> Result {
        let deadline = Instant::now() + PATIENCE;
        let mut problem = unavailable(format!("{} did not answer in time", S::NAME));
        while Instant::now() < deadline {
            match self.attempt(topic, events, deadline).await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(cause)) => problem = cause,
                Err(_) => break,
            }
            sleep(PAUSE).await;
        }
        Err(problem)
    }

    async fn attempt(
        &self,
        topic: &str,
        events: &[Bytes],
        deadline: Instant,
    ) -> std::result::Result<Result, Elapsed> {
        let mebibytes = events.iter().map(Bytes::len).sum::<usize>() / MIB;
        // Only a server that has just answered gets the longer time of a large event.
        let sound = self.sound.borrow_mut().take(topic);
        if sound.is_none() || events.is_empty() || mebibytes > 0 {
            let made = timeout_at(deadline, self.server.make(topic)).await?;
            if made.is_err() || events.is_empty() {
                return Ok(made);
            }
        }
        let deadline = deadline + TIME_PER_MIB * mebibytes as u32;
        let stored = timeout_at(deadline, self.server.store(topic, events)).await?;
        if stored.is_ok() {
            self.sound.borrow_mut().insert(sound.unwrap_or_else(|| topic.into()));
        }
        Ok(stored)
    }
}
