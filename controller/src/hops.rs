//! The channel that a workflow's events take between each pair of nodes.

use std::collections::BTreeMap;

use tactus_model::{Choice, Member, Requirement, Role};

use crate::Deployed;
use crate::wire::Hop;

/// Every pair that they may cross between, grouped by its choice.
pub(crate) fn hops<'a>(
    Deployed { version, plan }: &Deployed,
    nodes: impl Iterator<Item = &'a Member>,
) -> Vec<Hop> {
    let has = |node: &Member, role| node.roles.contains(&role);
    let is_host =
        |node: &Member| (0..plan.segments.len()).any(|index| node.hosts(plan, version, index));
    let nodes: Vec<_> =
        nodes.filter(|_| plan.via.is_none()).map(|node| (node, is_host(node))).collect();
    let sends_to = |(one, one_hosts): (&Member, bool), (other, other_hosts): (&Member, bool)| {
        let has_events = one_hosts || has(one, Role::Trigger);
        other_hosts && (has_events || has(one, Role::Mom))
            || has_events && !has(one, Role::Mom) && has(other, Role::Mom)
    };
    let mut groups = BTreeMap::<Choice, Vec<[String; 2]>>::new();
    for (index, &one) in nodes.iter().enumerate() {
        for &other in
            nodes[index + 1..].iter().filter(|&&other| sends_to(one, other) || sends_to(other, one))
        {
            if let Some(choice) = plan.channel.choose(one.0, other.0) {
                groups.entry(choice).or_default().push([one.0.name.clone(), other.0.name.clone()]);
            }
        }
    }
    groups.into_iter().map(|(choice, between)| Hop { choice, between }).collect()
}

/// Says which pair falls short, if the workflow requires its channel.
pub(crate) fn check<'a>(
    deployed: &Deployed,
    nodes: impl Iterator<Item = &'a Member>,
) -> Result<(), String> {
    if !deployed.plan.require.contains(&Requirement::Channel) {
        return Ok(());
    }
    hops(deployed, nodes).into_iter().find(|hop| !hop.choice.suits).map_or(Ok(()), |Hop { choice, between }| {
        let (Choice { adapter, reason, .. }, [one, other]) = (choice, &between[0]);
        Err(format!("the workflow requires its channel, but `{one}` and `{other}` would use {adapter}: {reason}"))
    })
}
