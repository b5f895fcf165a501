//! The node that a controller is part of.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tactus_host::Schedule;
use tactus_model::{Grants, Member};
use tactus_sandbox::Promise;
use tactus_telemetry::{Line, Runs};

use crate::{Deployed, Release, wire};

/// What the controller needs of the node that runs its workflows.
pub trait Node: Send + Sync + 'static {
    /// Gets a version ready to serve, without giving it any traffic, or says why it cannot.
    fn prepare(&self, deployed: &Deployed) -> impl Future<Output = Result<(), String>> + Send;

    /// Makes `desired` the versions of `name` that serve, prepared or not, and retires any other.
    fn reconcile(&self, name: &str, desired: Option<Release>) -> impl Future<Output = ()> + Send;

    /// Deletes what it made from artifacts that are gone. It may block.
    fn prune(&self);

    /// How the workflow runs there.
    fn status(&self, deployed: &Deployed) -> Status;

    /// Its log from line number `after` on.
    fn logs(&self, name: &str, after: u64) -> Vec<Line>;

    /// Its runs in progress, and the stages that it has from other nodes.
    fn load(&self) -> u64;

    /// What is wrong with its channels.
    fn troubles(&self) -> BTreeSet<String>;

    /// What other nodes are to know of it.
    fn member(&self) -> Member;

    /// Tells it of all the nodes, itself among them.
    fn set_members(&self, members: Vec<Member>);

    /// Where it listens, and its classes.
    fn describe(&self) -> wire::Node;

    /// Installs a stored version that could not be installed before. Returns whether it is now
    /// prepared.
    fn retry(&self, deployed: &Deployed) -> impl Future<Output = bool> + Send;

    /// Reads its node file again, and applies it if it suits these workflows.
    fn reload(&self, all: Vec<Release>) -> impl Future<Output = Result<(), String>> + Send;

    /// Replaces the workers of these workflows that were started with other classes, grants or
    /// secrets than they would be now. The error has a line for each workflow where it could not.
    fn refresh(&self, some: Vec<Release>) -> impl Future<Output = Result<(), String>> + Send;
}

/// A node's account of one workflow.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Status {
    /// The best address at which to invoke it, if the node is a trigger.
    pub url: Option<String>,
    /// What is in force for each segment, and its number of workers.
    pub segments: Vec<(Schedule, u64)>,
    /// Its runs.
    pub runs: Runs,
    /// What the host withholds from it, and how to get that.
    pub shortfall: Option<String>,
    /// Why it cannot serve at all.
    pub unavailable: Option<String>,
    /// What the host enforces.
    pub sandbox: Vec<Promise>,
    /// What it may reach beyond that.
    pub grants: Grants,
}
