//! A workflow's topics, and the rules for who may enter and leave them.

mod remote;

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use self::remote::Diversion;
use tactus_model::{Failure, Full, Order, Plan, StageId, show_size, show_time};

use crate::keys::{Calls, Key, Keys, Place};
use crate::message::{Message, Ticket};
use crate::rate::Bucket;
use crate::share::{Member, Share};
use crate::shelves::{Shelf, Shelves};
use crate::topic::Topic;

/// How much work of stored runs may wait here, and in how few and how many messages. The rest waits
/// in the backend, where no timeout runs and no caller is behind it.
const STORED_WORK: Duration = Duration::from_millis(5);
const STORED_MESSAGES: (usize, usize) = (2, 128);

/// How long stored runs wait when their class is over its rate.
const CLASS_PAUSE: Duration = Duration::from_millis(10);

/// Where a run waits that has not begun.
const BEFORE_THE_START: [Shelf; 3] = [Shelf::Entrance, Shelf::Held, Shelf::Pinned];

/// The messages that wait for a worker.
#[derive(Debug)]
pub struct Broker {
    plan: Arc<Plan>,
    shelves: Shelves,
    bucket: Option<Bucket>,
    member: Rc<Member>,
    /// Whether a worker went without a message for want of a permit, in this turn of the loop.
    wants_permit: bool,
    keys: Keys,
    calls: Arc<Calls>,
    /// The stored runs that are held until the rates allow them, and when they may for the first.
    paced: VecDeque<Ticket>,
    next_token: Option<Instant>,
    /// What the engine has yet to hear of stored runs.
    news: Vec<(u64, Milestone)>,
    diversion: Diversion,
}

/// How far a stored run has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Milestone {
    /// A worker is kept for it, and will begin once it has been [claimed](Broker::claimed).
    Claimable,
    /// A worker has been handed one of its messages.
    Handed,
    /// One has gone to another node, which keeps its clock.
    Away,
    /// That one is back, after so much time at work. It counts as handed from then.
    Back(Duration),
    /// A worker has given one back untouched; if that is `fresh`, the run has not begun after all.
    Recalled {
        /// As in the message.
        fresh: bool,
    },
}

/// Admission.
impl Broker {
    /// With an empty topic for each segment of `plan`.
    pub fn new(plan: Arc<Plan>, share: &Share, keys: Keys) -> Self {
        Self {
            shelves: Shelves::new(plan.clone()),
            bucket: plan.rate.map(Bucket::new),
            member: Member::new(share, plan.concurrency),
            wants_permit: false,
            keys,
            calls: Calls::new(plan.singleton).into(),
            paced: VecDeque::new(),
            next_token: None,
            news: Vec::new(),
            diversion: Diversion::default(),
            plan,
        }
    }

    /// Says why a new run would be refused now, if the workflow's own bounds would refuse it.
    pub fn screen(&mut self, now: Instant) -> Result<(), Failure> {
        let queue = self.plan.queue;
        if queue.full == Full::Reject {
            self.check_room(0, 0)?;
            if queue.order != Order::Lifo && self.shelves.backlogs[0].runs > 0 {
                self.check_time(now)?;
            }
        }
        let Some(bucket) = &mut self.bucket else { return Ok(()) };
        if bucket.level(now) < 1.0 { Err(bucket.refusal("workflow")) } else { Ok(()) }
    }

    /// Decides on a new run. It may return an older message that had to give way.
    pub fn admit(&mut self, now: Instant) -> Result<Option<Box<Message>>, Failure> {
        self.screen(now)?;
        self.member.take_token(now)?;
        self.bucket.iter_mut().for_each(Bucket::take);
        self.make_room(0, 0)
    }

    /// How many more stored runs would soon find a worker.
    pub fn room_for_stored(&self) -> usize {
        let services = (0..self.plan.segments.len()).filter_map(|segment| self.service(segment));
        let messages = services.max().map_or(0.0, |slowest| STORED_WORK.div_duration_f64(slowest));
        let (least, most) = STORED_MESSAGES;
        (messages as usize)
            .clamp(least, most)
            .saturating_sub(self.shelves.stored + self.paced.len())
    }

    /// Makes room for `bytes` among the stages of `stage`'s class, if the queue's policy allows.
    /// It returns one message that had to give way, so call it until none does.
    pub fn make_room(
        &mut self,
        stage: StageId,
        bytes: usize,
    ) -> Result<Option<Box<Message>>, Failure> {
        match self.check_room(self.shelves.lane(stage), bytes) {
            Ok(()) => Ok(None),
            Err(failure) => self.evict(stage).map(Some).ok_or(failure),
        }
    }

