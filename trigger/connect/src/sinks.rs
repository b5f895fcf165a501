//! Taking a version's outputs to its sinks. Each sink has a queue, and sends in order whatever is ready.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use tactus_model::{Plan, Problem, Protocol, Retry, RunId, StageId, Target, Timestamp, attributes};
use tactus_mom::backend::Stored;
use tactus_mom::{Event, lend};
use tactus_topics::Topics;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use crate::webhook::Webhook;
use crate::{Accesses, Result, Surroundings, fingerprint, mqtt, nats, streams};

/// With this many outputs waiting, the sources that can wait do.
const CROWDED: usize = 1024;
/// Beyond this many for one sink, an output is a dead letter at once.
const DEPTH: usize = 10_000;
/// The longest pause of a version that is making way, so that it holds up neither its successor nor a
/// node that stops.
const LAST_PAUSE: Duration = Duration::from_secs(1);
const LAST_ATTEMPTS: u32 = 5;

/// One kind of sink.
pub(crate) trait Outlet {
    /// The most events in one call.
    const BATCH: usize = 256;

    /// Returns once the other side has them all. After an error it may have some.
    async fn send(&mut self, events: &[Stored]) -> Result;
}

/// With when it was queued.
type Letter = (Stored, (oneshot::Sender<Result>, Instant));
/// Adds a line to the workflow's log.
type Note = Rc<dyn Fn(String)>;

/// The sinks of one version. Once this is dropped they send what they have, and end.
pub struct Sinks {
    plan: Arc<Plan>,
    queues: Vec<mpsc::Sender<Letter>>,
    surroundings: Rc<Surroundings>,
    note: Note,
    waiting: Rc<Cell<usize>>,
    hurried: watch::Sender<bool>,
}

impl Sinks {
    /// Call it on the loop.
    pub fn start(
        plan: Arc<Plan>,
        accesses: &Accesses,
        surroundings: Rc<Surroundings>,
        note: Note,
    ) -> Self {
        let hurried = watch::Sender::new(false);
        let start =
            |(sink, access): (&tactus_model::Located<tactus_model::Sink>, &crate::Access)| {
                let ((queue, letters), access) = (mpsc::channel(DEPTH), access.clone());
                let post = Post {
                    letters,
                    retry: sink.value.retry,
                    name: sink.value.target.to_string(),
                    note: note.clone(),
                    hurried: hurried.subscribe(),
                    is_failing: false,
                };
                let (target, surroundings) = (sink.value.target.clone(), surroundings.clone());
                spawn_local(async move {
                    match target {
                        Target::Topic(name) => {
                            post.run(Ok((surroundings.topics.clone(), name))).await;
                        }
                        Target::Server(to) => match to.protocol {
                            Protocol::Mqtt => post.run(Ok(mqtt::Publisher::new(to, access))).await,
                            Protocol::Nats => {
                                post.run(nats::Publisher::new(to, &access, &surroundings).await)
                                    .await;
                            }
                            Protocol::Redis | Protocol::Kafka => {
                                post.run(Ok(streams::Stream::open(&to, access, &surroundings)))
                                    .await;
                            }
                            Protocol::Webhook => post.run(Webhook::new(&to.url, access)).await,
                        },
                    }
                });
                queue
            };
        let queues = plan.sinks.iter().zip(&accesses.sinks).map(start).collect();
        Self { plan, queues, surroundings, note, waiting: Rc::default(), hurried }
    }

    /// From now on, what a sink does not take within moments is a dead letter.
    pub fn hurry(&self) {
        self.hurried.send_replace(true);
    }

    /// Whether they are falling behind.
    pub fn is_crowded(&self) -> bool {
        self.waiting.get() >= CROWDED
    }

    /// Queues the output of a run that ended at `stage`, of whose attributes `given` bytes were its
    /// input's. The future says how many sinks took it and how many did not, once it is a dead letter
    /// for those, or nothing if it could not be stored. There is no future if no sink wants it.
    pub fn deliver(
        &self,
        run: RunId,
        stage: StageId,
        output: &mut Event,
        given: usize,
    ) -> Option<impl Future<Output = Option<[usize; 2]>> + use<>> {
        let sinks = self.plan.sinks.iter().map(|sink| &sink.value).zip(&self.queues);
        let mut sinks = sinks
            .enumerate()
            .filter(|(_, (sink, _))| sink.from.is_none_or(|from| from == stage))
            .peekable();
        sinks.peek()?;
        let (body, mut encoded) = (lend(output.body.share(0..output.body.len())?), Vec::new());
        let (before, set) = output.attributes.split_at(given.min(output.attributes.len()));
        let is_kept = |key: &[u8]| {
            [attributes::KEY, attributes::TRACE_PARENT].iter().any(|kept| kept.as_bytes() == key)
        };
        for (key, value) in attributes::entries(before)
            .filter(|(key, _)| is_kept(key))
            .chain(attributes::entries(set))
        {
            attributes::push_foreign(&mut encoded, &String::from_utf8_lossy(key), value);
        }
        attributes::push_run(&mut encoded, run, &self.plan.name);
        let event = Stored { attributes: encoded.into(), body };
        let sent: Vec<_> =
            sinks.map(|(index, (_, queue))| (index, self.post(queue, event.clone()))).collect();
        let (plan, surroundings, note) =
            (self.plan.clone(), self.surroundings.clone(), self.note.clone());
        let hurried = self.hurried.subscribe();
        Some(async move {
            let (mut counts, mut is_whole) = ([0, 0], true);
            for (index, sent) in sent {
                let sent = sent.await;
                counts[usize::from(sent.is_err())] += 1;
                let Err(why) = sent else { continue };
                let target = &plan.sinks[index].value.target;
                let (name, mark) = (target.to_string(), mark(target));
                let mut marked = event.attributes.to_vec();
                attributes::push(&mut marked, attributes::SINK.as_bytes(), mark.as_bytes());
                let (letter, id) = (
                    Stored { attributes: marked.into(), ..event.clone() },
                    RunId::sortable(Timestamp::now(), rand::random()),
                );
                let why = refusal(&name, &format!("{why}; this is the output of run {run}"));
                while let Err(fault) =
                    surroundings.bury(&plan, id, letter.clone(), why.clone()).await
                {
                    if *hurried.borrow() {
                        note(format!(
                            "{name} did not take the output of run {run}, which cannot be stored either: {fault}"
                        ));
                        is_whole = false;
                        break;
                    }
                    sleep(LAST_PAUSE).await;
                }
            }
            is_whole.then_some(counts)
        })
    }

