//! The rings and words of a link, while a worker writes what it likes over them.

use std::collections::VecDeque;
use std::time::Duration;

use tactus_model::{Course, Task};
use tactus_protocol::{Checkpoint, Done, Job, Link, MAX_BATCH, Outcome, Part, Reply};
use tactus_shm::{Block, Mapping, Shared};

use crate::Dice;

pub fn link(data: &[u8]) {
    let dice = &mut Dice::new(data);
    let (link, file) = Shared::<Link>::create("spoilt").unwrap();
    let (honest, _) = Shared::<Link>::create("honest").unwrap();
    let mut page = Mapping::open(file).unwrap();
    let round_trip = |reply| {
        honest.reply(reply);
        assert_eq!([honest.take_reply(), honest.take_reply()], [Some(reply), None]);
    };
    // What the ring of jobs holds. Unknown from a stray write until the next recall.
    let mut posted = Some(VecDeque::new());
    while dice.has_more() {
        match dice.below(8) {
            0 => {
                // The counters each begin a cache line.
                let at = dice.below(size_of::<Link>() / 64) * 64 + dice.number(1) as usize % 57;
                page.bytes_mut(at..at + 8).copy_from_slice(&dice.number(70).to_ne_bytes());
                posted = None;
            }
            1 => {
                let mut job = job(dice);
                for _ in 0..dice.below(MAX_BATCH) {
                    job.course.steps = job.course.steps.wrapping_add(1);
                    let is_taken = link.post(job);
                    let Some(posted) = &mut posted else { continue };
                    assert_eq!(is_taken, posted.len() < MAX_BATCH);
                    posted.extend(is_taken.then_some(job));
                }
            }
            2 => posted.iter_mut().for_each(|jobs| assert_eq!(link.take_job(), jobs.pop_front())),
            3 => {
                let count = link.recall();
                assert!(posted.replace(VecDeque::new()).is_none_or(|jobs| jobs.len() == count));
            }
            4 => {
                assert_eq!(link.has_reply(), link.take_reply().map(round_trip).is_some());
                assert!(link.progress().is_none_or(|progress| progress.stage < 2048));
                link.checkpoint();
            }
            5 => round_trip(reply(dice)),
            6 => {
                let (stage, steps) = (dice.below(2048), dice.any());
                let checkpoint = Checkpoint { steps, attributes: part(dice), input: part(dice) };
                link.enter(stage, Some(checkpoint));
                assert_eq!(
                    (link.progress().unwrap().stage, link.checkpoint()),
                    (stage, checkpoint)
                );
            }
            _ => {
                let block = Block::from_word(dice.number(2));
                if link.grant(block) {
                    assert_eq!(link.take_grant(), Some(block));
                }
            }
        }
    }
}

/// Each size and index has half a word.
fn size(dice: &mut Dice) -> usize {
    dice.any::<u32>() as usize
}

fn part(dice: &mut Dice) -> Part {
    Part { block: size(dice), len: size(dice) }
}

fn job(dice: &mut Dice) -> Job {
    let [until, shared_from] = [(); 2].map(|()| (dice.number(3) as u32 as usize).checked_sub(1));
    Job {
        course: Course { stage: size(dice), steps: dice.any(), until },
        task: dice.pick(&[Task::Run, Task::Element, Task::Route, Task::Render]),
        timed: dice.any(),
        left: Duration::from_millis(dice.any::<u32>().into()),
        start: dice.any::<bool>().then(|| tactus_protocol::Moment::after(Duration::ZERO)),
        attributes: size(dice),
        body: size(dice),
        shared_from,
        joined: dice.any(),
        blocks: [(); 4].map(|()| Block::from_word(dice.number(256))),
    }
}

fn reply(dice: &mut Dice) -> Reply {
    let outcome = match dice.below(4) {
        0 => return Reply::Need(size(dice)),
        1 => Outcome::Passed(dice.any()),
        2 => Outcome::Split(part(dice)),
        _ => Outcome::Failed { late: dice.any(), given: size(dice) },
    };
    Reply::Done(Done {
        stage: size(dice),
        steps: dice.any(),
        outcome,
        attributes: part(dice),
        body: part(dice),
        spares: size(dice),
        largest: size(dice),
        service: Duration::from_nanos(dice.any()),
        cpu: Duration::from_nanos(dice.any()),
    })
}