    /// Removes the oldest message for the stages of `stage`'s class, if the queue's policy allows.
    pub fn evict(&mut self, stage: StageId) -> Option<Box<Message>> {
        let may = self.plan.queue.full == Full::DropOldest;
        let oldest = may.then(|| self.shelves.oldest_in(self.shelves.lane(stage)))??;
        self.withdraw(oldest.ticket, oldest.course.stage)
    }

    /// The waiting message that will first be too late to finish its run, and when. Beginning it
    /// after that would only cost a worker, which would have to be killed at the timeout.
    pub fn first_hopeless(&self) -> Option<(Instant, &Message)> {
        let (mut needed, mut lane) = (Duration::ZERO, usize::MAX);
        let last_chances = self.queues().rev().filter_map(|(shelf, topic, its_lane)| {
            // A slow stage of another class is no reason to refuse the stages of this one. Nor, in
            // a graph, is one that this run may never come to.
            let is_ahead = self.plan.is_chain || shelf == Shelf::Entrance;
            if std::mem::replace(&mut lane, its_lane) != its_lane || !is_ahead {
                needed = Duration::ZERO;
            }
            needed += topic.service().unwrap_or_default();
            let message = topic.awaited().next();
            let message = message.filter(|it| !needed.is_zero() && !self.is_back(it))?;
            // However slow runs have been, one that soon finds a worker gets to show otherwise.
            let grace = message.since + self.plan.timeout / 10;
            Some((
                message.expires.checked_sub(needed).map_or(grace, |time| time.max(grace)),
                message,
            ))
        });
        last_chances.min_by_key(|&(time, _)| time)
    }

    /// Whether a chain has been in the message's segment before, so that how much is left of it is unknown.
    fn is_back(&self, message: &Message) -> bool {
        let stage = message.course.stage;
        let own = &self.plan.segments[self.plan.stages[stage].segment].stages;
        self.plan.is_chain && own.get(stage - own[0]) != Some(&stage)
    }

    /// The topics that pools take from, in the order of a chain, each with its lane.
    fn queues(&self) -> impl DoubleEndedIterator<Item = (Shelf, &Topic, usize)> + Clone {
        let segments =
            self.shelves.lanes.iter().enumerate().map(|(n, &lane)| (Shelf::Segment(n), lane));
        let shelves = [(Shelf::Entrance, 0)].into_iter().chain(segments);
        shelves.map(|(shelf, lane)| (shelf, self.shelves.topic(shelf), lane))
    }

    fn check_room(&self, lane: usize, bytes: usize) -> Result<(), Failure> {
        let (backlog, queue) = (&self.shelves.backlogs[lane], self.plan.queue);
        // A run that waits for a lower class still holds a connection of its own class.
        let depth = if lane == 0 {
            queue.depth
        } else {
            queue.depth.min(self.member.connections().div_ceil(4))
        };
        if backlog.runs >= depth {
            return Err(Failure::busy(format!("the queue is full, at {depth} events")));
        }
        if lane > 0 && backlog.runs > 0 && backlog.bytes + bytes > queue.bytes / 2 {
            return Err(Failure::busy(format!(
                "the queue is full, at {}",
                show_size(queue.bytes / 2)
            )));
        }
        Ok(())
    }

    fn check_time(&self, now: Instant) -> Result<(), Failure> {
        // Of a graph's topics, only the first two are sure to be on a run's way.
        let certain = if self.plan.is_chain { usize::MAX } else { 2 };
        let ahead =
            self.queues().take(certain).filter_map(|(_, topic, lane)| (lane == 0).then_some(topic));
        let needs = |topic: &Topic| topic.expected_wait(now) + topic.service().unwrap_or_default();
        let waits = ahead.clone().any(|topic| !topic.expected_wait(now).is_zero());
        if waits && ahead.map(needs).sum::<Duration>() > self.plan.timeout {
            let timeout = show_time(self.plan.timeout);
            return Err(Failure::busy(format!("the queue is too long to finish within {timeout}")));
        }
        Ok(())
    }
}

/// For the engine.
impl Broker {
    /// Queues a message for its stage's segment. One that a worker gave back regains its place.
    pub fn publish(&mut self, mut message: Box<Message>) {
        let segment = self.plan.stages[message.course.stage].segment;
        let mut shelf = Shelf::Segment(segment);
        if message.fresh {
            (shelf, message.event.permit) = (Shelf::Entrance, None);
        }
        if self.diversion.takes(&message, segment) {
            shelf = Shelf::Pinned;
        }
        self.shelves.insert(shelf, message);
    }

    /// Keeps a message from the pools until it is [released](Self::release).
    pub fn hold(&mut self, message: Box<Message>) {
        self.shelves.insert(Shelf::Held, message);
    }

