//! Which channel two nodes use for a workflow. Both work it out from what they offer, and so agree.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::channel::Adapter;
use crate::cluster::Member;

/// One of a node's channels, as the others know it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Offer {
    /// How it moves events.
    pub adapter: Adapter,
    /// Whether it sends each class in a window of its own.
    pub gated: bool,
    /// Where each class takes them.
    pub addresses: BTreeMap<String, SocketAddr>,
}

/// What a workflow asks of a channel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { accelerated = true }")]
pub struct Wish {
    /// That it goes around the kernel's network stack.
    pub accelerated: bool,
    /// That a core may spin for it.
    pub busy_poll: bool,
    /// That it has gates.
    pub time_sensitive: bool,
}

/// A channel of ours, and the one of another node that it talks to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lane {
    /// Its place among our offers.
    pub ours: usize,
    /// And among theirs.
    pub theirs: usize,
    /// Whether it is all that was wished for.
    pub suits: bool,
}

impl Wish {
    /// How many there can be.
    pub const COUNT: usize = 8;

    /// Its place among them all. That of the default is 0.
    pub fn index(self) -> u8 {
        u8::from(self.accelerated)
            | u8::from(self.busy_poll) << 1
            | u8::from(self.time_sensitive) << 2
    }

    /// The one at that place.
    pub fn at(index: usize) -> Self {
        let has = |bit: usize| index >> bit & 1 == 1;
        Self { accelerated: has(0), busy_poll: has(1), time_sensitive: has(2) }
    }

    /// The lanes between two nodes, best first. Nodes with no adapter in common pair their first
    /// channels, as all of ours but RDMA speak UDP.
    pub fn lanes(self, ours: &[Offer], theirs: &[Offer]) -> Vec<Lane> {
        let pair = |(index, our): (usize, &Offer)| {
            Some((index, theirs.iter().position(|their| their.adapter == our.adapter)?))
        };
        let mut pairs: Vec<_> = ours.iter().enumerate().filter_map(pair).collect();
        if pairs.is_empty() && !ours.is_empty() && !theirs.is_empty() {
            pairs.push((0, 0));
        }
        let ends = |&(our, their): &(usize, usize)| [&ours[our], &theirs[their]];
        let is_timely = |pair: &_| !self.time_sensitive || ends(pair).iter().all(|end| end.gated);
        let is_fast = |pair: &_| ends(pair).iter().all(|end| self.is_sped_up_by(&end.adapter));
        let is_mute =
            |pair: &_| ends(pair).iter().filter(|end| end.adapter == Adapter::Rdma).count() == 1;
        pairs.sort_by_key(|pair| (!is_timely(pair), self.rank(&ours[pair.0].adapter)));
        let lane = |pair @ &(ours, theirs): &_| Lane {
            ours,
            theirs,
            suits: !is_mute(pair) && is_timely(pair) && (!self.accelerated || is_fast(pair)),
        };
        pairs.iter().map(lane).collect()
    }

    fn is_sped_up_by(self, adapter: &Adapter) -> bool {
        adapter.is_plugin() && (self.busy_poll || *adapter != Adapter::Dpdk)
    }

    fn rank(self, adapter: &Adapter) -> (u8, u8) {
        let tier = match adapter {
            Adapter::Udp | Adapter::Tsn => 1,
            _ if self.accelerated && self.is_sped_up_by(adapter) => 0,
            Adapter::Dpdk => 3,
            _ => 2,
        };
        let place = match adapter {
            Adapter::Udp | Adapter::Rdma => 0,
            Adapter::Tsn | Adapter::Dpdk => 1,
            Adapter::Xdp => 2,
            Adapter::Other(_) => 3,
        };
        (tier, place)
    }

