//! Working out gates for a set of workflows.
//!
//! Every node gets the same windows, long enough for what the busiest sends or receives in a cycle. Each has its own base,
//! so that its window opens just as it has an event to pass on.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tactus_model::{
    BEST_EFFORT, Gates, Labels, MAX_WINDOWS, Next, Plan, Rule, StageId, Window, show_size,
    show_time,
};

/// Allowed with each body, for its attributes and the notes and acknowledgements that go with it.
const ENVELOPE: usize = 1024;
/// What a link starts with, and how much of an event such a datagram holds.
const DATAGRAM: (usize, usize) = (1200, 1150);

/// The nodes that have these labels. With none, it is the node that accepts the event.
pub type Place = Labels;
static HOME: Place = Place::new();

/// What is to go in the node files, and what comes of it.
#[derive(Debug)]
pub struct Timetable {
    /// With the base of the nodes that accept events.
    pub gates: Gates,
    /// The base of each place that sends, in the order in which events get there.
    pub bases: Vec<(Place, Duration)>,
    /// By workflow, the longest time from an event's arrival until its answer is back on that node.
    pub delays: Vec<(String, Duration)>,
}

/// Fills in the windows of `gates` for the workflows that are not best effort's, if no stage takes longer than `work`.
pub fn plan(workflows: &[Plan], mut gates: Gates, work: Duration) -> Result<Timetable> {
    let workflows = Vec::from_iter(workflows.iter().filter(|plan| plan.class.value != BEST_EFFORT));
    gates.windows = windows(&workflows, &gates)?;
    let (mut bases, mut delays) = (vec![(HOME.clone(), Duration::ZERO)], Vec::new());
    for plan in workflows {
        let window = gates.window_of(&plan.class.value);
        let (opening, length) = (gates.opening(window), gates.windows[window].length);
        let mut cross = |from: &Place, _: &Place, ready: Duration| {
            let into_cycle = |time: Duration| {
                Duration::from_nanos((time.as_nanos() % gates.cycle.as_nanos()) as u64)
            };
            let known = bases.iter().position(|(place, _)| place == from).unwrap_or_else(|| {
                bases.push((from.clone(), into_cycle(ready + gates.cycle - opening)));
                bases.len() - 1
            });
            ready + into_cycle(bases[known].1 + opening + gates.cycle - into_cycle(ready)) + length
        };
        // The worst event just misses a window, after any number of stages on its own node.
        let local = plan.stages.iter().filter(|stage| stage.on.is_empty()).count() as u32;
        let late =
            gates.cycle * (local * work.div_duration_f64(gates.cycle).ceil() as u32) + opening;
        let mut worst = Duration::ZERO;
        for start in (0..=local).map(|stages| late - work * stages) {
            let end = Walk::new(plan, work, &mut cross).whole(start + Duration::from_nanos(1))?;
            worst = worst.max(end - start);
        }
        let worst = Duration::from_micros(worst.as_micros() as u64);
        let is_all_due = plan.stages.iter().all(|stage| stage.class.value == plan.class.value);
        if let Some(deadline) = plan.deadline.filter(|_| is_all_due) {
            let (name, [worst_text, deadline_text]) =
                (&plan.name, [worst, deadline].map(show_time));
            ensure!(
                worst <= deadline,
                "`{name}` can take {worst_text}, and its deadline is {deadline_text}; try a shorter cycle, or fewer hops"
            );
        }
        delays.push((plan.name.clone(), worst));
    }
    Ok(Timetable { gates, bases, delays })
}

