//! An event's way through the graph. Workers and the engine both steer by this.

use serde::{Deserialize, Serialize};

use crate::plan::{Next, Plan, StageId};

/// What a worker is to do with an event, at the stage that it was sent to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Task {
    /// Run the stage, and go on.
    #[default]
    Run,
    /// Call an `each` stage on one element, and answer with its output as JSON.
    Element,
    /// Only try the stage's rules, on what its elements gave.
    Route,
    /// Only answer with the outputs of the stage's branches, as one JSON object.
    Render,
}

/// Where an event is. By default, at the start of its run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Course {
    /// The stage that it is at.
    pub stage: StageId,
    /// How many stages it went through before. That also tells one visit of a stage from the next.
    pub steps: u32,
    /// The join of the branch that it is in. To get there is to end the branch.
    pub until: Option<StageId>,
}

impl Course {
    /// Where it goes by its stage's rule number `rule`, if there is such a rule.
    pub fn route(self, plan: &Plan, rule: usize) -> Option<&Next> {
        Some(match &plan.stages[self.stage].next.get(rule)?.to {
            Next::Stage(next) if self.until == Some(*next) => &Next::End,
            next => next,
        })
    }

    /// One step further, at `stage`, unless it has taken all the steps that it may.
    pub fn step(self, plan: &Plan, stage: StageId) -> Option<Self> {
        let steps = self.steps.saturating_add(1);
        (steps < plan.max_steps).then_some(Self { stage, steps, ..self })
    }
}
