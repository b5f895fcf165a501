//! Whether each segment of a version has a node.

use std::collections::BTreeSet;

use tactus_model::{Labels, Member, NODE_LABEL, Role, Trigger};

use crate::Deployed;
use crate::wire::Peer;

/// The node for a singleton: the `former` one while that can stay, else `this` one, else any.
pub(crate) fn pin(nodes: &[Peer], former: Option<&str>, this: &str) -> Option<String> {
    let rank = |node: &&Member| (node.draining, Some(&*node.name) != former, node.name != this);
    invokers(nodes).min_by_key(rank).map(|node| node.name.clone())
}

/// Says which stage has no node that is up, or is a singleton's and has several.
pub(crate) fn check(Deployed { version, plan }: &Deployed, nodes: &[Peer]) -> Result<(), String> {
    for (index, segment) in plan.segments.iter().enumerate() {
        let stage = &plan.stages[segment.stages[0]].name;
        let hosts: Vec<_> =
            nodes.iter().filter(|node| node.member.hosts(plan, version, index)).collect();
        let (names, on) = (quoted(hosts.iter().map(|node| &node.member.name)), show(&segment.on));
        let why = if hosts.iter().any(|node| node.is_up()) {
            if hosts.len() == 1 || !plan.singleton {
                continue;
            }
            format!("is a singleton's, so `on` must select one node, but {on} selects {names}")
        } else if !hosts.is_empty() {
            format!("can run only on nodes that are down: {names}")
        } else if invokers(nodes).next().is_none() {
            "has nowhere to run, as no node with the role `invoker` is up".into()
        } else if let Some(node) = version.pinned.as_ref().filter(|_| segment.on.is_empty()) {
            format!("belongs on node `{node}`, which is no invoker now")
        } else {
            format!("asks for {on}, which selects no invoker; {}", offers(nodes))
        };
        return Err(format!("stage `{stage}` {why}"));
    }
    for Trigger { source, on, .. } in plan.triggers.iter().map(|trigger| &trigger.value) {
        if !nodes.iter().any(|node| node.member.may_trigger(on)) {
            return Err(format!(
                "the trigger {source} asks for {}, which selects no node with the role `trigger`",
                show(on)
            ));
        }
    }
    Ok(())
}

/// Names, as a message lists them.
pub fn quoted(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")
}

fn invokers(nodes: &[Peer]) -> impl Iterator<Item = &Member> {
    let up = nodes.iter().filter(|node| node.is_up()).map(|node| &node.member);
    up.filter(|member| member.roles.contains(&Role::Invoker))
}

fn offers(nodes: &[Peer]) -> String {
    let mut all = BTreeSet::new();
    for Member { name, labels, .. } in invokers(nodes) {
        all.extend(labels.iter().map(|(key, value)| label(key, value)));
        all.extend((!name.is_empty()).then(|| label(NODE_LABEL, name)));
    }
    if all.is_empty() {
        return "the node has no labels".into();
    }
    format!("those that are up have {}", Vec::from_iter(all).join(", "))
}

fn show(on: &Labels) -> String {
    let labels: Vec<_> = on.iter().map(|(key, value)| label(key, value)).collect();
    format!("{{ {} }}", labels.join(", "))
}

fn label(key: &str, value: &str) -> String {
    format!("{key} = {value:?}")
}