    /// Publishes a message that was held, if it is still there.
    pub fn release(&mut self, ticket: Ticket, now: Instant) {
        if let Some(mut message) = self.shelves.remove(Shelf::Held, ticket) {
            if message.stored {
                // Its run's clock has stood meanwhile.
                let stood = now - message.since;
                (message.due, message.expires) = (message.due + stood, message.expires + stood);
            }
            message.since = now;
            self.publish(message);
        }
    }

    /// Puts a run at the end of its key's line, and says whether it may go at once. If not, hold it.
    pub fn line_up(&mut self, key: Key, run: u64) -> (Place, bool) {
        self.keys.join(key, (run, self.calls.clone()))
    }

    /// Holds the first message of a stored run until the rates allow it.
    pub fn pace(&mut self, message: Box<Message>) {
        self.paced.push_back(message.ticket);
        self.hold(message);
    }

    /// Releases the runs that have come to the front of their lines, as far as the rates allow.
    pub fn release_due(&mut self, now: Instant) {
        self.next_token = None;
        if self.shelves.topic(Shelf::Held).len() == 0 {
            return self.paced.clear();
        }
        for ticket in self.calls.take().into_iter().map(Ticket::first) {
            match self.shelves.topic(Shelf::Held).get(ticket) {
                Some(Message { fresh: true, stored: true, .. }) => self.paced.push_back(ticket),
                Some(Message { fresh: true, .. }) => self.release(ticket, now),
                _ => {}
            }
        }
        while let Some(&ticket) = self.paced.front() {
            if self.shelves.topic(Shelf::Held).get(ticket).is_some() {
                let wait = self.bucket.as_mut().and_then(|bucket| bucket.wait_for_half(now));
                let wait = wait.or_else(|| self.member.take_token(now).err().map(|_| CLASS_PAUSE));
                if let Some(wait) = wait {
                    return self.next_token = Some(now + wait);
                }
                self.bucket.iter_mut().for_each(Bucket::take);
                self.release(ticket, now);
            }
            self.paced.pop_front();
        }
    }

    /// When [`release_due`](Self::release_due) will next have something to do by itself.
    pub fn next_release(&self) -> Option<Instant> {
        self.next_token
    }

    /// Removes a message for `stage`, if it is still waiting.
    pub fn withdraw(&mut self, ticket: Ticket, stage: StageId) -> Option<Box<Message>> {
        let shelves = [Shelf::Segment(self.plan.stages[stage].segment)].into_iter();
        shelves.chain(BEFORE_THE_START).find_map(|shelf| self.shelves.remove(shelf, ticket))
    }

    /// Whether a run's first message is still waiting.
    pub fn has_not_begun(&self, run: u64) -> bool {
        let find = |shelf| self.shelves.topic(shelf).get(Ticket::first(run));
        BEFORE_THE_START.into_iter().find_map(find).is_some_and(|message| message.fresh)
    }

    /// What has become of stored runs since the last call.
    pub fn news(&mut self) -> impl Iterator<Item = (u64, Milestone)> {
        self.news.drain(..)
    }

    /// Lets a run begin that was [`Milestone::Claimable`].
    pub fn claimed(&mut self, run: u64) {
        for shelf in BEFORE_THE_START {
            let message = self.shelves.topic_mut(shelf).get_mut(Ticket::first(run));
            message.into_iter().for_each(|message| message.unclaimed = false);
        }
    }

    /// Learns how long a worker had a message of `stage`'s segment.
    pub fn record(&mut self, stage: StageId, took: Duration) {
        self.shelves.topic_mut(Shelf::Segment(self.plan.stages[stage].segment)).record(took);
    }

    /// How many runs wait that have a caller.
    pub fn waiting(&self) -> usize {
        self.shelves.backlogs.iter().map(|backlog| backlog.runs).sum()
    }
}

/// For the pools.
impl Broker {
    /// Removes the next message for `segment`, unless it would begin a run that a limit holds back.
    /// Runs that have begun go first.
    pub fn take(&mut self, segment: usize, now: Instant) -> Option<Box<Message>> {
        let next = |shelf| Some((shelf, self.shelves.topic(shelf).next()?));
        let (shelf, ticket) = shelves_of(segment).find_map(next)?;
        let mut permit = None;
        if shelf == Shelf::Entrance && self.member.is_limited() {
            permit = self.member.begin().map(Rc::new);
            self.wants_permit = permit.is_none();
            permit.as_ref()?;
        }
        self.shelves.topic_mut(shelf).count_departure(now);
        let mut message = self.shelves.remove(shelf, ticket)?;
        message.event.permit = message.event.permit.or(permit);
        Some(message)
    }

