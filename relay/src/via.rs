//! The other way between stages: through a backend, which has a topic for each.

use std::cell::{Cell, RefCell};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tactus_link::Payload;
use tactus_model::Plan;
use tactus_via::{Ack, Carrier, Consumer, Handed};
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::spawn_local;

use crate::Identity;
use crate::cargo::Outgoing;
use crate::group::{Choice, PATIENCE};
use crate::mail::{Mail, Source};
use crate::note::{Address, Errand};

/// All nodes that read a topic are one group.
const GROUP: &str = "tactus";
/// How many runs may be in the backend at first, and at least.
const WINDOW: (usize, usize) = (16, 4);
/// How many answers to read at once.
const ANSWERS: usize = 256;
/// How long to wait after a job was declined, or a consumer has failed.
const PAUSE: Duration = Duration::from_millis(50);

/// A backend, and a version's topics in it.
#[derive(Clone)]
pub struct Backend {
    carrier: Arc<dyn Carrier>,
    /// By segment, each of which is one stage.
    stages: Vec<Box<str>>,
    /// This loop's own.
    answers: Box<str>,
}

impl Backend {
    /// `realm` keeps the topics apart from those of other clusters that use the same servers.
    pub fn new(carrier: Arc<dyn Carrier>, realm: &str, identity: &Identity) -> Self {
        let Identity { plan, version, node, .. } = identity;
        let topic = |segment: usize| {
            let (segment, mut place) = (&plan.segments[segment], DefaultHasher::new());
            // A node that hosted the stage in another version must not take this one's events.
            (&segment.on, &version.pinned, &plan.class.value).hash(&mut place);
            let (stage, place) = (&plan.stages[segment.stages[0]].name, place.finish() as u32);
            format!("tactus.{realm}.{}.{stage}.{place:08x}", plan.name).into()
        };
        let node = if node.name.is_empty() { "node" } else { &node.name };
        let answers = format!("tactus.{realm}.{node}.{}.answers", plan.class.value).into();
        Self { carrier, stages: (0..plan.segments.len()).map(topic).collect(), answers }
    }

    /// Makes the topics, or says why it cannot.
    pub async fn prepare(&self) -> Result<(), String> {
        let topics = self.stages.iter().chain([&self.answers]);
        for made in topics.map(|topic| self.carrier.prepare(topic)).collect::<Vec<_>>() {
            made.await.map_err(|problem| problem.detail)?;
        }
        Ok(())
    }
}

/// An event that the backend hands out again, unless it is acknowledged.
pub struct Held {
    carrier: Arc<dyn Carrier>,
    ack: Box<dyn Ack>,
    _seat: Seat,
}

impl Held {
    pub(crate) fn acknowledge(self) {
        self.ack.done();
    }

    /// Acknowledges it once what came of it is stored.
    pub(crate) fn pass_on(self, topic: &str, frame: &mut Outgoing) {
        let stored = self.carrier.publish(topic, frame.joined());
        spawn_local(async move {
            if stored.await.is_ok() {
                self.acknowledge();
            }
        });
    }
}

/// How many events of a topic this loop holds, and may.
#[derive(Default)]
struct Seats {
    taken: Cell<usize>,
    limit: Cell<usize>,
    freed: Notify,
}

struct Seat(Rc<Seats>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.taken.update(|taken| taken - 1);
        self.0.freed.notify_one();
    }
}

/// The task that reads a topic, until this is dropped.
struct Reader {
    seats: Rc<Seats>,
    _stop: oneshot::Sender<()>,
}

/// The address of its carrier, and its name.
type TopicId = (usize, Box<str>);

/// The topics that a loop reads. Versions share them, so that a deploy does not upset a group.
pub struct Readers {
    by_topic: RefCell<FxHashMap<TopicId, Weak<Reader>>>,
    deliver: Rc<dyn Fn(Mail)>,
    /// Each task holds a receiver, until its server has heard of all that it was handed.
    alive: watch::Sender<()>,
}

impl Readers {
    /// With none.
    pub fn new(deliver: impl Fn(Mail) + 'static) -> Self {
        Self {
            by_topic: RefCell::default(),
            deliver: Rc::new(deliver),
            alive: watch::Sender::new(()),
        }
    }

    /// Ends once no topic is read, and no event that was dealt with will be handed out again.
    pub fn gone(&self) -> impl Future<Output = ()> + use<> {
        let alive = self.alive.clone();
        async move { alive.closed().await }
    }

