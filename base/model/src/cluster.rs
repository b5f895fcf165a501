//! The nodes of a cluster, and which of them run a stage.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bundle::Version;
use crate::lanes::Offer;
use crate::plan::Plan;

/// The label whose value is a node's name.
pub const NODE_LABEL: &str = "node";

/// What a node says of itself, or what a stage asks of its node.
pub type Labels = BTreeMap<String, String>;

/// A part that a node plays.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// It takes deploys and other changes.
    Controller,
    /// It takes events, and owns their runs.
    Trigger,
    /// It chooses the invoker of a stage. A node without this role leaves that to one with it.
    Mom,
    /// It runs stages.
    Invoker,
}

impl Role {
    /// Those of a node that names none.
    pub const ALL: [Self; 4] = [Self::Controller, Self::Trigger, Self::Mom, Self::Invoker];
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// A node, as the others know it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    /// Unique in its cluster.
    pub name: String,
    /// Never empty.
    pub roles: BTreeSet<Role>,
    /// Without [`NODE_LABEL`].
    pub labels: Labels,
    /// As `dlf` names it.
    pub architecture: String,
    /// How it can be reached.
    pub channels: Vec<Offer>,
    /// Whether it is to get no stage that another node can take.
    pub draining: bool,
}

impl Member {
    /// The address by which the others know one of its classes.
    pub fn address(&self, class: &str) -> Option<SocketAddr> {
        self.channels.first()?.addresses.get(class).copied()
    }

    /// Whether it is an invoker with all these labels.
    pub fn is_selected_by(&self, on: &Labels) -> bool {
        self.roles.contains(&Role::Invoker) && self.has_labels(on)
    }

    /// Whether it may run a `[[trigger]]` that asks for these labels.
    pub fn may_trigger(&self, on: &Labels) -> bool {
        self.roles.contains(&Role::Trigger) && self.has_labels(on)
    }

    fn has_labels(&self, on: &Labels) -> bool {
        let label = |key: &str| (key == NODE_LABEL).then_some(&self.name).or(self.labels.get(key));
        on.iter().all(|(key, value)| label(key) == Some(value))
    }

    /// Whether it runs a segment of `version`, whose plan is `plan`.
    pub fn hosts(&self, plan: &Plan, version: &Version, segment: usize) -> bool {
        let on = &plan.segments[segment].on;
        let pin = version.pinned.as_ref().filter(|_| on.is_empty());
        self.is_selected_by(on) && pin.is_none_or(|name| *name == self.name)
    }
}
