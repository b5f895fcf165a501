//! Classes of service.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;

use tactus_host::{Policy, Schedule};

use crate::mistake::Mistake;
use crate::plan::{Located, Plan};
use crate::units::Rate;
use crate::validate::is_name;

/// The class of a workflow that names none.
pub const BEST_EFFORT: &str = "best-effort";
/// The built-in real-time class.
pub const STRICT: &str = "strict";

/// A class, as it is asked for.
#[derive(Debug, Clone, PartialEq)]
pub struct Class {
    /// How its workers are scheduled.
    pub schedule: Schedule,
    /// Its own port, unless it is built in.
    pub listen: Option<SocketAddr>,
    /// What its workflows may use between them.
    pub limits: Limits,
}

/// Bounds on a whole class. Those that are not set follow from the host, or there is none.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Limits {
    /// On runs that are accepted.
    pub rate: Option<Rate>,
    /// On runs at work.
    pub concurrency: Option<usize>,
    /// On worker processes, beyond those that pools keep warm or cannot do without.
    pub workers: Option<usize>,
    /// On connections to its port.
    pub connections: Option<usize>,
    /// On the bytes of its events.
    pub bytes: Option<usize>,
}

/// A node's classes, by name. The default is the two that every node has.
#[derive(Debug, Clone)]
pub struct Classes(pub BTreeMap<String, Class>);

impl Default for Classes {
    fn default() -> Self {
        // With its loop it stays below 50, where a PREEMPT_RT kernel runs its interrupt threads.
        let built_in = [(BEST_EFFORT, Policy::ORDINARY), (STRICT, Policy::Fifo { priority: 40 })];
        let class = |policy| Class {
            schedule: Schedule::anywhere(policy),
            listen: None,
            limits: Limits::default(),
        };
        Self(built_in.map(|(name, policy)| (name.into(), class(policy))).into())
    }
}

impl Classes {
    /// Checks that every class that `plan` names exists, and that no stage raises its own.
    pub fn check(&self, plan: &Plan) -> Result<(), Mistake> {
        let (workflow, highest) = (&plan.class.value, self.rank(&plan.class)?);
        for class in plan.stages.iter().map(|stage| &stage.class) {
            if self.rank(class)? > highest {
                let cause = format!("a stage cannot raise the class of a {workflow} workflow");
                let help = format!("set `qos = \"{}\"` above the first [[stage]]", class.value);
                return Err(Mistake::new(class.span.clone(), cause, help));
            }
        }
        Ok(())
    }

    /// The first class that `plan` names which is none of these, and no slip for one.
    pub fn stranger<'a>(&self, plan: &'a Plan) -> Option<&'a str> {
        let named =
            std::iter::once(&plan.class).chain(plan.stages.iter().map(|stage| &stage.class));
        let is_near = |name: &str| {
            self.0.keys().any(|known| strsim::osa_distance(&name.to_lowercase(), known) <= 2)
        };
        named.map(|class| &*class.value).find(|name| is_name(name) && !is_near(name))
    }

    pub(crate) fn find(&self, name: &str, span: Range<usize>) -> Result<&Class, Mistake> {
        self.0.get(name).ok_or_else(|| {
            let known: Vec<&str> = self.0.keys().map(String::as_str).collect();
            let cause = format!("the node has no class `{name}`");
            Mistake::new(span, cause, Mistake::suggest(name, &known))
        })
    }

    fn rank(&self, name: &Located<String>) -> Result<impl Ord + use<>, Mistake> {
        Ok(self.find(&name.value, name.span.clone())?.schedule.policy.rank())
    }
}