    /// Sends a dead letter to the sink that it was for.
    pub fn redeliver(
        &self,
        marked: &[u8],
        event: Stored,
    ) -> impl Future<Output = std::result::Result<(), Problem>> + use<> {
        let marked = String::from_utf8_lossy(marked);
        let name = marked.rsplit_once(' ').unwrap_or_default().0.to_owned();
        let targets = || self.plan.sinks.iter().map(|sink| &sink.value.target);
        // One whose query was mended is still the same, unless it could be another.
        let is_unique = targets().filter(|target| target.to_string() == name).count() == 1;
        let index = targets().position(|target| {
            if is_unique { target.to_string() == name } else { mark(target) == marked }
        });
        let sent = index.map(|index| self.post(&self.queues[index], event));
        async move {
            let sent = sent.ok_or_else(|| refusal(&name, "the workflow has it no more"))?;
            sent.await.map_err(|why| refusal(&name, &why))
        }
    }

    fn post(
        &self,
        queue: &mpsc::Sender<Letter>,
        event: Stored,
    ) -> impl Future<Output = Result> + use<> {
        let ((reply, answer), waiting) = (oneshot::channel(), self.waiting.clone());
        drop(queue.try_send((event, (reply, Instant::now()))));
        waiting.update(|count| count + 1);
        async move {
            let sent = answer
                .await
                .unwrap_or_else(|_| Err(format!("{DEPTH} outputs were waiting for it")));
            waiting.update(|count| count - 1);
            sent
        }
    }
}

/// How a dead letter names its sink.
fn mark(target: &Target) -> String {
    format!("{target} {}", fingerprint(target.endpoint().map_or("", |endpoint| &endpoint.url)))
}

fn refusal(sink: &str, why: &str) -> Problem {
    Problem::new(StatusCode::BAD_GATEWAY, format!("the sink {sink} did not take it: {why}"))
}

struct Post {
    letters: mpsc::Receiver<Letter>,
    retry: Retry,
    name: String,
    note: Note,
    hurried: watch::Receiver<bool>,
    is_failing: bool,
}

impl Post {
    async fn run<O: Outlet>(mut self, mut outlet: Result<O>) {
        let (mut batch, mut given_up) = (Vec::new(), None);
        while self.letters.recv_many(&mut batch, O::BATCH).await > 0 {
            let (events, replies): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
            let is_sent = events.len() > 1
                && !self.is_failing
                && self.attempt(&mut outlet, &events).await.is_ok();
            // Or else one at a time, so that one which can never go takes no other with it.
            for (event, (reply, queued)) in events.into_iter().zip(replies) {
                let sent =
                    match given_up.as_ref().filter(|(when, _)| self.is_failing && queued < *when) {
                        _ if is_sent => Ok(()),
                        Some((_, why)) if self.is_hurried() => Err(String::clone(why)),
                        // It has waited through the attempts of another.
                        Some(_) => self.attempt(&mut outlet, &[event]).await,
                        None => self
                            .insist(&mut outlet, &[event])
                            .await
                            .inspect_err(|why| given_up = Some((Instant::now(), why.clone()))),
                    };
                drop(reply.send(sent));
            }
        }
    }

    async fn insist(&mut self, outlet: &mut Result<impl Outlet>, events: &[Stored]) -> Result {
        let mut failures = 0;
        loop {
            let Err(why) = self.attempt(outlet, events).await else { return Ok(()) };
            failures += 1;
            match self.retry.pause(failures, rand::random()) {
                Some(pause) if !self.is_hurried() => {
                    drop(timeout(pause, self.hurried.changed()).await);
                }
                Some(pause) if pause <= LAST_PAUSE && failures < LAST_ATTEMPTS => {
                    sleep(pause).await;
                }
                _ => return Err(why),
            }
        }
    }

    async fn attempt(&mut self, outlet: &mut Result<impl Outlet>, events: &[Stored]) -> Result {
        let sent = outlet.as_mut().map_err(|why| why.clone())?.send(events).await;
        if std::mem::replace(&mut self.is_failing, sent.is_err()) != sent.is_err() {
            (self.note)(format!(
                "{}: {}",
                self.name,
                sent.as_ref().err().map_or("it takes outputs again", |why| why)
            ));
        }
        sent
    }

    fn is_hurried(&self) -> bool {
        *self.hurried.borrow() || self.letters.is_closed()
    }
}

impl Outlet for (Topics, String) {
    const BATCH: usize = 1;

    async fn send(&mut self, events: &[Stored]) -> Result {
        for event in events {
            self.0.publish(&self.1, event.clone()).await?;
        }
        Ok(())
    }
}

pub(crate) fn attribute(event: &Stored, key: &str) -> Option<String> {
    attributes::get(&event.attributes, key.as_bytes())
        .map(|value| String::from_utf8_lossy(value).into())
}
