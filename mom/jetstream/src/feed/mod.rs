//! Handing one workflow's runs to this node's subscriber, while this node has the lease. It wants
//! the lease only while there are runs, and only the runs that are out take memory.

mod writes;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_nats::Message;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tactus_mom::backend::{Handout, Outcome};
use tokio::sync::mpsc::{UnboundedReceiver, WeakUnboundedSender};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::writes::{Turn, Written};
use crate::client::{Reply, Slip};
use crate::holder::{self, Holding};
use crate::lease::Lease;
use crate::store::{Batch, Row, Scan, Store, persist};

/// How long the lease is wanted after the last sign of a run.
const LINGER: Duration = Duration::from_secs(5);
/// No run is handed out while so many results are still to be written.
const UNWRITTEN: usize = 512;

pub(crate) enum Note {
    /// These four name a subscriber.
    Join(u64),
    Next(u64, Reply<Vec<Handout>>),
    Recall(u64, Reply<()>),
    Leave(u64),
    /// There may be runs.
    Stir,
    /// The holder has left.
    Vacant,
    /// These three name a run by its position.
    Claim(u64, Reply<()>),
    Finish(u64, Option<u64>, Outcome),
    GiveBack(u64),
}

#[derive(Default)]
struct Subscriber {
    id: u64,
    has_asked: bool,
    next: Option<Reply<Vec<Handout>>>,
    recall: Option<Reply<()>>,
}

struct Out {
    row: Row,
    begun: Arc<AtomicBool>,
    /// The mark of its claim, and the last write of that.
    claim: Option<(u64, Turn)>,
}

pub(crate) struct Feed {
    store: Arc<Store>,
    workflow: String,
    notes: WeakUnboundedSender<Note>,
    lease: Lease,
    wanted_until: Option<Instant>,
    /// Only the first is served.
    subscribers: VecDeque<Subscriber>,
    /// Every unfinished run before this is out.
    scan: Scan,
    may_have_more: bool,
    fetch: Option<BoxFuture<'static, Batch>>,
    out: BTreeMap<u64, Out>,
    /// How many are on their way back, and must be handed out before any later run.
    returning: usize,
    writes: JoinSet<Written>,
    /// For each key, the last result that is being written.
    lines: HashMap<Bytes, (u64, Turn)>,
}

impl Feed {
    pub fn new(store: Arc<Store>, workflow: &str, notes: WeakUnboundedSender<Note>) -> Self {
        Self {
            lease: Lease::new(store.clone(), format!("workflow.{workflow}")),
            store,
            workflow: workflow.into(),
            notes,
            wanted_until: None,
            subscribers: VecDeque::new(),
            scan: Scan::queue(workflow),
            may_have_more: true,
            fetch: None,
            out: BTreeMap::new(),
            returning: 0,
            writes: JoinSet::new(),
            lines: HashMap::new(),
        }
    }

    pub async fn run(mut self, mut notes: UnboundedReceiver<Note>) {
        let (mut is_open, mut questions, mut has_held) = (true, None, false);
        while is_open || !self.out.is_empty() {
            let question = OptionFuture::from(questions.as_mut().map(StreamExt::next));
            tokio::select! {
                biased;
                Ok(()) = self.lease.tenure.changed() => {
                    self.recall();
                    self.rewind(1);
                    questions = None;
                    if self.lease.is_held() {
                        let subject = holder::subject(&self.workflow);
                        questions = self.store.nats().client.subscribe(subject).await.ok();
                        has_held = true;
                    }
                }
                note = notes.recv(), if is_open => match note {
                    Some(note) => self.take(note),
                    None => is_open = false,
                },
                Some(Ok(written)) = self.writes.join_next() => self.written(written),
                Some(batch) = OptionFuture::from(self.fetch.as_mut()) => self.hand_out(batch),
                Some(Some(message)) = question => self.answer(message),
                Some(()) = OptionFuture::from(self.wanted_until.map(sleep_until)) => {
                    self.wanted_until = None;
                }
            }
            self.go_on();
        }
        drop(questions);
        self.lease.end().await;
        if has_held {
            holder::vacate(&self.store, &self.workflow);
        }
    }

