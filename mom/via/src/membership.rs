//! Consuming: the life of one member of a group. It takes events only while it is asked for some,
//! renews the leases of those that are held, and passes on what became of them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use tokio::select;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use crate::client::Reply;
use crate::server::{LEASE, Member, PATIENCE, POLL, Result, Server, Verdict};
use crate::{Ack, Handed};

/// Leases are renewed this often, so a few renewals may be lost.
const TICK: Duration = Duration::from_secs(LEASE.as_secs() / 5);
/// With nothing acknowledged, a topic is trimmed only of what other members left behind.
const IDLE_TRIM: Duration = Duration::from_secs(30);
const BATCH: usize = 256;

pub struct Ask {
    pub most: usize,
    pub reply: Reply<Vec<Handed>>,
}

/// A ticket's number, and whether its event is done.
type Outcome = (u64, bool);

struct Ticket {
    number: u64,
    is_done: bool,
    outcomes: UnboundedSender<Outcome>,
}

impl Ack for Ticket {
    fn done(mut self: Box<Self>) {
        self.is_done = true;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let _ = self.outcomes.send((self.number, self.is_done));
    }
}

struct Membership<'a, M: Member> {
    member: M,
    topic: &'a str,
    /// By ticket.
    held: RefCell<BTreeMap<u64, M::Id>>,
    tickets: Cell<u64>,
    is_joined: Cell<bool>,
    /// An outage is reported once.
    is_failing: Cell<bool>,
    needs_trim: Cell<bool>,
}

/// Returns once the consumer and all its tickets are gone.
pub async fn run<S: Server>(server: &S, topic: &str, group: &str, asks: UnboundedReceiver<Ask>) {
    let membership = Membership {
        member: server.member(topic, group),
        topic,
        held: RefCell::default(),
        tickets: Cell::new(0),
        is_joined: Cell::new(false),
        is_failing: Cell::new(false),
        needs_trim: Cell::new(false),
    };
    let (sender, outcomes) = mpsc::unbounded_channel();
    select! {
        _ = async { tokio::join!(membership.deal(asks, sender), membership.settle(outcomes)) } => {}
        () = membership.trim() => {}
    }
    let Membership { member, .. } = membership;
    let _ = timeout(PATIENCE, async { tokio::join!(member.trim(), member.leave()) }).await;
}

impl<M: Member> Membership<'_, M> {
    async fn deal(&self, mut asks: UnboundedReceiver<Ask>, outcomes: UnboundedSender<Outcome>) {
        // The group is to exist before anyone asks, or another's trimming would not wait for it.
        while self.join().await.is_none() && !asks.is_closed() {}
        let mut events = Vec::new();
        while let Some(Ask { most, reply }) = asks.recv().await {
            let most = most.clamp(1, BATCH);
            // A request is never abandoned halfway: what it took would wait out a whole lease.
            while events.is_empty() && !reply.is_closed() && !asks.is_closed() {
                events = self.take(most, &outcomes).await.unwrap_or_default();
            }
            if !reply.is_closed() {
                let _ = reply.send(Ok(events.drain(..most.min(events.len())).collect()));
            }
            // What was taken for a caller that gave up goes to the next, or else back.
            if asks.is_empty() {
                events.clear();
            }
        }
    }

    async fn join(&self) -> Option<()> {
        if !self.is_joined.get() {
            self.check(self.member.join().await).await?;
            self.is_joined.set(true);
        }
        Some(())
    }

    async fn take(&self, most: usize, outcomes: &UnboundedSender<Outcome>) -> Option<Vec<Handed>> {
        self.join().await?;
        let taken = self.check(self.member.take(most).await).await?;
        // All are held before any is loaded, which may take longer than a lease.
        let tickets: Vec<_> = taken.iter().map(|(id, _)| self.hold(id, outcomes)).collect();
        let mut events = Vec::with_capacity(taken.len());
        for ((id, taken), ack) in taken.into_iter().zip(tickets) {
            match self.check(self.member.load(&id, taken).await).await {
                Some(Some(event)) => {
                    events.push(Handed { event, notes: self.member.notes(&id), ack });
                }
                Some(None) => {
                    eprintln!("warning: the server has lost a large event of `{}`", self.topic);
                    ack.done();
                }
                None => return Some(events),
            }
        }
        self.is_failing.set(false);
        Some(events)
    }

    fn hold(&self, id: &M::Id, outcomes: &UnboundedSender<Outcome>) -> Box<dyn Ack> {
        let number = self.tickets.replace(self.tickets.get() + 1);
        self.held.borrow_mut().insert(number, id.clone());
        Box::new(Ticket { number, is_done: false, outcomes: outcomes.clone() })
    }

    /// After a failure it pauses, and the group has to be joined again.
    async fn check<T>(&self, result: Result<T>) -> Option<T> {
        if let Err(problem) = &result {
            if !self.is_failing.replace(true) {
                eprintln!("warning: cannot consume `{}` for now: {problem}", self.topic);
            }
            self.is_joined.set(false);
            sleep(POLL / 2).await;
        }
        result.ok()
    }

    async fn settle(&self, mut outcomes: UnboundedReceiver<Outcome>) {
        let (mut news, mut done, mut returned) = (Vec::new(), Vec::new(), Vec::new());
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            select! {
                biased;
                _ = ticks.tick() => {
                    let held: Vec<_> = self.held.borrow().values().cloned().collect();
                    self.tell(Verdict::Held, &held).await;
                    // Only now, or an event that nobody can deal with would go round at full speed.
                    // If the server does not hear, the lease runs out.
                    self.tell(Verdict::Returned, &mem::take(&mut returned)).await;
                }
                count = outcomes.recv_many(&mut news, usize::MAX) => if count == 0 { break },
            }
            // While a server is slow to fail, every turn is a tick's.
            news.extend(std::iter::from_fn(|| outcomes.try_recv().ok()));
            for (number, is_done) in news.drain(..) {
                let id = self.held.borrow_mut().remove(&number);
                if is_done { done.extend(id) } else { returned.extend(id) }
            }
            if outcomes.is_closed() && outcomes.is_empty() {
                break;
            }
            if !done.is_empty() && self.tell(Verdict::Done, &done).await {
                done.clear();
                self.needs_trim.set(true);
            }
        }
        tokio::join!(self.tell(Verdict::Done, &done), self.tell(Verdict::Returned, &returned));
    }

    /// Whether the server heard.
    async fn tell(&self, verdict: Verdict, ids: &[M::Id]) -> bool {
        let told = async { timeout(LEASE / 2, self.member.settle(verdict, ids)).await };
        ids.is_empty() || matches!(told.await, Ok(Ok(())))
    }

    async fn trim(&self) {
        let mut last = Instant::now();
        loop {
            sleep(TICK).await;
            if self.needs_trim.take() || last.elapsed() > IDLE_TRIM {
                last = Instant::now();
                if !matches!(timeout(IDLE_TRIM, self.member.trim()).await, Ok(Ok(()))) {
                    self.needs_trim.set(true);
                }
            }
        }
    }
}
