//! The nodes that a controller answers for: its own alone, or a whole cluster.

use std::sync::Arc;

use tactus_model::{Member, Problem};

use crate::wire::Peer;
use crate::{Answer, Deployed, History, Node, Question, Replica};

/// How changes reach every node.
pub trait Fleet: Send + Sync + 'static {
    /// Whether there may be other nodes.
    const IS_CLUSTER: bool;
    /// The controller's own node.
    type Node: Node;
    /// The right to change one workflow.
    type Turn: Turn;

    /// That node's copy.
    fn replica(&self) -> &Replica<Self::Node>;

    /// All the nodes, up or not.
    fn members(&self) -> Vec<Member>;

    /// Puts a question to them all at once. The controller's own node comes first.
    fn ask(&self, question: Question) -> impl Future<Output = Vec<(Peer, Option<Answer>)>> + Send;

    /// Waits until no other controller is changing `name`, and the replica has its last change.
    fn turn(
        self: &Arc<Self>,
        name: &str,
    ) -> impl Future<Output = Result<Self::Turn, Problem>> + Send;

    /// Stores a secret or removes it, and returns once the nodes that are up have followed.
    fn set_secret(
        &self,
        name: &str,
        value: Option<String>,
    ) -> impl Future<Output = Result<(), Problem>> + Send;

    /// Tells the nodes what the controller's own node says of itself now.
    fn announce(&self) -> impl Future<Output = ()> + Send;

    /// Returns once the nodes that are up know whether to spare `node`.
    fn set_draining(
        &self,
        node: &str,
        draining: bool,
    ) -> impl Future<Output = Result<(), Problem>> + Send;

    /// Takes a node that is down off the list.
    fn forget(&self, node: &str) -> impl Future<Output = Result<(), Problem>> + Send;
}

/// One change of one workflow. Once it has been prepared, it must be committed or aborted.
pub trait Turn: Send {
    /// The nodes, as they were when it began.
    fn nodes(&self) -> &[Peer];

    /// Has each that is up get `newcomer` ready, which is among the versions of `next`.
    fn prepare(
        &mut self,
        next: &History,
        newcomer: &Deployed,
    ) -> impl Future<Output = Result<(), Problem>> + Send;

    /// Makes `next` durable, and returns once those nodes serve it. With none, removes the workflow.
    fn commit(self, next: Option<History>) -> impl Future<Output = Result<(), Problem>> + Send;

    /// Has them drop what they prepared.
    fn abort(self) -> impl Future<Output = ()> + Send;
}
