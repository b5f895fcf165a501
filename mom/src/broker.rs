//! A workflow's topics, and the rules for who may enter and leave them.

use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use tactus_model::{Failure, Full, Order, Plan, StageId, show_size, show_time};

use crate::message::{Message, Ticket};
use crate::rate::Bucket;
use crate::share::{Member, Share};
use crate::topic::Topic;

/// The messages that wait for a worker.
#[derive(Debug)]
pub struct Broker {
    plan: Arc<Plan>,
    /// By segment.
    topics: Vec<Topic>,
    /// By segment, the first segment of its class, under which all of that class are counted.
    lanes: Vec<usize>,
    /// By lane. Each class has its own, so that a slow best-effort stage at the end of a strict
    /// workflow cannot fill the queue of the strict stages.
    backlogs: Vec<Backlog>,
    bucket: Option<Bucket>,
    member: Rc<Member>,
    /// Whether a worker went without a message for want of a permit, in this turn of the loop.
    wants_permit: bool,
}

#[derive(Debug, Clone, Copy, Default)]
struct Backlog {
    events: usize,
    bytes: usize,
}

/// For the engine.
impl Broker {
    /// With an empty topic for each segment of `plan`.
    pub fn new(plan: Arc<Plan>, share: &Share) -> Self {
        let segments = &plan.segments;
        let first_of = |class: &str| segments.iter().position(|s| s.class == class).unwrap_or(0);
        Self {
            topics: segments.iter().map(|_| Topic::new(plan.queue.order)).collect(),
            lanes: segments.iter().map(|segment| first_of(&segment.class)).collect(),
            backlogs: vec![Backlog::default(); segments.len()],
            bucket: plan.rate.map(Bucket::new),
            member: Member::new(share, plan.concurrency),
            wants_permit: false,
            plan,
        }
    }

    /// Says why a new run would be refused now, if the workflow's own bounds would refuse it.
    pub fn screen(&mut self, now: Instant) -> Result<(), Failure> {
        let queue = self.plan.queue;
        if queue.full == Full::Reject {
            self.check_room(0, 0)?;
            if queue.order != Order::Lifo && self.backlogs[0].events > 0 {
                self.check_time(now)?;
            }
        }
        if let Some(bucket) = &mut self.bucket
            && bucket.level(now) < 1.0
        {
            return Err(bucket.refusal("workflow"));
        }
        Ok(())
    }

    /// Decides on a new run. It may return an older message that had to give way.
    pub fn admit(&mut self, now: Instant) -> Result<Option<Message>, Failure> {
        self.screen(now)?;
        self.member.take_token(now)?;
        self.bucket.iter_mut().for_each(Bucket::take);
        self.make_room(0, 0)
    }

    /// Makes room for `bytes` among the stages of `stage`'s class, if the queue's policy allows.
    /// It returns one message that had to give way, so call it until none does.
    pub fn make_room(&mut self, stage: StageId, bytes: usize) -> Result<Option<Message>, Failure> {
        let lane = self.lanes[self.plan.stages[stage].segment];
        match self.check_room(lane, bytes) {
            Ok(()) => Ok(None),
            Err(failure) => self.evict(stage).map(Some).ok_or(failure),
        }
    }

    /// Removes the oldest message for the stages of `stage`'s class, if the queue's policy allows.
    pub fn evict(&mut self, stage: StageId) -> Option<Message> {
        let lane = self.lanes[self.plan.stages[stage].segment];
        let topics = self.topics.iter().zip(&self.lanes).filter(|&(_, &of)| of == lane);
        let oldest =
            topics.filter_map(|(topic, _)| topic.oldest()).map(|m| (m.ticket, m.stage)).min();
        let (ticket, stage) = oldest.filter(|_| self.plan.queue.full == Full::DropOldest)?;
        self.withdraw(ticket, stage)
    }

    /// Queues a message for its stage's segment. One that a worker gave back regains its place.
    pub fn publish(&mut self, mut message: Message) {
        if message.stage == 0 {
            message.event.permit = None;
        }
        let segment = self.plan.stages[message.stage].segment;
        let backlog = &mut self.backlogs[self.lanes[segment]];
        backlog.events += 1;
        backlog.bytes += message.event.body.len();
        self.topics[segment].insert(message);
    }

    /// Removes a run's message for `stage`, if it is still waiting.
    pub fn withdraw(&mut self, ticket: Ticket, stage: StageId) -> Option<Message> {
        self.remove(ticket, self.plan.stages[stage].segment)
    }

    /// Learns how long a worker had a message of `stage`'s segment.
    pub fn record(&mut self, stage: StageId, took: Duration) {
        self.topics[self.plan.stages[stage].segment].record(took);
    }

