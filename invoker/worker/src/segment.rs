//! Running a job through the stages of a segment, with no queue and no wake-up between them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tactus_host::{Linger, cpu_time};
use tactus_model::{self as model, Plan, StageId, Step};
use tactus_protocol::{Done, Job, Serve};

use crate::event::Current;
use crate::port::Port;
use crate::{Function, dlf, spawn, wasm};

/// All that loading one stage needs.
pub(crate) struct Setting<'a> {
    pub orders: &'a Serve,
    pub id: StageId,
    pub stage: &'a model::Stage,
    pub event: Current,
}

pub(crate) struct Segment {
    plan: Arc<Plan>,
    first: StageId,
    functions: Vec<Box<dyn Function>>,
    port: &'static Port,
    linger: Option<Linger>,
    event: Current,
}

impl Segment {
    /// Loads every stage and runs its init hook.
    pub fn load(orders: Serve, port: &'static Port, event: Current) -> Result<Self> {
        let plan = orders.plan.clone();
        let stages = plan.segments[orders.segment].stages.clone();
        // A real-time thread's yield gives nothing to ordinary ones, the caller among them. And
        // with more segments than spare cores, their workers would only take turns at waiting.
        let lingers =
            !orders.schedule.policy.is_realtime() && plan.segments.len() < orders.schedule.cores();
        let linger = lingers.then(|| Linger::under(&orders.schedule));
        let mut segment =
            Self { plan, first: stages.start, functions: Vec::new(), port, linger, event };
        for id in stages {
            let stage = &orders.plan.stages[id];
            let setting = Setting { orders: &orders, id, stage, event };
            // So that the node can name the stage, even if it crashes or hangs.
            port.link.enter(id);
            let function = match &stage.function.value {
                model::Function::Dlf(library) => dlf::load(library, &setting),
                model::Function::Wasm(_) => wasm::load(&setting),
                model::Function::Spawn(words) => spawn::load(words, &setting),
            };
            segment.functions.push(function?);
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

    fn run(&mut self, job: Job) -> Done {
        let began = Instant::now();
        self.event.lock().begin(job);
        let mut stage = job.stage;
        let outcome = loop {
            self.port.link.enter(stage);
            let entered = job.timed.then(Instant::now);
            let outcome = self.functions[stage - self.first].call();
            let time = entered.map(|entered| (stage, entered.elapsed()));
            let outcome = self.event.lock().end_stage(outcome, time);
            match self.plan.route(stage) {
                Step::Stage(next) if outcome.is_ok() && self.holds(next) => stage = next,
                _ => break outcome,
            }
        };
        Done { stage, service: began.elapsed(), ..self.event.lock().end(outcome) }
    }

    fn holds(&self, stage: StageId) -> bool {
        (self.first..self.first + self.functions.len()).contains(&stage)
    }
}

/// Every stage whose init hook ran gets its stop hook, even if a later one failed to load.
impl Drop for Segment {
    fn drop(&mut self) {
        self.functions.iter_mut().rev().for_each(|function| function.stop());
    }
}