    fn go_on(&mut self) {
        let first = self.subscribers.front();
        let is_busy = first.is_some_and(|first| first.has_asked) && self.wanted_until.is_some();
        // Another node would begin again what is still in progress here.
        self.lease.want(is_busy || !self.out.is_empty());
        if first.is_some_and(|first| first.next.is_some())
            && self.lease.is_held()
            && (self.fetch.is_none() && self.returning == 0 && self.writes.len() < UNWRITTEN)
            && std::mem::take(&mut self.may_have_more)
        {
            let (store, scan) = (self.store.clone(), self.scan.clone());
            let out: Vec<_> = self.out.range(scan.from..).map(|(&position, _)| position).collect();
            self.fetch =
                Some(Box::pin(async move { persist(|| store.fetch(scan.clone(), &out)).await }));
        }
    }

    fn take(&mut self, note: Note) {
        let store = self.store.clone();
        match note {
            Note::Join(id) => {
                self.subscribers.push_back(Subscriber { id, ..Subscriber::default() });
                let workflow = self.workflow.clone();
                self.writes.spawn(async move {
                    persist(|| store.revive(&workflow)).await;
                    Written::Revival
                });
            }
            Note::Next(id, reply) => {
                if let Some(subscriber) = self.subscriber(id) {
                    (subscriber.has_asked, subscriber.next) = (true, Some(reply));
                }
            }
            Note::Recall(id, reply) => {
                if let Some(subscriber) = self.subscriber(id) {
                    subscriber.recall = Some(reply);
                }
            }
            Note::Leave(id) => {
                self.subscribers.retain(|subscriber| subscriber.id != id);
                self.rewind(u64::MAX);
            }
            Note::Stir => self.stir(),
            Note::Vacant => {
                self.stir();
                self.lease.nudge();
            }
            Note::Claim(position, reply) => self.claim(position, reply),
            Note::Finish(position, version, outcome) => self.finish(position, version, outcome),
            Note::GiveBack(position) => self.give_back(position),
        }
    }

    fn subscriber(&mut self, id: u64) -> Option<&mut Subscriber> {
        self.subscribers.iter_mut().find(|subscriber| subscriber.id == id)
    }

    fn stir(&mut self) {
        (self.may_have_more, self.wanted_until) = (true, Some(Instant::now() + LINGER));
    }

    /// Forgets what is being fetched, and reads on from `position` at the latest.
    fn rewind(&mut self, position: u64) {
        (self.fetch, self.may_have_more) = (None, true);
        self.scan.from = self.scan.from.min(position);
    }

    fn recall(&mut self) {
        let first = self.subscribers.front_mut().filter(|_| !self.out.is_empty());
        drop(first.and_then(|first| first.recall.take()).map(|reply| reply.send(Ok(()))));
    }

    fn answer(&mut self, message: Message) {
        if message.reply.is_none() {
            return self.stir();
        }
        let out = self.out.values().map(|out| (out.row.record.run, out.begun.load(Relaxed)));
        let holding = Holding { is_subscribed: !self.subscribers.is_empty(), out: out.collect() };
        holder::answer(&self.store, message, holding);
    }

    fn hand_out(&mut self, Batch { runs, scan }: Batch) {
        self.fetch = None;
        let (Some(feed), Some(first)) = (self.notes.upgrade(), self.subscribers.front_mut()) else {
            return;
        };
        let has_moved = scan.from > self.scan.from;
        self.may_have_more |= has_moved;
        // A stream that was lost, or restored from a backup, gives out its sequences again.
        self.scan =
            if has_moved || !self.out.is_empty() { scan } else { Scan::queue(&self.workflow) };
        let mut handouts = Vec::new();
        for (row, event) in runs {
            let (position, begun) = (row.position, Arc::<AtomicBool>::default());
            let slip = Slip { feed: feed.clone(), position, begun: begun.clone(), result: None };
            handouts.push(Handout {
                run: row.record.run,
                accepted: self.store.clock.local(row.record.accepted_us),
                terms: row.terms,
                event,
                receipt: Box::new(slip),
            });
            self.out.insert(position, Out { row, begun, claim: None });
        }
        // If the subscriber no longer waits, the receipts give the runs back.
        drop(first.next.take_if(|_| !handouts.is_empty()).map(|reply| reply.send(Ok(handouts))));
    }
}