    /// The channel that two nodes use while all are up.
    pub fn choose(self, one: &Member, other: &Member) -> Option<Choice> {
        let lanes = self.lanes(&one.channels, &other.channels);
        let &Lane { ours, theirs, suits } = lanes.first()?;
        let (our, their) = (&one.channels[ours], &other.channels[theirs]);
        let is_shared = our.adapter == their.adapter;
        let has_dpdk = lanes.iter().any(|lane| one.channels[lane.ours].adapter == Adapter::Dpdk);
        let reason = match self {
            _ if !is_shared => "the two have no adapter in common",
            Self { time_sensitive: true, .. } if !(our.gated && their.gated) => {
                "the two share no channel that has gates"
            }
            Self { time_sensitive: true, .. } if suits => "it has gates at both ends",
            Self { time_sensitive: true, .. } => {
                "gates come first, and no accelerated one has them"
            }
            Self { accelerated: false, .. } => "no acceleration was asked for",
            Self { busy_poll: false, .. } if has_dpdk && our.adapter != Adapter::Rdma => {
                "dpdk counts only with `busy_poll`"
            }
            _ if suits => "the best that both offer",
            _ => "the two share no accelerated channel",
        };
        let adapter = match is_shared {
            true => our.adapter.to_string(),
            false => format!("{} to {}", our.adapter, their.adapter),
        };
        Some(Choice { adapter, reason: reason.into(), suits })
    }
}

/// The channel between two nodes, for people.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Choice {
    /// Its adapter, or the two.
    pub adapter: String,
    /// Why that one.
    pub reason: String,
    /// Whether it is all that was wished for.
    pub suits: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A `+` marks a channel with gates.
    fn node(adapters: &str) -> Member {
        let offer = |word: &str| Offer {
            adapter: serde_json::from_value(word.trim_end_matches('+').into()).unwrap(),
            gated: word.ends_with('+'),
            addresses: BTreeMap::new(),
        };
        let (name, roles, labels, architecture) = Default::default();
        let channels = adapters.split(' ').map(offer).collect();
        Member { name, roles, labels, architecture, channels, draining: false }
    }

    #[test]
    fn both_ends_choose_by_the_rule() {
        let all = "udp tsn+ xdp dpdk rdma";
        for (wish, ours, theirs, adapter, suits) in [
            ("", all, all, "udp", true),
            ("busy_poll", all, all, "udp", true),
            ("", all, "tsn+ xdp", "tsn", true),
            ("accelerated", all, all, "rdma", true),
            ("accelerated busy_poll", all, "udp xdp dpdk", "dpdk", true),
            ("accelerated", all, "udp xdp dpdk", "xdp", true),
            ("accelerated", all, "udp dpdk", "udp", false),
            ("accelerated", all, "dpdk", "dpdk", false),
            ("accelerated", "udp own", "udp own", "own", true),
            ("time_sensitive", all, all, "tsn", true),
            ("time_sensitive", "udp xdp+", "udp xdp", "udp", false),
            ("time_sensitive accelerated", all, all, "tsn", false),
            ("time_sensitive accelerated", "tsn+ xdp+ rdma", "tsn+ xdp+ rdma", "xdp", true),
        ] {
            let wish = Wish {
                accelerated: wish.contains("accelerated"),
                busy_poll: wish.contains("busy_poll"),
                time_sensitive: wish.contains("time_sensitive"),
            };
            assert_eq!(Wish::at(wish.index().into()), wish);
            let choice = wish.choose(&node(ours), &node(theirs)).unwrap();
            assert_eq!((&*choice.adapter, choice.suits), (adapter, suits), "{wish:?} {theirs}");
            assert_eq!(wish.choose(&node(theirs), &node(ours)), Some(choice));
        }
    }

    #[test]
    fn nodes_with_nothing_in_common_pair_their_first_channels() {
        let choice = Wish::default().choose(&node("dpdk rdma"), &node("udp xdp")).unwrap();
        assert_eq!((&*choice.adapter, choice.suits), ("dpdk to udp", true));
        assert!(!Wish::default().choose(&node("rdma"), &node("udp")).unwrap().suits);
    }
}
