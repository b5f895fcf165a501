//! What nodes say to each other about runs. Every time in it is a duration, so no clock need agree.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tactus_model::{Course, Failure, Plan, StageId, Task};
use tactus_mom::Ticket;

use crate::cargo::Shape;

/// One message of a run, from when its node sends it out until that node has the answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Errand {
    pub run: u64,
    pub strand: u64,
    /// No two errands in a cluster share one, so a late answer is never taken for a retry's.
    pub serial: u64,
    /// How often it has been passed on.
    pub hop: u32,
}

impl Errand {
    pub fn ticket(self) -> Ticket {
        Ticket { run: self.run, strand: self.strand }
    }
}

/// Where a note can be sent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Address {
    Peer(SocketAddr),
    Topic(Box<str>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Note {
    /// To the node that is to run a stage. Its event follows.
    Job(Job),
    /// To the errand's origin. Any event that it describes follows.
    Answer(Answer),
    /// To the origin: the errand went on to another node, for this stage.
    Moved { errand: Errand, to: SocketAddr, stage: StageId },
    /// To the origin: the node to which it went on is gone.
    Lost(Errand),
    /// From the origin: its run needs it no more.
    Cancel(Errand),
    /// To whoever sent a job: it has left this node, `delay` ago, or was never taken.
    Left { errand: Errand, load: Result<Load, Refusal>, delay: Duration },
    /// To whoever has jobs here: a segment has more workers now, or fewer.
    Resized { segment: usize, load: Load },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub errand: Errand,
    pub origin: Address,
    pub course: Course,
    pub task: Task,
    /// For one that was passed on: what the origin would have been told, had it not been.
    pub came_by: Option<Passage>,
    pub key: Option<u64>,
    /// Whether the sender chose this node to run it. If not, this node is to choose.
    pub placed: bool,
    pub stored: bool,
    pub repeatable: bool,
    /// The time until its deadline, and until its timeout.
    pub due: Duration,
    pub left: Duration,
    pub event: Shape,
}

/// The way out of a stage that has run.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Passage {
    pub stage: StageId,
    pub rule: usize,
    pub took: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub errand: Errand,
    pub steps: u32,
    /// What remained of its time.
    pub left: Duration,
    /// If the origin was also the job's sender, this stands for [`Note::Left`].
    pub load: Option<Load>,
    pub verdict: Verdict,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Verdict {
    Passed(Passage, Shape),
    /// A list of the event's elements follows it, with so many bytes.
    Split {
        stage: StageId,
        took: Duration,
        event: Shape,
        table: usize,
    },
    /// With the stage's input, if it is guarded.
    Failed(Failure, Option<Shape>),
    /// Nothing of it has run.
    Declined,
}

/// How busy a node is with one segment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Load {
    pub waiting: u32,
    pub workers: u32,
    pub service: Option<Duration>,
}

/// Why a node does not take a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Refusal {
    Full,
    /// It cannot run that stage of that version, for this reason.
    Unable(String),
}

impl Job {
    /// Whether it names only stages that there are. A backend's events may come from anyone.
    pub fn suits(&self, plan: &Plan) -> bool {
        [self.course.stage].iter().chain(&self.course.until).all(|&id| id < plan.stages.len())
    }

    /// What its origin is told if it is not taken, and whether its event goes with that.
    pub fn decline(self) -> (Answer, bool) {
        let Self { errand, course, left, came_by, event, .. } = self;
        let verdict = came_by.map_or(Verdict::Declined, |by| Verdict::Passed(by, event));
        (
            Answer { errand, steps: course.steps.saturating_sub(1), left, load: None, verdict },
            came_by.is_some(),
        )
    }
}