    fn open(&self, carrier: &Arc<dyn Carrier>, topic: &str) -> Rc<Reader> {
        let mut readers = self.by_topic.borrow_mut();
        readers.retain(|_, reader| reader.strong_count() > 0);
        let known = readers.entry((Arc::as_ptr(carrier).addr(), topic.into())).or_default();
        known.upgrade().unwrap_or_else(|| {
            let (seats, (_stop, stopped)) = (Rc::<Seats>::default(), oneshot::channel());
            let reader = Rc::new(Reader { seats: seats.clone(), _stop });
            let (mut consumer, alive) = (carrier.consume(topic, GROUP), self.alive.subscribe());
            let (carrier, deliver) = (carrier.clone(), self.deliver.clone());
            spawn_local(async move {
                tokio::select! {
                    biased;
                    _ = stopped => {}
                    () = read(&mut *consumer, carrier, seats, deliver) => {}
                }
                let _ = consumer.leave().await;
                drop(alive);
            });
            *known = Rc::downgrade(&reader);
            reader
        })
    }
}

async fn read(
    consumer: &mut dyn Consumer,
    carrier: Arc<dyn Carrier>,
    seats: Rc<Seats>,
    deliver: Rc<dyn Fn(Mail)>,
) {
    loop {
        let room = seats.limit.get().saturating_sub(seats.taken.get());
        if room == 0 {
            seats.freed.notified().await;
            continue;
        }
        let Ok(events) = consumer.next(room).await else {
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        for Handed { event, ack, .. } in events {
            seats.taken.update(|taken| taken + 1);
            let held = Held { carrier: carrier.clone(), ack, _seat: Seat(seats.clone()) };
            Mail::open(event, Payload::default(), Source::Backend(held))
                .into_iter()
                .for_each(&*deliver);
        }
    }
}

/// The jobs that the backend would not store, each with why.
type Unsent = RefCell<Vec<(Errand, String)>>;

pub(crate) struct Via {
    backend: Backend,
    /// By segment, for those that this node hosts.
    readers: Vec<Option<Rc<Reader>>>,
    answers: Option<Rc<Reader>>,
    /// How many errands may be out before new runs wait here, where the queue's bounds hold.
    window: usize,
    paused_until: Option<Instant>,
    /// Since when every answer has been that its job was declined.
    declined: Option<Instant>,
    unsent: Rc<Unsent>,
}

impl Via {
    pub fn new(backend: Backend) -> Self {
        let (readers, answers, paused_until, declined, unsent) = Default::default();
        Self { backend, readers, answers, window: WINDOW.0, paused_until, declined, unsent }
    }

    /// Reads its answers, and the topics of the segments that it `takes`.
    pub fn subscribe(&mut self, readers: &Readers, takes: impl Fn(usize) -> bool) {
        let Backend { carrier, stages, answers } = &self.backend;
        let stages = stages.iter().enumerate();
        self.readers =
            stages.map(|(n, topic)| takes(n).then(|| readers.open(carrier, topic))).collect();
        set_limit(self.answers.insert(readers.open(carrier, answers)), ANSWERS);
    }

    /// Says how many of a segment's events this node may hold.
    pub fn set_room(&self, segment: usize, room: usize) {
        self.readers.get(segment).into_iter().flatten().for_each(|reader| set_limit(reader, room));
    }

    pub fn home(&self) -> Address {
        Address::Topic(self.backend.answers.clone())
    }

    pub fn topic(&self, segment: usize) -> Address {
        Address::Topic(self.backend.stages[segment].clone())
    }

    /// For a message that is `fresh` or not, while so many errands are `out`.
    pub fn choose(&self, segment: usize, fresh: bool, out: usize, now: Instant) -> Choice<Address> {
        match self.paused_until.filter(|&until| now < until) {
            Some(_) if self.declined.is_some_and(|since| now >= since + PATIENCE) => {
                Choice::Nowhere("the nodes that read the stage's topic cannot take it".into())
            }
            None if !fresh || out < self.window => Choice::There(self.topic(segment)),
            until => Choice::Wait(until),
        }
    }

    /// Widens the window while errands spend little of their time waiting in the backend.
    pub fn record(&mut self, waited: Duration, plan: &Plan) {
        let window = if waited < plan.timeout / 8 { self.window + 1 } else { self.window - 1 };
        self.window = window.min(plan.queue.depth).max(WINDOW.1);
    }

    pub fn set_declined(&mut self, is_declined: bool, now: Instant) {
        self.declined = is_declined.then(|| self.declined.unwrap_or(now));
        self.paused_until = is_declined.then_some(now + PAUSE);
    }

    pub fn publish(&self, errand: Errand, topic: &str, frame: &mut Outgoing, waker: Waker) {
        let (stored, unsent) =
            (self.backend.carrier.publish(topic, frame.joined()), self.unsent.clone());
        spawn_local(async move {
            if let Err(problem) = stored.await {
                unsent.borrow_mut().push((errand, problem.detail));
                waker.wake();
            }
        });
    }

    pub fn take_unsent(&self) -> Vec<(Errand, String)> {
        self.unsent.take()
    }
}

fn set_limit(Reader { seats, .. }: &Reader, limit: usize) {
    if seats.limit.replace(limit) < limit {
        seats.freed.notify_one();
    }
}
