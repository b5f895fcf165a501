//! Listing nodes, and draining one.

use axum::http::StatusCode;
use tactus_model::{Member, Problem, Role};

use crate::wire::{Drained, Peer, State};
use crate::{Answer, Controller, Deployed, Fleet, Node, Question, Release, quoted};

impl Peer {
    /// A node that has answered.
    pub fn up(member: Member, answer: &Answer) -> Self {
        let state = if member.draining { State::Draining } else { State::Up };
        Self { member, state, load: Some(answer.load), troubles: answer.troubles.clone() }
    }

    /// Whether it has, draining or not.
    pub fn is_up(&self) -> bool {
        self.load.is_some()
    }
}

impl<F: Fleet> Controller<F> {
    /// By name.
    pub(crate) async fn nodes(&self) -> Vec<Peer> {
        let answers = self.fleet.ask(Question::Presence).await;
        let mut nodes: Vec<_> = answers.into_iter().map(|(peer, _)| peer).collect();
        nodes.sort_by(|a, b| a.member.name.cmp(&b.member.name));
        nodes
    }

    /// It does not wait for the node's load to end.
    pub(crate) async fn drain(&self, name: String) -> Result<Drained, Problem> {
        self.fleet.set_draining(&name, true).await?;
        let (nodes, all) = (self.nodes().await, self.replica().catalogue.all());
        let mut drained = Drained { node: name, only_here: Default::default() };
        for Deployed { version, plan } in all.iter().flat_map(Release::versions) {
            for stage in &plan.stages {
                let hosts =
                    || nodes.iter().filter(|it| it.member.hosts(plan, version, stage.segment));
                if hosts().any(|host| host.member.name == drained.node)
                    && !hosts().any(|host| host.state == State::Up)
                {
                    let stages = drained.only_here.entry(plan.name.clone()).or_default();
                    stages.insert(stage.name.clone());
                }
            }
        }
        Ok(drained)
    }

    /// Refuses, unless this node takes changes.
    pub(crate) fn check_role(&self) -> Result<(), Problem> {
        let takes_changes = |member: &Member| member.roles.contains(&Role::Controller);
        let this = self.node().member();
        if takes_changes(&this) {
            return Ok(());
        }
        let others = self.fleet.members().into_iter().filter(takes_changes);
        let advice = match quoted(others.map(|member| member.name)) {
            names if names.is_empty() => "no node of the cluster has it".into(),
            names => format!("ask one that has it: {names}"),
        };
        let detail = format!(
            "node `{}` takes no changes, as it lacks the role `controller`; {advice}",
            this.name
        );
        Err(Problem::new(StatusCode::MISDIRECTED_REQUEST, detail))
    }
}
