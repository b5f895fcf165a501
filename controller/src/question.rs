//! What a controller asks of each node, and how a node answers.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tactus_telemetry::Line;

use crate::{Node, Release, Replica, Status};

/// The most JSON in a page of a log, which must fit in one message of NATS.
const PAGE: usize = 900_000;

/// None changes anything.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Question {
    /// Only whether it is there.
    Presence,
    /// How these workflows run.
    Status(Vec<String>),
    /// The next page of a workflow's log, after the line that is given for the node's name.
    Log(String, BTreeMap<String, u64>),
}

/// What was not asked for is empty.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    /// The node's [load](Node::load).
    pub load: u64,
    /// And its [troubles](Node::troubles).
    pub troubles: BTreeSet<String>,
    /// By workflow and version.
    pub(crate) statuses: BTreeMap<String, BTreeMap<u64, Status>>,
    pub(crate) lines: Vec<Line>,
    /// Whether lines follow those.
    pub(crate) has_more: bool,
}

impl<N: Node> Replica<N> {
    /// Answers for this node.
    pub fn answer(&self, question: &Question) -> Answer {
        let mut answer =
            Answer { load: self.node.load(), troubles: self.node.troubles(), ..Answer::default() };
        match question {
            Question::Presence => {}
            Question::Status(names) => {
                for name in names {
                    let release = self.catalogue.current(name);
                    let versions = release.iter().flat_map(Release::versions);
                    let statuses = versions.map(|one| (one.version.number, self.node.status(one)));
                    answer.statuses.insert(name.clone(), statuses.collect());
                }
            }
            Question::Log(name, after) => {
                let after = after.get(&self.node.member().name).copied().unwrap_or(0);
                let (mut lines, mut size) = (self.node.logs(name, after), 0);
                let overflow = lines.iter().position(|line| {
                    // JSON spends up to six bytes on one.
                    size += 128 + 6 * (line.stage.len() + line.text.len());
                    size > PAGE
                });
                lines.truncate(overflow.map_or(usize::MAX, |count| count.max(1)));
                (answer.lines, answer.has_more) = (lines, overflow.is_some());
            }
        }
        answer
    }
}