fn windows(workflows: &[&Plan], gates: &Gates) -> Result<Vec<Window>> {
    // The wire time in each cycle: by class, and then by place and whether it sends.
    let mut loads = BTreeMap::<&str, BTreeMap<(&Place, bool), Duration>>::new();
    for &plan in workflows {
        let name = &plan.name;
        let rate =
            plan.rate.with_context(|| format!("`{name}` needs a `rate` to be planned for"))?;
        let events =
            (u128::from(rate.events) * gates.cycle.as_nanos()).div_ceil(rate.per.as_nanos());
        let packets = events * (plan.max_body + ENVELOPE).div_ceil(DATAGRAM.1) as u128;
        let load =
            gates.wire_time(DATAGRAM.0).saturating_mul(packets.try_into().unwrap_or(u32::MAX));
        ensure!(
            load < gates.cycle,
            "`{name}` cannot fit: {rate} of up to {} need {} in each cycle of {}; lower its `max_body` or `rate`",
            show_size(plan.max_body),
            show_time(load),
            show_time(gates.cycle),
        );
        let mut at_once = |_: &Place, _: &Place, time| time;
        let mut walk = Walk::new(plan, Duration::ZERO, &mut at_once);
        walk.whole(Duration::ZERO)?;
        let class = loads.entry(&plan.class.value).or_default();
        for ((stage, is_before), from, to) in walk.hops {
            let load = load * if is_before { bodies(plan, stage) } else { 1 };
            [(from, true), (to, false)]
                .into_iter()
                .for_each(|end| *class.entry(end).or_default() += load);
        }
    }
    ensure!(!loads.is_empty(), "all of these workflows are best effort's, which need no plan");
    ensure!(loads.len() < MAX_WINDOWS, "there are windows for {} classes at most", MAX_WINDOWS - 1);
    let window = |(class, loads): (&str, BTreeMap<_, Duration>)| {
        let length =
            (loads.into_values().max().unwrap_or_default() + Gates::LATENESS + gates.guard)
                .max(gates.least_window());
        Window {
            class: class.into(),
            length: Duration::from_micros(length.as_nanos().div_ceil(1000) as u64),
        }
    };
    let mut windows = Vec::from_iter(loads.into_iter().map(window));
    let taken: Duration = windows.iter().map(|window| window.length).sum();
    ensure!(
        taken + gates.least_window() <= gates.cycle,
        "they cannot fit: they need {} of each cycle of {}, and best effort {}",
        show_time(taken),
        show_time(gates.cycle),
        show_time(gates.least_window()),
    );
    windows.push(Window { class: BEST_EFFORT.into(), length: gates.cycle - taken });
    Ok(windows)
}

/// How many bodies a stage's event can have. A join's has one from each branch.
fn bodies(plan: &Plan, stage: StageId) -> u32 {
    let branches = |rule: &Rule| match &rule.to {
        Next::Fork { all, join } if *join == Some(stage) => all.len() as u32,
        _ => 1,
    };
    plan.stages.iter().flat_map(|stage| &stage.next).map(branches).max().unwrap_or(1)
}

/// Says when an event that is ready at one place has got to another.
type Cross<'a> = &'a mut dyn FnMut(&Place, &Place, Duration) -> Duration;

/// Every way that a run which does not fail can take through a workflow.
struct Walk<'p, 'c> {
    plan: &'p Plan,
    work: Duration,
    cross: Cross<'c>,
    /// Each with the stage that it is before, or else after.
    hops: BTreeSet<((StageId, bool), &'p Place, &'p Place)>,
    path: Vec<StageId>,
    ends: HashMap<(StageId, Option<StageId>, Duration), Duration>,
}

impl<'p, 'c> Walk<'p, 'c> {
    fn new(plan: &'p Plan, work: Duration, cross: Cross<'c>) -> Self {
        Self { plan, work, cross, hops: BTreeSet::new(), path: Vec::new(), ends: HashMap::new() }
    }

    fn whole(&mut self, start: Duration) -> Result<Duration> {
        self.enter(0, None, &HOME, start)
    }

    fn hop(
        &mut self,
        beside: (StageId, bool),
        from: &'p Place,
        to: &'p Place,
        time: Duration,
    ) -> Duration {
        if from == to {
            return time;
        }
        self.hops.insert((beside, from, to));
        (self.cross)(from, to, time)
    }

    /// When an event that is ready for a stage is back home at the latest, having ended or come to the join `until`.
    fn enter(
        &mut self,
        id: StageId,
        until: Option<StageId>,
        from: &'p Place,
        time: Duration,
    ) -> Result<Duration> {
        let (plan, stage) = (self.plan, &self.plan.stages[id]);
        let (workflow, name, here) = (&plan.name, &stage.name, &stage.on);
        ensure!(
            !self.path.contains(&id),
            "`{workflow}` has no worst case, as it loops through `{name}`"
        );
        ensure!(!stage.each, "`{workflow}` has no worst case, as `{name}` has `each`");
        let done = self.hop((id, true), from, here, time) + self.work;
        if let Some(&end) = self.ends.get(&(id, until, done)) {
            return Ok(end);
        }
        self.path.push(id);
        let is_guarded =
            |id: StageId| plan.stages_of(plan.stages[id].segment).any(|it| it.is_guarded());
        let goes_straight = |next: StageId| {
            let other = &plan.stages[next];
            other.segment == stage.segment
                || other.class.value == stage.class.value && !is_guarded(id) && !is_guarded(next)
        };
        let mut latest = done;
        for rule in &stage.next {
            let end = match &rule.to {
                &Next::Stage(next) if Some(next) != until && goes_straight(next) => {
                    self.enter(next, until, here, done)?
                }
                to => {
                    let back = self.hop((id, false), here, &HOME, done);
                    self.go_on_from_home(to, until, back)?
                }
            };
            latest = latest.max(end);
        }
        self.path.pop();
        self.ends.insert((id, until, done), latest);
        Ok(latest)
    }

