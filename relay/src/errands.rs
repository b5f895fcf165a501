//! The origin's side: messages that are out on other nodes, and what becomes of them.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tactus_model::{Cause, Failure, Plan, StageId, Task};
use tactus_mom::{Exit, Fault, Handled, Message, Report, Stop, Ticket};
use tactus_pool::Turn;
use tactus_shm::Arena;

use crate::cargo::{Cargo, LONGEST, Shape, buffers};
use crate::note::{Address, Answer, Errand, Job, Note, Passage, Verdict};
use crate::{Relay, Way};

/// How often to look for errands whose answer is not going to come.
const SWEEP: Duration = Duration::from_secs(1);
/// How long a cancelled errand keeps its key's place, for want of an answer.
const LAST_WORD: Duration = Duration::from_secs(2);

/// How long a lost errand waits before it goes again, as it may well be lost the same way.
const REST: Duration = Duration::from_millis(200);

/// A message that another node has. It is kept whole, in case that node declines it or dies.
pub(crate) struct Out {
    message: Box<Message>,
    /// As it was last heard of, with the node that had it and the stage that this was sent.
    errand: Errand,
    at: Option<SocketAddr>,
    stage: StageId,
    sent: Instant,
    /// The time that it was given.
    left: Duration,
    cancelled: Option<Instant>,
}

impl Out {
    fn is(&self, errand: Errand) -> bool {
        self.errand.serial == errand.serial
    }
}

impl Relay {
    pub(crate) fn send_out(&mut self, mut message: Box<Message>, to: Address, turn: &mut Turn) {
        let (Ticket { run, strand }, stage, now) = (message.ticket, message.course.stage, turn.now);
        self.last_serial = self.last_serial.wrapping_add(1);
        let errand = Errand { run, strand, serial: self.last_serial, hop: 0 };
        // A stored run's clock stands while it waits.
        let clock = if message.stored { message.since } else { now };
        let (left, timeout) = (message.expires - clock, self.identity.plan.timeout);
        // The node that has it then times out first, and can say in which stage. But what a run has
        // beyond its timeout tells that node when it is due.
        let margin = (timeout / 50).min(Duration::from_millis(10));
        let left = if left > timeout { left } else { left.saturating_sub(margin) };
        message.event.queued += now - std::mem::replace(&mut message.since, now);
        (message.due, message.expires) =
            (message.due + (now - clock), message.expires + (now - clock));
        let job = Job {
            errand,
            origin: self.home(),
            course: message.course,
            task: message.task,
            came_by: None,
            key: message.key.map(|key| key.0),
            placed: !matches!(&self.way, Way::Direct(direct) if !direct.is_broker),
            stored: message.stored,
            repeatable: message.repeatable,
            due: message.due - now,
            left,
            event: Shape::of(&message.event),
        };
        self.frame.begin(self.identity.id, &Note::Job(job)).load(buffers(&mut message.event));
        let mut at = None;
        match (&mut self.way, to) {
            (Way::Direct(direct), Address::Peer(peer)) => {
                let segment = self.identity.plan.stages[stage].segment;
                direct.lend(errand, (*at.insert(peer), None), (segment, stage), now);
                direct.send(peer, &mut self.frame, now);
            }
            (Way::Via(via), Address::Topic(topic)) => {
                via.publish(errand, &topic, &mut self.frame, self.waker.clone());
            }
            _ => unreachable!("a way chooses only addresses of its own kind"),
        }
        turn.broker.send_away(&message);
        let out = Out { message, errand, at, stage, sent: now, left, cancelled: None };
        self.errands.insert(errand.ticket(), out);
        turn.wake_at(*self.next_sweep.get_or_insert(now + SWEEP));
    }

    /// Has the node that holds a message stop it, and returns the stage that it was sent there for.
    pub fn stop(&mut self, ticket: Ticket, how: Stop, now: Instant) -> Option<StageId> {
        let out = self.errands.get_mut(&ticket).filter(|_| how != Stop::Unbegun)?;
        let (stage, errand, at) = (out.stage, out.errand, out.at);
        if out.cancelled.replace(now).is_none() {
            self.cancel(errand, at, now);
        }
        Some(stage)
    }

    pub(crate) fn awaits(&self, errand: Errand) -> bool {
        self.errands.get(&errand.ticket()).is_some_and(|out| out.is(errand))
    }

    pub(crate) fn settle(&mut self, answer: Answer, cargo: Cargo, turn: &mut Turn) {
        let Answer { errand, steps, left, verdict, .. } = answer;
        let Some(out) = self.errands.remove(&errand.ticket()) else { return };
        if out.cancelled.is_some() {
            return;
        }
        let (plan, arena) = (&*self.identity.plan, self.admission.arena());
        let worked = out.left.saturating_sub(left);
        if let Way::Via(via) = &mut self.way {
            via.set_declined(matches!(verdict, Verdict::Declined), turn.now);
            via.record(turn.now.duration_since(out.sent).saturating_sub(worked), plan);
        }
        turn.broker.come_back(&out.message, worked);
        if matches!(verdict, Verdict::Declined) {
            turn.broker.hold_back(out.message);
            return turn.broker.release(errand.ticket(), turn.now);
        }
        let mut result = match unpack(verdict, cargo, plan, arena) {
            Some(result) => result,
            None => {
                let why =
                    "the answer of another node does not fit the workflow or its shared memory";
                Err(Fault { failure: Failure::at(out.stage, Cause::Failed, why), input: None })
            }
        };
        if let Ok(Handled { event, .. }) | Err(Fault { input: Some(event), .. }) = &mut result {
            event.permit = out.message.event.permit;
        }
        turn.reports.push(Report { ticket: errand.ticket(), steps, result });
    }

