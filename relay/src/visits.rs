//! The other side: running stages for other nodes, and passing their events on or back.

use std::collections::BTreeSet;
use std::mem::replace;
use std::time::{Duration, Instant};

use tactus_engine::{Departure, Engine, Guest};
use tactus_model::{Course, Next, Plan, Task};
use tactus_mom::{Exit, Fault, Handled, Key, Report};
use tactus_pool::{Pools, Turn};

use crate::cargo::{Cargo, Shape, buffers};
use crate::group::{Choice, window};
use crate::mail::Source;
use crate::note::{Address, Answer, Errand, Job, Load, Note, Passage, Refusal, Verdict};
use crate::{Relay, Way};

/// After a job this long, its sender is told at once that there is room for the next.
const SLOW: Duration = Duration::from_micros(500);

/// A job that this node has taken.
pub(crate) struct Visit {
    errand: Errand,
    origin: Address,
    /// Until that has heard that the job has left.
    source: Option<Source>,
    course: Course,
    task: Task,
    key: Option<Key>,
    stored: bool,
    repeatable: bool,
}

impl Relay {
    pub(crate) fn welcome<C>(
        &mut self,
        job: Job,
        mut cargo: Cargo,
        source: Source,
        (engine, pools): (&mut Engine<C>, &Pools),
        turn: &mut Turn,
    ) {
        if !job.suits(&self.identity.plan) || !cargo.holds(&job.event, &self.identity.plan) {
            return source.finish();
        }
        if let Some(why) = self.refusal(&job, cargo.len(), pools, turn) {
            return source.decline((self.identity.id, self.identity.plan.channel), job, cargo, why);
        }
        let Some(event) = cargo.event(&job.event, self.admission.arena()) else {
            return source.finish();
        };
        let Job {
            errand, origin, course, task, key, placed, stored, repeatable, due, left, ..
        } = job;
        let (key, source, timeout) = (key.map(Key), Some(source), self.identity.plan.timeout);
        let (due, left) = (due.min(timeout), left.min(timeout));
        let guest = Guest { event, course, task, key, placed, stored, repeatable, due, left };
        let visit = Visit { errand, origin, source, course, task, key, stored, repeatable };
        self.visits.insert(engine.host(turn.now, guest, turn.broker), visit);
        self.last_visit = Some(turn.now);
        if let Way::Direct(direct) = &mut self.way {
            direct.time_job(self.visits.len() == 1, turn.now);
        }
    }

    fn refusal(&mut self, job: &Job, size: usize, pools: &Pools, turn: &Turn) -> Option<Refusal> {
        let segment = self.identity.plan.stages[job.course.stage].segment;
        let unable = match &mut self.way {
            _ if self.hosted[segment] => pools.fault(segment).map(String::from),
            Way::Direct(direct) if direct.is_broker && !job.placed => {
                match direct.choose(segment, None, Duration::ZERO, turn.now) {
                    Choice::Nowhere(why) => Some(why),
                    _ => None,
                }
            }
            _ => Some("it does not host the stage".into()),
        };
        let has_room = self.admission.has_room(size)
            && (job.stored || turn.broker.has_room(job.course.stage, size));
        unable.map(Refusal::Unable).or((!has_room).then_some(Refusal::Full))
    }

    pub(crate) fn turn_out<C>(&mut self, errand: Errand, engine: &mut Engine<C>, turn: &mut Turn) {
        if let Some((&id, _)) =
            self.visits.iter().find(|(_, one)| one.errand.serial == errand.serial)
        {
            engine.turn_out(turn.now, id, turn.broker);
        }
    }

    /// Sends on, or back, the events of the visits that the engine is done with.
    pub fn see_off<C>(&mut self, engine: &mut Engine<C>, pools: &Pools, turn: &mut Turn) {
        while let Some(departure) = engine.next_departure() {
            if let Some(visit) = self.visits.remove(&departure.report.ticket.run) {
                let segment = self.identity.plan.stages[visit.course.stage].segment;
                let load = self.load(segment, pools, turn);
                self.pass_on(visit, departure, load, engine, turn);
            }
        }
    }