    fn go_on_from_home(
        &mut self,
        to: &Next,
        until: Option<StageId>,
        mut time: Duration,
    ) -> Result<Duration> {
        let next = match to {
            Next::End | Next::Drop => None,
            Next::Stage(next) => Some(*next),
            Next::Fork { all, join } => {
                let forked = time;
                for &head in all {
                    time = time.max(self.enter(head, *join, &HOME, forked)?);
                }
                *join
            }
        };
        match next.filter(|&next| Some(next) != until) {
            Some(next) => self.enter(next, until, &HOME, time),
            None => Ok(time),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: &str = "qos = 'strict'\nrate = '1000/s'\nmax_body = '1000B'";

    /// Each stage is given as its node, and any more keys.
    fn planned(keys: &str, stages: &[&str]) -> Result<Timetable> {
        let mut source = format!("name = 'w'\n{keys}\n");
        for (number, stage) in stages.iter().enumerate() {
            let (node, keys) = stage.split_once(' ').unwrap_or((stage, ""));
            let on = if node == "-" { String::new() } else { format!("on.node = '{node}'") };
            source += &format!("[[stage]]\nname = 's{number}'\ndlf = 'f.so'\n{on}\n{keys}\n");
        }
        let us = Duration::from_micros;
        let gates =
            Gates { cycle: us(1000), base: us(0), guard: us(50), mbps: 1000, windows: vec![] };
        plan(&[Plan::parse(&source).unwrap()], gates, us(100))
    }

    /// The strict window, the bases and the delay, in microseconds.
    fn figures(stages: &[&str]) -> (u128, Vec<u128>, u128) {
        let Timetable { gates, bases, delays } = planned(KEYS, stages).unwrap();
        assert_eq!(gates.opening(2), gates.cycle);
        let bases = bases.iter().map(|base| base.1.as_micros()).collect();
        (gates.windows[0].length.as_micros(), bases, delays[0].1.as_micros())
    }

    #[test]
    fn each_hop_opens_as_the_stage_before_it_ends() {
        // Two packets take 20.64 µs. An event waits a cycle, and then has three windows and two stages.
        assert_eq!(figures(&["a", "b"]), (91, vec![0, 191, 382], 1000 + 3 * 91 + 200));
        assert_eq!(figures(&["-", "a", "a"]), (91, vec![0, 291], 1000 + 2 * 91 + 300));
        assert_eq!(figures(&["-"]).2, 100);
    }

    #[test]
    fn a_fork_and_a_retry_go_through_the_node_of_the_run() {
        let fork = ["- next = { all = ['s1', 's2'], join = 's3' }", "a", "b", "-"];
        assert_eq!(figures(&fork), (112, vec![0, 212, 212], 1000 + 2 * 112 + 300));
        // Two branches leave the node, and then both their outputs.
        assert_eq!(figures(&[fork[0], "a", "b", "c"]).0, 153);
        assert_eq!(figures(&["a retry = {}", "b"]).2, 2000 + 2 * 112 + 100);
    }

    #[test]
    fn what_cannot_fit_is_refused_with_the_reason() {
        for (keys, stages, reason) in [
            ("qos = 'strict'", &["a"][..], "needs a `rate`"),
            ("qos = 'strict'\nrate = '1/s'", &["a"], "lower its `max_body`"),
            (&KEYS.replace("1000B", "60kB"), &["a", "-", "b"], "they cannot fit"),
            (&format!("{KEYS}\ndeadline = '1ms'"), &["a"], "can take 1ms 282us"),
            (KEYS, &["a next = 's1'", "b next = 's0'"], "loops through `s0`"),
            (KEYS, &["a each = true"], "has `each`"),
            ("", &["a"], "need no plan"),
        ] {
            let error = planned(keys, stages).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }
}
