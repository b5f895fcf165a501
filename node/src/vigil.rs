//! Watching a node's channels for what goes wrong without failing a run: a channel that is down while another stands in,
//! a clock that has lost its grandmaster, and packets that miss their window.

use std::collections::BTreeSet;
use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tactus_model::ChannelSettings;
use tactus_tsn::ptp::Standing;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::reconciler::Reconciler;

const EVERY: Duration = Duration::from_millis(500);
/// For how many looks a missed launch is reported.
const REMEMBERED: u32 = 120;

/// Whether any of that can happen.
pub(crate) fn is_needed(channels: &[ChannelSettings]) -> bool {
    channels.len() > 1 || channels.iter().any(|channel| channel.gates.is_some())
}

/// Keeps the node's troubles up to date, and logs each as it begins and ends.
pub(crate) async fn keep(node: Weak<Reconciler>) {
    let (mut missed, mut quiet) = (0, REMEMBERED);
    while let Some(node) = {
        sleep(EVERY).await;
        node.upgrade()
    } {
        let mut troubles = failures(&node).await;
        troubles.extend(clocks(&node.roster().file.channels).await);
        let count = node.commons.tallies.missed.load(Relaxed);
        quiet = if std::mem::replace(&mut missed, count) == count {
            REMEMBERED.min(quiet + 1)
        } else {
            0
        };
        troubles.extend(
            (quiet < REMEMBERED)
                .then(|| "tsn: the kernel has dropped packets that missed their window".into()),
        );

        let old = node.set_troubles(troubles.clone());
        troubles.difference(&old).for_each(|trouble| eprintln!("warning: {trouble}"));
        old.difference(&troubles).for_each(|trouble| eprintln!("no longer so: {trouble}"));
    }
}

async fn failures(node: &Reconciler) -> BTreeSet<String> {
    let (roster, members, mut found) =
        (node.roster(), node.commons.members.borrow().clone(), BTreeSet::new());
    for (class, running) in &roster.classes {
        for (peer, channel) in running.the_loop.failures().await {
            let member = members.iter().find(|member| member.address(class) == Some(peer));
            let name = member.map_or(peer.to_string(), |member| member.name.clone());
            found.insert(format!("{}: down to {name}", roster.file.channels[channel].adapter));
        }
    }
    found
}

async fn clocks(channels: &[ChannelSettings]) -> Vec<String> {
    let mut found = Vec::new();
    for channel in channels {
        if let Some((ptp, gates)) = channel.ptp.clone().zip(channel.gates.as_ref()) {
            let standing = spawn_blocking(move || Standing::read(&ptp)).await;
            let trouble = standing.ok().and_then(|standing| standing.trouble(gates.guard));
            found.extend(trouble.map(|trouble| format!("{}: {trouble}", channel.adapter)));
        }
    }
    found
}