    /// Tells the peer that sent a job, if one did, that there is room for another.
    fn release(&mut self, visit: &mut Visit, load: Load, now: Instant) {
        let sender = visit.source.take_if(|source| source.peer().is_some());
        if let (Way::Direct(direct), Some(Source::Peer(_, sender))) = (&mut self.way, sender) {
            let left = Note::Left { errand: visit.errand, load: Ok(load), delay: Duration::ZERO };
            direct.memo(sender, left, now);
            if load.service.is_none_or(|service| service > SLOW) {
                direct.send_memos(Some(sender), now);
            }
        }
    }

    fn pass_on<C>(
        &mut self,
        mut visit: Visit,
        departure: Departure,
        load: Load,
        engine: &mut Engine<C>,
        turn: &mut Turn,
    ) {
        let Departure { report: Report { steps, result, .. }, due, left } = departure;
        let onward = result.as_ref().ok().and_then(|handled| {
            let (course, by) = onward(&visit, steps, handled, &self.identity.plan)?;
            Some((course, by, self.next_stop(&visit, course, handled.event.body.len(), turn)?))
        });
        let (mut event, (course, by, stop)) = match (result, onward) {
            (Ok(handled), Some(onward)) => (handled.event, onward),
            (result, _) => return self.answer(visit, (steps, left, load), result, turn),
        };
        self.release(&mut visit, load, turn.now);
        let Visit { errand, origin, source, key, stored, repeatable, .. } = visit;
        let task = Task::Run;
        let Some(to) = stop else {
            let placed = true;
            let guest = Guest { event, course, task, key, placed, stored, repeatable, due, left };
            let visit = Visit { errand, origin, source, course, task, key, stored, repeatable };
            self.visits.insert(engine.host(turn.now, guest, turn.broker), visit);
            return;
        };
        let errand = Errand { hop: errand.hop.saturating_add(1), ..errand };
        if let (Way::Direct(direct), &Address::Peer(to), &Address::Peer(origin)) =
            (&mut self.way, &to, &origin)
        {
            let segment = self.identity.plan.stages[course.stage].segment;
            direct.lend(errand, (to, Some(origin)), (segment, course.stage), turn.now);
        }
        let job = Job {
            errand,
            origin,
            course,
            task,
            came_by: Some(by),
            key: key.map(|key| key.0),
            placed: true,
            stored,
            repeatable,
            due,
            left,
            event: Shape::of(&event),
        };
        self.frame.begin(self.identity.id, &Note::Job(job)).load(buffers(&mut event));
        self.send(&to, source, turn);
    }

    /// Where an event is to take its next stage: at an address, or else here. With neither, its
    /// origin is to decide, and holds it meanwhile.
    fn next_stop(
        &mut self,
        visit: &Visit,
        course: Course,
        size: usize,
        turn: &Turn,
    ) -> Option<Option<Address>> {
        let segment = self.identity.plan.stages[course.stage].segment;
        let direct = match &mut self.way {
            Way::Via(via) => return Some(Some(via.topic(segment))),
            Way::Direct(direct) => direct,
        };
        let is_free = visit.key.is_none();
        let choice = if self.hosted[segment] && !self.is_draining && (is_free || !direct.is_broker)
        {
            Choice::Here
        } else if !direct.is_broker || is_free && direct.is_candidate(segment, &visit.origin) {
            return None;
        } else {
            direct.choose(segment, visit.key, Duration::ZERO, turn.now).map(Address::Peer)
        };
        match choice {
            Choice::Here => {
                (visit.stored || turn.broker.has_room(course.stage, size)).then_some(None)
            }
            Choice::There(to) if to != visit.origin => Some(Some(to)),
            _ => None,
        }
    }