    /// Hears that an errand was passed on.
    pub(crate) fn follow(
        &mut self,
        errand: Errand,
        to: SocketAddr,
        stage: StageId,
        turn: &mut Turn,
    ) {
        let is_news = |out: &&mut Out| out.is(errand) && out.errand.hop < errand.hop;
        let Some(out) = self.errands.get_mut(&errand.ticket()).filter(is_news) else { return };
        (out.errand, out.at, out.stage) =
            (errand, Some(to), stage.min(self.identity.plan.stages.len() - 1));
        if matches!(&self.way, Way::Direct(direct) if direct.watch(to)) {
            self.lose_all_at(to, turn);
        } else if out.cancelled.is_some() {
            self.cancel(errand, Some(to), turn.now);
        }
    }

    /// Hears from the node that passed an errand on that the next is gone.
    pub(crate) fn lose_passed_on(&mut self, errand: Errand, turn: &mut Turn) {
        self.lose(
            |out| out.is(errand) && out.errand.hop <= errand.hop,
            "the node that had the stage was lost",
            turn,
        );
    }

    pub(crate) fn lose_all_at(&mut self, peer: SocketAddr, turn: &mut Turn) {
        let Way::Direct(direct) = &self.way else { return };
        let why = format!("node `{}` was lost while it had the stage", direct.name(peer));
        self.lose(|out| out.at == Some(peer), &why, turn);
    }

    /// Gives up on the errands that a backend would not store, or whose answers went astray, and
    /// releases those that have rested.
    pub(crate) fn sweep(&mut self, turn: &mut Turn) {
        if let Way::Via(via) = &self.way {
            for (errand, why) in via.take_unsent() {
                self.lose(|out| out.is(errand), &why, turn);
            }
        }
        if self.next_sweep.is_some_and(|at| turn.has_come(at)) {
            // Any other run has timed out long before, but a stored one has no clock here.
            let (now, longest) = (turn.now, self.identity.plan.timeout * 4 + LAST_WORD * 15);
            let is_over =
                |out: &Out| now > out.cancelled.map_or(out.sent + longest, |at| at + LAST_WORD);
            self.lose(is_over, "no answer came from the node that had the stage", turn);
            self.next_sweep = (!self.errands.is_empty()).then_some(now + SWEEP);
            self.next_sweep.into_iter().for_each(|at| turn.wake_at(at));
        }
        while let Some((_, ticket)) = self.resting.pop_front_if(|&mut (at, _)| turn.has_come(at)) {
            turn.broker.release(ticket, turn.now);
        }
    }

    fn lose(&mut self, is_lost: impl Fn(&Out) -> bool, why: &str, turn: &mut Turn) {
        let lost: Vec<_> = self.errands.extract_if(|_, out| is_lost(out)).collect();
        for (ticket, Out { message, stage, cancelled, .. }) in lost {
            if cancelled.is_some() {
                continue;
            }
            turn.broker.come_back(&message, Duration::ZERO);
            if message.repeatable {
                self.resting.push_back((turn.now + REST, ticket));
                turn.broker.hold_back(message);
                continue;
            }
            let is_safe =
                stage == message.course.stage && may_recover(&message, &self.identity.plan);
            let failure = Failure::at(stage, Cause::Unavailable, why);
            let (steps, input) = (message.course.steps, is_safe.then_some(message.event));
            turn.reports.push(Report { ticket, steps, result: Err(Fault { failure, input }) });
        }
    }

    fn cancel(&mut self, errand: Errand, at: Option<SocketAddr>, now: Instant) {
        if let (Way::Direct(direct), Some(peer)) = (&mut self.way, at) {
            direct.send(peer, self.frame.begin(self.identity.id, &Note::Cancel(errand)), now);
        }
    }
}

/// What a worker made of an errand, unless that cannot be so or the arena is full.
fn unpack(
    verdict: Verdict,
    mut cargo: Cargo,
    plan: &Plan,
    arena: &Arena,
) -> Option<Result<Handled, Fault>> {
    let mut event = |shape| cargo.holds(&shape, plan).then(|| cargo.event(&shape, arena))?;
    let (stage, took, event, exit) = match verdict {
        Verdict::Passed(Passage { stage, rule, took }, shape) => {
            (stage, took, event(shape)?, Exit::Rule(rule))
        }
        Verdict::Split { stage, took, event: shape, table } => {
            (stage, took, event(shape)?, Exit::Elements(cargo.buffer(table, 0, arena)?))
        }
        Verdict::Failed(failure, input) if failure.stage < Some(plan.stages.len()) => {
            return Some(Err(Fault { failure, input: input.and_then(event) }));
        }
        Verdict::Failed(..) | Verdict::Declined => return None,
    };
    (stage < plan.stages.len() && took < LONGEST).then_some(Ok(Handled {
        stage,
        exit,
        event,
        took,
    }))
}

/// Whether the `retry` and `catch` of a lost message's stage apply. Its worker may have gone on to
/// later stages, and none may run twice that has no `retry` itself.
fn may_recover(message: &Message, plan: &Plan) -> bool {
    let stage = &plan.stages[message.course.stage];
    stage.retry.is_none()
        || message.task == Task::Element
        || plan.stages_of(stage.segment).all(|stage| stage.retry.is_some())
}
