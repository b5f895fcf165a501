//! Running a job through the stages of a segment, with no queue and no wake-up between them.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tactus_host::{Linger, cpu_time};
use tactus_model::{self as model, Conditions, Next, Plan, StageId, Task, show_time};
use tactus_protocol::Moment;
use tactus_protocol::{Done, Job, Outcome, Serve};

use crate::event::Current;
use crate::port::Port;
use crate::{Function, dlf, lambda, python, spawn, wasm};

/// All that loading one stage needs.
pub(crate) struct Setting<'a> {
    pub orders: &'a Serve,
    pub id: StageId,
    pub stage: &'a model::Stage,
    pub event: Current,
    pub arena: BorrowedFd<'a>,
}

struct Loaded {
    function: Box<dyn Function>,
    /// If it has a choice of ways out.
    conditions: Option<Conditions>,
}

/// A stage has failed.
struct Fault {
    why: anyhow::Error,
    late: bool,
}

impl From<anyhow::Error> for Fault {
    fn from(why: anyhow::Error) -> Self {
        Self { why, late: false }
    }
}

pub(crate) struct Segment {
    plan: Arc<Plan>,
    /// In the order loaded.
    stages: Vec<Loaded>,
    /// By stage, its place among those.
    places: Vec<Option<usize>>,
    port: &'static Port,
    linger: Option<Linger>,
    event: Current,
}

impl Segment {
    /// Loads every stage and runs its init hook.
    pub fn load(
        orders: Serve,
        port: &'static Port,
        arena: BorrowedFd,
        event: Current,
    ) -> Result<Self> {
        let plan = orders.plan.clone();
        let places = vec![None; plan.stages.len()];
        // A real-time thread's yield gives nothing to ordinary ones, the caller among them. And
        // with more segments than spare cores, their workers would only take turns at waiting.
        let lingers =
            !orders.schedule.policy.is_realtime() && orders.hosted < orders.schedule.cores();
        let linger = lingers.then(|| Linger::under(&orders.schedule));
        let mut segment = Self { plan, stages: Vec::new(), places, port, linger, event };
        for &id in &orders.plan.segments[orders.segment].stages {
            let stage = &orders.plan.stages[id];
            let setting = Setting { orders: &orders, id, stage, event, arena };
            // So that the node can name the stage, even if it crashes or hangs.
            port.link.enter(id, None);
            let conditions =
                stage.has_choice().then(|| Conditions::new(&stage.next)).transpose()?;
            let function = match &stage.function.value {
                model::Function::Dlf(library) => dlf::load(library, &setting),
                model::Function::Wasm(_) => wasm::load(&setting),
                model::Function::Spawn(words) => spawn::load(words, &setting),
                model::Function::Python(handler) => python::load(handler, &setting),
                model::Function::Lambda(words) => lambda::load(words, &setting),
            };
            segment.places[id] = Some(segment.stages.len());
            segment.stages.push(Loaded { function: function?, conditions });
        }
        port.link.leave();
        Ok(segment)
    }

    /// Runs jobs until the node dismisses this worker.
    pub fn serve(mut self) {
        // The CPU time takes two system calls, so tiny jobs share a reading.
        let (mut cpu, mut unread) = (cpu_time(), Duration::ZERO);
        for job in self.port.jobs(self.linger.take()) {
            let done = self.run(job);
            unread += done.service;
            if unread >= Duration::from_millis(1) {
                (cpu, unread) = (cpu_time(), Duration::ZERO);
            }
            self.port.finish(Done { cpu, ..done });
        }
    }

    /// Goes from stage to stage until the event needs the engine, or another segment.
    fn run(&mut self, job: Job) -> Done {
        let began = Instant::now();
        self.event.lock().begin(job, began);
        job.start.and_then(Moment::wait).into_iter().for_each(thread::sleep);
        let (mut course, mut task) = (job.course, job.task);
        let outcome = loop {
            let is_guarded = self.plan.stages[course.stage].is_guarded();
            let checkpoint = self.event.lock().begin_stage(course.steps, is_guarded);
            self.port.link.enter(course.stage, is_guarded.then_some(checkpoint));
            let rule = match self.visit(course.stage, task, job.timed) {
                Ok(Outcome::Passed(rule)) if matches!(task, Task::Run | Task::Route) => rule,
                Ok(outcome) => break outcome,
                Err(Fault { why, late }) => {
                    self.event.lock().give_up(&why);
                    break Outcome::Failed { late, given: checkpoint.attributes.len };
                }
            };
            let next = match course.route(&self.plan, rule) {
                Some(&Next::Stage(next)) if self.places[next].is_some() => {
                    course.step(&self.plan, next)
                }
                _ => None,
            };
            let Some(next) = next else { break Outcome::Passed(rule) };
            (course, task) = (next, Task::Run);
        };
        let done = self.event.lock().end();
        Done { stage: course.stage, steps: course.steps, outcome, service: began.elapsed(), ..done }
    }

    fn visit(&mut self, id: StageId, task: Task, timed: bool) -> Result<Outcome, Fault> {
        let stage = &self.plan.stages[id];
        let place = self.places[id].expect("the node sends a segment only its own stages");
        let Loaded { function, conditions } = &mut self.stages[place];
        match task {
            Task::Run if stage.each => return Ok(Outcome::Split(self.event.lock().split()?)),
            Task::Render => return Ok(self.event.lock().render().map(|_| Outcome::default())?),
            Task::Route => {}
            Task::Run | Task::Element => {
                let entered = (timed || stage.timeout.is_some()).then(Instant::now);
                let called = function.call();
                let took = entered.map(|entered| entered.elapsed());
                // The node may be about to kill this worker for it, so it must begin no other stage.
                if let Some(limit) = stage.timeout.filter(|&limit| took >= Some(limit)) {
                    let why = anyhow!("the stage passed its timeout of {}", show_time(limit));
                    return Err(Fault { why, late: true });
                }
                let mut event = self.event.lock();
                event.end_call(called, took.filter(|_| timed).map(|took| (id, took)))?;
                if task == Task::Element {
                    return Ok(event.quote().map(|()| Outcome::default())?);
                }
            }
        }
        let Some(conditions) = conditions else { return Ok(Outcome::default()) };
        let event = self.event.lock();
        let rule = conditions.choose(event.input(), event.attributes());
        Ok(Outcome::Passed(rule.map_err(anyhow::Error::msg)?))
    }
}

/// Every stage whose init hook ran gets its stop hook, even if a later one failed to load.
impl Drop for Segment {
    fn drop(&mut self) {
        self.stages.iter_mut().rev().for_each(|stage| stage.function.stop());
    }
}