    fn answer(
        &mut self,
        mut visit: Visit,
        (steps, left, load): (u32, Duration, Load),
        result: Result<Handled, Fault>,
        turn: &Turn,
    ) {
        let (verdict, mut event, mut table) = match result {
            Ok(Handled { stage, exit: Exit::Rule(rule), event, took }) => (
                Verdict::Passed(Passage { stage, rule, took }, Shape::of(&event)),
                Some(event),
                None,
            ),
            Ok(Handled { stage, exit: Exit::Elements(table), event, took }) => {
                let verdict =
                    Verdict::Split { stage, took, event: Shape::of(&event), table: table.len() };
                (verdict, Some(event), Some(table))
            }
            Err(Fault { failure, input }) => {
                (Verdict::Failed(failure, input.as_ref().map(Shape::of)), input, None)
            }
        };
        let sender = visit.source.as_ref().and_then(Source::peer).map(Address::Peer);
        let is_from_origin = sender.as_ref() == Some(&visit.origin);
        if !is_from_origin {
            self.release(&mut visit, load, turn.now);
        }
        let load = is_from_origin.then_some(load);
        let answer = Note::Answer(Answer { errand: visit.errand, steps, left, load, verdict });
        self.frame
            .begin(self.identity.id, &answer)
            .load(event.iter_mut().flat_map(buffers).chain(&mut table));
        self.send(&visit.origin, visit.source, turn);
    }

    fn send(&mut self, to: &Address, source: Option<Source>, turn: &Turn) {
        match (&mut self.way, to, source) {
            (Way::Direct(direct), Address::Peer(to), _) => {
                direct.send(*to, &mut self.frame, turn.now);
            }
            (_, Address::Topic(to), Some(Source::Backend(held))) => {
                held.pass_on(to, &mut self.frame);
            }
            (_, _, source) => source.into_iter().for_each(Source::finish),
        }
    }

    /// Tells senders of more workers as they start, since no job may end for a long time.
    pub(crate) fn announce(&mut self, pools: &Pools, turn: &Turn) {
        if self.visits.is_empty() && matches!(self.way, Way::Direct(_)) {
            return;
        }
        for segment in 0..self.hosted.len() {
            let load = self.load(segment, pools, turn);
            match &mut self.way {
                Way::Via(via) => via.set_room(segment, window(load)),
                Way::Direct(_)
                    if replace(&mut self.told[segment], load.workers) == load.workers => {}
                Way::Direct(direct) => {
                    let senders =
                        self.visits.values().filter_map(|visit| visit.source.as_ref()?.peer());
                    for to in senders.collect::<BTreeSet<_>>() {
                        direct.memo(to, Note::Resized { segment, load }, turn.now);
                    }
                }
            }
        }
    }

    fn load(&self, segment: usize, pools: &Pools, turn: &Turn) -> Load {
        let waiting = turn.broker.backlog(segment) as u32;
        match &self.way {
            Way::Direct(direct) if !self.hosted[segment] => {
                Load { waiting, ..direct.load(segment) }
            }
            _ => Load {
                waiting,
                workers: pools.ready(segment) as u32,
                service: turn.broker.service(segment),
            },
        }
    }
}

/// Where an event goes next, if the engine of its origin has no part in that. It has where the
/// event ends, forks or changes class. And only the origin can keep an input through the death of
/// a node, so a segment with `retry` or `catch` is reached from there and answers to there.
fn onward(visit: &Visit, steps: u32, handled: &Handled, plan: &Plan) -> Option<(Course, Passage)> {
    let (&Handled { stage, took, .. }, &Exit::Rule(rule)) = (handled, &handled.exit) else {
        return None;
    };
    let from = Course { stage, steps, ..visit.course };
    let &Next::Stage(next) = from.route(plan, rule)? else { return None };
    let [here, there] = [stage, next].map(|id| &plan.stages[id]);
    let is_plain = |segment| !plan.stages_of(segment).any(|stage| stage.is_guarded());
    let may = visit.task == Task::Run
        && here.class.value == there.class.value
        && is_plain(here.segment)
        && is_plain(there.segment);
    Some((from.step(plan, next).filter(|_| may)?, Passage { stage, rule, took }))
}