    /// Notes that a worker now has `message`.
    pub fn hand_over(&mut self, message: &Message) {
        if message.stored {
            self.news.push((message.ticket.run, Milestone::Handed));
        }
    }

    /// Takes back a message that a worker had, and did not begin.
    pub fn take_back(&mut self, message: Box<Message>) {
        self.note_recall(&message);
        self.publish(message);
    }

    fn note_recall(&mut self, message: &Message) {
        if message.stored {
            self.news.push((message.ticket.run, Milestone::Recalled { fresh: message.fresh }));
        }
    }

    /// Keeps a message that was taken until its own worker has room for it.
    pub fn pin(&mut self, mut message: Box<Message>) {
        // Meanwhile a run of another key can use its permit.
        message.event.permit.take_if(|_| message.fresh);
        self.shelves.insert(Shelf::Pinned, message);
    }

    /// Whether no limit holds back a message that was pinned. It then has its permit again.
    pub fn may_begin(&mut self, ticket: Ticket) -> bool {
        let pinned = self.shelves.topic_mut(Shelf::Pinned).get_mut(ticket);
        let Some(message) = pinned.filter(|message| message.fresh && self.member.is_limited())
        else {
            return true;
        };
        message.event.permit = self.member.begin().map(Rc::new);
        self.wants_permit = message.event.permit.is_none();
        !self.wants_permit
    }

    /// Keeps a message for which a worker has room, until its run has been claimed.
    pub fn reserve(&mut self, message: Box<Message>) {
        self.news.push((message.ticket.run, Milestone::Claimable));
        self.shelves.insert(Shelf::Pinned, message);
    }

    /// Whether a message that was reserved still waits for that.
    pub fn is_unclaimed(&self, ticket: Ticket) -> bool {
        self.shelves.topic(Shelf::Pinned).get(ticket).is_some_and(|message| message.unclaimed)
    }

    /// Removes a message that was pinned, if it is still there.
    pub fn unpin(&mut self, ticket: Ticket) -> Option<Box<Message>> {
        self.shelves.remove(Shelf::Pinned, ticket)
    }

    /// Whether a message for `segment` cannot wait for a worker that is able to start: its caller
    /// is waiting, or its run has begun.
    pub fn is_awaited(&self, segment: usize) -> bool {
        self.awaited(segment).is_some()
    }

    /// Removes such a message, whatever the limits.
    pub fn take_awaited(&mut self, segment: usize) -> Option<Box<Message>> {
        self.awaited(segment).and_then(|(shelf, ticket)| self.shelves.remove(shelf, ticket))
    }

    /// How many messages wait for `segment`.
    pub fn backlog(&self, segment: usize) -> usize {
        shelves_of(segment).map(|shelf| self.shelves.topic(shelf).len()).sum()
    }

    /// When the oldest run that waits for `segment` began to.
    pub fn waiting_since(&self, segment: usize) -> Option<Instant> {
        shelves_of(segment)
            .filter_map(|shelf| Some(self.shelves.topic(shelf).oldest()?.since))
            .min()
    }

    /// Whether the workflow's own limit, and not a want of workers, keeps `segment`'s messages waiting.
    pub fn is_held_back(&self, segment: usize) -> bool {
        segment == 0
            && self.member.is_at_own_limit()
            && self.shelves.topic(Shelf::Segment(0)).len() == 0
    }

    /// The time within which a worker of `segment` is usually done with a message.
    pub fn service(&self, segment: usize) -> Option<Duration> {
        self.shelves.topic(Shelf::Segment(segment)).service()
    }

    /// Says, once, whom to wake when a permit has become free or a key's turn has come.
    pub fn set_waker(&self, waker: &Waker) {
        self.member.set_waker(waker);
        self.calls.waker.get_or_init(|| waker.clone());
    }

    /// Ends a turn of the loop. A workflow that cannot use a permit must not stand in line for one.
    pub fn end_turn(&mut self) {
        if !std::mem::take(&mut self.wants_permit) {
            self.member.leave_line();
        }
    }

    fn awaited(&self, segment: usize) -> Option<(Shelf, Ticket)> {
        let begun = self
            .shelves
            .topic(Shelf::Segment(segment))
            .oldest()
            .map(|message| (Shelf::Segment(segment), message));
        let called =
            || self.shelves.topic(Shelf::Entrance).awaited().next().filter(|_| segment == 0);
        begun
            .or_else(|| Some((Shelf::Entrance, called()?)))
            .map(|(shelf, message)| (shelf, message.ticket))
    }
}

fn shelves_of(segment: usize) -> impl Iterator<Item = Shelf> {
    [Shelf::Segment(segment)].into_iter().chain((segment == 0).then_some(Shelf::Entrance))
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.member.leave_line();
    }
}
