//! What the ledger holds.

use std::fmt;

use serde::{Deserialize, Serialize};
use tactus_model::{Member, is_name, is_secret_name};

use crate::blobs::Blob;
use crate::calls::{Address, Ticket};

/// What a record is about. A node follows them in this order, as each may need those before it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) enum Key {
    Node(String),
    Secret(String),
    Workflow(String),
    /// Who last set out to change that workflow. No node keeps a copy.
    Turn(String),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Node(name) => write!(f, "node.{name}"),
            Self::Secret(name) => write!(f, "secret.{name}"),
            Self::Workflow(name) => write!(f, "workflow.{name}"),
            Self::Turn(name) => write!(f, "turn.{name}"),
        }
    }
}

impl Key {
    /// As a message names it.
    pub fn in_words(&self) -> String {
        self.to_string().replacen('.', " `", 1) + "`"
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        key.to_string()
    }
}

impl TryFrom<String> for Key {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.split_once('.') {
            Some(("node", name)) if is_name(name) => Ok(Self::Node(name.into())),
            Some(("secret", name)) if is_secret_name(name) => Ok(Self::Secret(name.into())),
            Some(("workflow", name)) if is_name(name) => Ok(Self::Workflow(name.into())),
            Some(("turn", name)) if is_name(name) => Ok(Self::Turn(name.into())),
            _ => Err("this names no record"),
        }
    }
}

/// Which state of a record this is. The default is that of one that was never written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// Counts its changes. Unlike a sequence number of NATS, it is sealed, and outlasts a wipe.
    pub revision: u64,
    /// Tells apart two changes that got one revision, before a wipe and after it.
    stamp: u64,
}

impl Mark {
    pub fn new(revision: u64) -> Self {
        Self { revision, stamp: rand::random() }
    }

    /// Whether a node that has `ours` is to take the record that has this.
    pub fn replaces(self, ours: Self) -> bool {
        self != ours && self.revision >= ours.revision
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    pub mark: Mark,
    /// None if it was removed.
    pub content: Option<Content>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Content {
    Node(Seat),
    Secret(String),
    /// Its manifest.
    Workflow(Blob),
    Turn(Ticket),
}

/// A node's place in the cluster, which it keeps while it is down.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seat {
    /// As the node gives it: draining only while it stops.
    pub member: Member,
    /// The process that last took the seat.
    pub address: Address,
    /// Whether the operator has drained it, which outlasts a restart.
    pub drained: bool,
}

impl Record {
    pub fn seat(self) -> Option<Seat> {
        if let Some(Content::Node(seat)) = self.content { Some(seat) } else { None }
    }

    pub fn secret(self) -> Option<String> {
        if let Some(Content::Secret(value)) = self.content { Some(value) } else { None }
    }

    pub fn manifest(self) -> Option<Blob> {
        if let Some(Content::Workflow(blob)) = self.content { Some(blob) } else { None }
    }
}