    /// The waiting message that will first be too late to finish its run, and when. Beginning it
    /// after that would only cost a worker, which would have to be killed at the timeout.
    pub fn first_hopeless(&self) -> Option<(Instant, &Message)> {
        let (mut needed, mut lane) = (Duration::ZERO, usize::MAX);
        let last_chances =
            self.topics.iter().zip(&self.lanes).rev().filter_map(|(topic, &its_lane)| {
                // A slow stage of another class is no reason to refuse the stages of this one.
                if std::mem::replace(&mut lane, its_lane) != its_lane {
                    needed = Duration::ZERO;
                }
                needed += topic.service().unwrap_or_default();
                let message = topic.oldest().filter(|_| !needed.is_zero())?;
                // However slow runs have been, one that soon finds a worker gets to show otherwise.
                let grace = message.since + self.plan.timeout / 10;
                Some((
                    message.expires.checked_sub(needed).map_or(grace, |time| time.max(grace)),
                    message,
                ))
            });
        last_chances.min_by_key(|&(time, _)| time)
    }

    /// How many messages wait.
    pub fn waiting(&self) -> usize {
        self.backlogs.iter().map(|backlog| backlog.events).sum()
    }

    fn check_room(&self, lane: usize, bytes: usize) -> Result<(), Failure> {
        let (backlog, queue) = (self.backlogs[lane], self.plan.queue);
        // A run that waits for a lower class still holds a connection of its own class.
        let depth = if lane == 0 {
            queue.depth
        } else {
            queue.depth.min(self.member.connections().div_ceil(4))
        };
        if backlog.events >= depth {
            return Err(Failure::busy(format!("the queue is full, at {depth} events")));
        }
        if lane > 0 && backlog.events > 0 && backlog.bytes + bytes > queue.bytes / 2 {
            return Err(Failure::busy(format!(
                "the queue is full, at {}",
                show_size(queue.bytes / 2)
            )));
        }
        Ok(())
    }

    fn check_time(&self, now: Instant) -> Result<(), Failure> {
        let first_lane = self.topics.iter().zip(&self.lanes).filter(|&(_, &lane)| lane == 0);
        let needs = |topic: &Topic| topic.expected_wait(now) + topic.service().unwrap_or_default();
        let waits = first_lane.clone().any(|(topic, _)| !topic.expected_wait(now).is_zero());
        if waits && first_lane.map(|(topic, _)| needs(topic)).sum::<Duration>() > self.plan.timeout
        {
            let timeout = show_time(self.plan.timeout);
            return Err(Failure::busy(format!("the queue is too long to finish within {timeout}")));
        }
        Ok(())
    }

    fn remove(&mut self, ticket: Ticket, segment: usize) -> Option<Message> {
        let message = self.topics[segment].remove(ticket)?;
        let backlog = &mut self.backlogs[self.lanes[segment]];
        backlog.events -= 1;
        backlog.bytes -= message.event.body.len();
        Some(message)
    }
}

/// For the pools.
impl Broker {
    /// Removes the next message for `segment`, unless it would begin a run that a limit holds back.
    pub fn take(&mut self, segment: usize, now: Instant) -> Option<Message> {
        let ticket = self.topics[segment].next()?;
        let mut permit = None;
        if segment == 0 && self.member.is_limited() {
            permit = self.member.begin();
            self.wants_permit = permit.is_none();
            permit.as_ref()?;
        }
        self.topics[segment].count_departure(now);
        let mut message = self.remove(ticket, segment)?;
        message.event.permit = message.event.permit.or(permit);
        Some(message)
    }

    /// Removes the oldest message for `segment`, whatever the limits.
    pub fn take_oldest(&mut self, segment: usize) -> Option<Message> {
        self.remove(self.topics[segment].oldest()?.ticket, segment)
    }

    /// How many messages wait for `segment`.
    pub fn backlog(&self, segment: usize) -> usize {
        self.topics[segment].len()
    }

    /// When the oldest run that waits for `segment` began to.
    pub fn waiting_since(&self, segment: usize) -> Option<Instant> {
        self.topics[segment].oldest().map(|message| message.since)
    }

    /// Whether the workflow's own limit, and not a want of workers, keeps `segment`'s messages waiting.
    pub fn is_held_back(&self, segment: usize) -> bool {
        segment == 0 && self.member.is_at_own_limit()
    }

    /// The time within which a worker of `segment` is usually done with a message.
    pub fn service(&self, segment: usize) -> Option<Duration> {
        self.topics[segment].service()
    }

    /// Says whom to wake when a permit that a worker went without has become free.
    pub fn set_waker(&self, waker: &Waker) {
        self.member.set_waker(waker);
    }

    /// Ends a turn of the loop. A workflow that cannot use a permit must not stand in line for one.
    pub fn end_turn(&mut self) {
        if !std::mem::take(&mut self.wants_permit) {
            self.member.leave_line();
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.member.leave_line();
    }
}
