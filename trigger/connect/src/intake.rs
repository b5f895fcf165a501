//! From a trigger's messages to runs: keys, batches, backpressure, dead letters and acknowledgements.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::poll_immediate;
use hyper::StatusCode;
use tactus_engine::Submission;
use tactus_model::{
    Batch, Cause, Delivery, Failure, KeyRule, Problem, RunId, Timestamp, TraceParent, attributes,
    push_value, show_size, show_time,
};
use tactus_mom::Key;
use tactus_mom::backend::Stored;
use tactus_trigger::{Until, Versions, Workflow};
use tokio::sync::{Mutex, Notify, OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::triggers::Duty;

/// The bytes of the messages that a trigger may hold, and the least that each counts for.
const WINDOW: usize = 256 << 20;
const LEAST: usize = WINDOW / 2048;
/// How long a message waits before it asks again for room, and for a worker that could not start.
const PAUSE: Duration = Duration::from_millis(5);
const LONG_PAUSE: Duration = Duration::from_millis(500);
/// Who writes to the log. No stage's name has a bracket.
const AUTHOR: &str = "(trigger)";

/// The versions that a trigger feeds. There are none once it has been told to stop.
pub(crate) type Current<W> = Rc<RefCell<Option<Rc<Versions<W>>>>>;
/// Tells the server that a message has been dealt with. If it is dropped instead, that comes again.
pub(crate) type Ack = Box<dyn FnOnce()>;

pub(crate) struct Message {
    pub attributes: Vec<u8>,
    pub body: Bytes,
    /// One that has none is treated as a request is: it may be refused, and is not kept if it fails.
    pub ack: Option<Ack>,
}

impl Message {
    pub fn new(body: Bytes) -> Self {
        Self { attributes: Vec::new(), body, ack: None }
    }

    pub fn with(mut self, key: &str, value: &[u8]) -> Self {
        attributes::push_foreign(&mut self.attributes, key, value);
        if key == "header.traceparent" && TraceParent::parse(value).is_some() {
            attributes::push_foreign(&mut self.attributes, attributes::TRACE_PARENT, value);
        }
        self
    }
}

/// One message, or a batch.
struct Job {
    attributes: Vec<u8>,
    body: Bytes,
    key: Option<Key>,
    acks: Vec<Ack>,
    /// Why it cannot run.
    flaw: Option<String>,
    since: Instant,
    room: Vec<OwnedSemaphorePermit>,
}

/// A batch that is still open, with its JSON so far.
struct Gathering {
    job: Job,
    json: Vec<u8>,
}

/// One stretch for which a node runs a trigger.
pub(crate) struct Intake<W> {
    pub duty: Rc<Duty<W>>,
    key: Option<KeyRule>,
    window: Arc<Semaphore>,
    /// Jobs are submitted in the order in which they take it.
    door: Mutex<()>,
    /// A run has ended.
    news: Notify,
    batches: RefCell<HashMap<Option<Key>, Gathering>>,
    /// By key, the number of its last job and a way to wait for that.
    lines: RefCell<HashMap<Key, (u64, oneshot::Receiver<()>)>>,
    jobs: Cell<u64>,
    /// When the last connection broke.
    broken: Cell<Option<Instant>>,
    health: RefCell<Option<Result>>,
    stopped: watch::Sender<bool>,
}

impl<W: Workflow> Intake<W> {
    pub fn new(duty: Rc<Duty<W>>) -> Rc<Self> {
        let key = duty
            .trigger
            .key
            .as_ref()
            .map(|key| KeyRule::new(key).expect("the plan has checked it"));
        let (door, news, batches, lines, jobs, broken, health, stopped) = Default::default();
        Rc::new(Self {
            duty,
            key,
            window: Semaphore::new(WINDOW).into(),
            door,
            news,
            batches,
            lines,
            jobs,
            broken,
            health,
            stopped,
        })
    }

    pub fn stop(&self) {
        self.stopped.send_replace(true);
    }

    pub fn is_stopped(&self) -> bool {
        *self.stopped.borrow()
    }

    pub async fn stopped(&self) {
        drop(self.stopped.subscribe().wait_for(|&is| is).await);
    }

    pub async fn until_stopped(&self, work: impl Future<Output = Result>) -> Result {
        tokio::select! { biased; () = self.stopped() => Ok(()), done = work => done }
    }

    /// Once it is stopped: waits until no message is left.
    pub async fn settle(self: &Rc<Self>) {
        self.batches.take().into_values().for_each(|batch| self.close(batch));
        drop(self.window.acquire_many(WINDOW as u32).await);
    }

    /// Notes that the messages which it holds can no longer be acknowledged, and so may come again.
    pub fn disown(self: &Rc<Self>) {
        self.batches.take().into_values().for_each(|batch| self.close(batch));
        self.broken.set(Some(Instant::now()));
    }

    /// Logs it, if it has changed.
    pub fn set_health(&self, health: Result) {
        if self.health.replace(Some(health.clone())).as_ref() != Some(&health) {
            self.note(
                health.err().map_or("listening".into(), |why| format!("{why}; trying again")),
            );
        }
    }

    pub fn version(&self) -> Option<Rc<W>> {
        self.duty.current.borrow().as_ref().map(|versions| versions.stable().clone())
    }

    /// Takes a message, once there is room to hold it.
    pub async fn offer(self: &Rc<Self>, message: Message) {
        let room = self
            .window
            .clone()
            .acquire_many_owned(message.body.len().clamp(LEAST, WINDOW) as u32)
            .await;
        let Some(max_body) = self.version().map(|version| version.plan().max_body) else { return };
        let mut job = self.job(message);
        job.room.extend(room);
        match self.duty.trigger.batch.filter(|_| job.flaw.is_none()) {
            Some(batch) => self.gather(job, batch, max_body),
            None => self.start(job),
        }
    }

    /// Runs a message that has no acknowledgement, and returns when that has ended.
    pub async fn fire(&self, message: Message, due: Instant) {
        self.run(Job { since: due, ..self.job(message) }).await;
    }

    fn note(&self, text: String) {
        self.version().into_iter().for_each(|version| {
            version.note(AUTHOR, format!("{}: {text}", self.duty.trigger.source));
        });
    }

    fn job(&self, Message { mut attributes, body, ack }: Message) -> Job {
        let worked_out = self.key.as_ref().map(|rule| rule.of(&body, &attributes)).transpose();
        if let Ok(Some(key)) = &worked_out {
            attributes::push_foreign(&mut attributes, attributes::KEY, key.as_bytes());
        }
        let key = attributes::get(&attributes, attributes::KEY.as_bytes()).map(Key::new);
        Job {
            attributes,
            body,
            key,
            acks: ack.into_iter().collect(),
            flaw: worked_out.err(),
            since: Instant::now(),
            room: Vec::new(),
        }
    }

    fn gather(self: &Rc<Self>, mut job: Job, Batch { max, wait }: Batch, max_body: usize) {
        let (key, since, mut value) = (job.key, job.since, Vec::new());
        push_value(&mut value, &job.body);
        let mut open = self.batches.borrow_mut().remove(&key);
        open.take_if(|open| open.json.len() + value.len() + 2 > max_body)
            .into_iter()
            .for_each(|full| self.close(full));
        let batch = match open {
            Some(mut batch) => {
                batch.job.acks.append(&mut job.acks);
                batch.job.room.append(&mut job.room);
                batch.json.push(b',');
                batch.json.extend(value);
                batch
            }
            None => {
                let own = Rc::downgrade(self);
                spawn_local(async move {
                    sleep(wait).await;
                    let Some(own) = own.upgrade() else { return };
                    let is_due =
                        own.batches.borrow().get(&key).is_some_and(|open| open.job.since == since);
                    let due = is_due.then(|| own.batches.borrow_mut().remove(&key)).flatten();
                    due.into_iter().for_each(|due| own.close(due));
                });
                Gathering { job, json: [b"[", &*value].concat() }
            }
        };
        if batch.job.room.len() < max {
            self.batches.borrow_mut().insert(key, batch);
        } else {
            self.close(batch);
        }
    }

    fn close(self: &Rc<Self>, Gathering { mut job, mut json }: Gathering) {
        json.push(b']');
        attributes::push(&mut job.attributes, b"batch.size", job.room.len().to_string().as_bytes());
        attributes::push(
            &mut job.attributes,
            attributes::CONTENT_TYPE.as_bytes(),
            attributes::JSON.as_bytes(),
        );
        self.start(Job { body: json.into(), ..job });
    }

    /// A job that may be submitted again waits here for the one before it with its key. The engine
    /// keeps the others in order.
    fn start(self: &Rc<Self>, job: Job) {
        let (own, number, (ended, end)) =
            (self.clone(), self.jobs.replace(self.jobs.get() + 1), oneshot::channel());
        let key = job.key.filter(|_| !job.acks.is_empty());
        let before = key.and_then(|key| self.lines.borrow_mut().insert(key, (number, end)));
        spawn_local(async move {
            if let Some((_, before)) = before {
                let _ = before.await;
            }
            own.run(job).await;
            let mut lines = own.lines.borrow_mut();
            if let Some(key) = key.filter(|key| lines[key].0 == number) {
                lines.remove(&key);
            }
            drop(ended);
        });
    }

    async fn run(&self, mut job: Job) {
        let (is_kept, Some(version)) = (!job.acks.is_empty(), self.version()) else { return };
        let run = if is_kept {
            RunId::sortable(Timestamp::now(), rand::random())
        } else {
            RunId::new(rand::random())
        };
        attributes::push(
            &mut job.attributes,
            b"trigger",
            self.duty.trigger.source.kind().as_bytes(),
        );
        attributes::push_run(&mut job.attributes, run, &version.plan().name);
        drop(version);
        let Some((version, outcome)) = self.submit(run, &mut job, is_kept).await else { return };
        self.news.notify_one();
        if let Err(why) = outcome
            && is_kept
        {
            let event = Stored { attributes: job.attributes.into(), body: job.body };
            while let Err(fault) =
                self.duty.surroundings.bury(version.plan(), run, event.clone(), why.clone()).await
            {
                self.set_health(Err(format!("cannot store a dead letter: {fault}")));
                sleep(LONG_PAUSE).await;
                if self.is_stopped() {
                    return;
                }
            }
        }
        job.acks.into_iter().for_each(|ack| ack());
    }

    /// With nothing if the trigger was stopped before the run could begin.
    async fn submit(
        &self,
        run: RunId,
        job: &mut Job,
        is_kept: bool,
    ) -> Option<(Rc<W>, std::result::Result<(), Problem>)> {
        let mut door = None;
        loop {
            if door.is_none() {
                door = Some(self.door.lock().await);
            }
            let version = self
                .duty
                .current
                .borrow()
                .as_ref()
                .filter(|_| !is_kept || !self.is_stopped())?
                .pick(job.key)
                .clone();
            let may_repeat = version.plan().terms.delivery == Delivery::AtLeastOnce;
            if !may_repeat && !job.acks.is_empty() && self.broken.get() > Some(job.since) {
                return None;
            }
            if let Some(why) = objection(job, &*version) {
                version.counters().failed.add(1);
                self.note(format!("run {run} failed: {why}"));
                return Some((version, Err(why)));
            }
            let filled = match is_kept && !version.has_room() {
                true => None,
                false => version.admission().take(&job.attributes, &job.body).await.ok(),
            };
            let Some(event) = filled else {
                if is_kept {
                    let _ = timeout(PAUSE, self.news.notified()).await;
                } else if !version.make_room() {
                    return None;
                }
                continue;
            };

            let until = if is_kept { Until::Delivered } else { Until::Ended };
            let outcome = {
                let mut running = pin!(version.submit(
                    run,
                    Submission { event, deadline: None, key: job.key, due: Some(job.since) },
                    until
                ));
                match poll_immediate(&mut running).await {
                    // It was refused, and keeps its place.
                    Some(refused) => refused,
                    None => {
                        door = None;
                        if !may_repeat {
                            job.acks.drain(..).for_each(|ack| ack());
                        }
                        running.await
                    }
                }
            };
            match outcome {
                Err(Failure { cause, stage: None, .. })
                    if is_kept && (door.is_some() || matches!(cause, Cause::Busy { .. })) =>
                {
                    sleep(PAUSE).await;
                }
                Err(Failure { cause: Cause::Unavailable, .. }) if is_kept && may_repeat => {
                    sleep(LONG_PAUSE).await;
                }
                outcome => {
                    let outcome =
                        outcome.map(drop).map_err(|failure| failure.problem(version.plan(), run));
                    return Some((version, outcome));
                }
            }
        }
    }
}

/// Why a job can never run.
fn objection(job: &Job, version: &impl Workflow) -> Option<Problem> {
    let plan = version.plan();
    let limit = plan.max_body.min(version.admission().class_bytes());
    if job.body.len() > limit {
        let detail = format!(
            "the message is larger than the workflow allows, which is {}",
            show_size(limit)
        );
        return Some(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
    }
    if let Some(limit) = plan.max_age.filter(|&limit| job.since.elapsed() >= limit) {
        let detail =
            format!("the message did not begin within its `max_age` of {}", show_time(limit));
        return Some(Problem::new(StatusCode::GATEWAY_TIMEOUT, detail));
    }
    job.flaw.as_ref().map(|why| Problem::new(StatusCode::BAD_REQUEST, why))
}
