//! The engine, with workers that report whatever a pool would let through.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use tactus_engine::{Engine, Submission};
use tactus_model::{Cause, Failure, Plan, tables};
use tactus_mom::{
    Admission, Broker, Event, Exit, Fault, Handled, Key, Keys, Message, Report, Share,
};
use tactus_shm::Arena;
use tactus_telemetry::Counters;

use crate::Dice;

static PLAN: LazyLock<Arc<Plan>> =
    LazyLock::new(|| Plan::parse(include_str!("../seeds/files/graph")).unwrap().into());

pub fn engine(data: &[u8]) {
    let (dice, plan, share) = (&mut Dice::new(data), &*PLAN, Share::default());
    let admission = Admission::new(plan, &share).unwrap();
    let broker = &mut Broker::new(plan.clone(), &share, Keys::default());
    let counters = Counters::new(plan.stages.len(), plan.stages.len());
    let mut engine = Engine::new(plan.clone(), counters.into());
    let (arena, mut now, mut held, mut accepted) = (admission.arena(), Instant::now(), vec![], 0);
    while dice.has_more() {
        match dice.below(16) {
            0 => {
                let buffer = || arena.copy(b"[1,2,3]", 0).unwrap();
                let event = Event::new(buffer(), buffer(), dice.any());
                let key = dice.any::<bool>().then(|| Key::new(b"key"));
                let submission = Submission { event, deadline: None, key, due: None };
                accepted += usize::from(engine.submit(now, submission, accepted, broker).is_ok());
            }
            1 => {
                now += Duration::from_millis(dice.any::<u8>().into());
                engine.expire(now, broker, |_, _, _, _| None);
            }
            2..8 => held.extend((0..plan.segments.len()).filter_map(|at| broker.take(at, now))),
            _ if held.is_empty() => {}
            _ => {
                let message = held.swap_remove(dice.below(held.len()));
                engine.settle(now, report(dice, *message, arena), broker);
            }
        }
    }
    drop(held);
    engine.expire(now + plan.timeout, broker, |_, _, _, _| None);
    let mut ended: Vec<usize> = engine.finished().map(|run| run.caller).collect();
    ended.sort();
    assert!(ended.into_iter().eq(0..accepted), "each run ends once");
    assert!(engine.is_idle());
    assert_eq!((arena.used(), arena.filled()), (0, 0));
}

fn report(dice: &mut Dice, message: Message, arena: &Arena) -> Report {
    let Message { ticket, course, mut event, .. } = message;
    let (mut stage, mut steps) = (course.stage, course.steps);
    if dice.below(8) == 7 {
        // The pool checks only that the stage is of the worker's segment.
        stage = dice.pick(&PLAN.segments[PLAN.stages[stage].segment].stages);
        steps = dice.number(20) as u32;
    }
    let exit = match dice.below(8) {
        7 => {
            let failure = Failure::at(stage, dice.pick(&[Cause::Failed, Cause::TimedOut]), "why");
            let input = (dice.below(4) > 0).then_some(event);
            return Report { ticket, steps, result: Err(Fault { failure, input }) };
        }
        6 => Exit::Rule(dice.number(4) as usize),
        kind if kind == 5 || PLAN.stages[stage].each && kind > 1 => {
            let mut table = Vec::new();
            for _ in 0..dice.below(5) {
                let start = dice.number(4) as usize;
                tables::push_element(&mut table, start..start.wrapping_add(dice.below(4)));
            }
            table.extend(dice.bytes(2));
            Exit::Elements(arena.copy(&table, 0).unwrap())
        }
        _ => Exit::Rule(dice.below(PLAN.stages[stage].next.len())),
    };
    event.parts = None;
    Report { ticket, steps, result: Ok(Handled { stage, exit, event, took: Duration::ZERO }) }
}
