//! The other nodes that can take one segment's events, and the choice of one among them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tactus_mom::Key;

use crate::note::{Load, Refusal};
use crate::port::Reach;

/// A node is sent this much work beyond two jobs for each worker, in up to so many jobs. That keeps
/// it busy while news of it is on the way. The rest waits here, where the queue's order holds.
const AHEAD: (Duration, usize) = (Duration::from_millis(4), 512);
/// What a node that has not been tried is thought to add, as it has a worker to start.
const COLD: Duration = Duration::from_millis(5);
/// What was heard of a node's queue longer ago than this says nothing.
const STALE: Duration = Duration::from_millis(200);
/// How long to leave a node alone that was full, and one that was unable.
const PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(200));
/// How long events wait for a node that is unable, as it may only be catching up with a deploy.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

/// Where an event is to go.
#[derive(Debug, PartialEq)]
pub(crate) enum Choice<T> {
    Here,
    There(T),
    /// Ask again on news, or at this time.
    Wait(Option<Instant>),
    /// No node can take it, for this reason.
    Nowhere(String),
}

impl<T> Choice<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Choice<U> {
        match self {
            Self::Here => Choice::Here,
            Self::There(place) => Choice::There(change(place)),
            Self::Wait(until) => Choice::Wait(until),
            Self::Nowhere(why) => Choice::Nowhere(why),
        }
    }
}

/// A member of a group.
#[derive(Debug, Clone)]
pub(crate) struct Candidate {
    pub name: String,
    pub address: SocketAddr,
    pub draining: bool,
    pub reach: Reach,
    /// Whether the channel to it is not the one that the workflow requires.
    pub falls_short: bool,
    /// The jobs that it has from here.
    pub outstanding: usize,
    /// What it last said of itself, and when.
    load: Load,
    heard: Option<Instant>,
    /// The moving mean of the time until a job has left it.
    response: Option<Duration>,
    paused_until: Option<Instant>,
    /// Since when it has said that it cannot take these jobs, and why.
    unable: Option<(Instant, String)>,
}

impl Candidate {
    pub fn new(name: String, address: SocketAddr) -> Self {
        let (draining, falls_short, outstanding, load, heard, response, paused_until, unable) =
            Default::default();
        let reach = Reach::Unknown;
        Self {
            name,
            address,
            draining,
            reach,
            falls_short,
            outstanding,
            load,
            heard,
            response,
            paused_until,
            unable,
        }
    }

    /// Learns from a job that has left it after `response`, or that it refused.
    pub fn hear(&mut self, load: Result<Load, Refusal>, response: Option<Duration>, now: Instant) {
        match load {
            Ok(load) => {
                (self.load, self.heard, self.unable) = (load, Some(now), None);
                let mean = |new| self.response.map_or(new, |old| (old * 7 + new) / 8);
                self.response = response.map(mean).or(self.response);
            }
            Err(Refusal::Full) => self.paused_until = Some(now + PAUSES.0),
            Err(Refusal::Unable(why)) => {
                let since = self.unable.take().map_or(now, |(since, _)| since);
                (self.paused_until, self.unable) = (Some(now + PAUSES.1), Some((since, why)));
            }
        }
    }

    /// Whether its answers come sooner than a thread could sleep and wake again.
    pub fn is_quick(&self) -> bool {
        self.load.service.is_some_and(|service| service < Duration::from_micros(50))
    }

    fn pause(&self, now: Instant) -> Option<Instant> {
        self.paused_until.filter(|&until| now < until)
    }

    /// Why no event should wait for it.
    fn fault(&self, now: Instant) -> Option<&str> {
        let lasts =
            |(since, _): &&(Instant, _)| now >= *since + PATIENCE && self.pause(now).is_some();
        let unable = self.unable.as_ref().filter(lasts).map(|(_, why)| &**why);
        let short = self.falls_short.then_some("the channel that the workflow requires is not up");
        (self.reach == Reach::Down).then_some("it does not answer").or(short).or(unable)
    }

    fn has_room(&self, now: Instant) -> bool {
        let most = if self.unable.is_some() { 1 } else { window(self.load) };
        self.reach == Reach::Up && self.outstanding < most && self.pause(now).is_none()
    }

    fn waiting(&self, now: Instant) -> usize {
        if self.heard.is_some_and(|at| now < at + STALE) { self.load.waiting as usize } else { 0 }
    }

    /// C3's rank (Suresh and others, NSDI 2015), for a server with several workers. The cube keeps
    /// a fast node from drawing so many senders that its queue is the longest.
    fn score(&self, usual: Duration, senders: usize, now: Instant) -> f64 {
        let service = self.load.service.unwrap_or(usual);
        let is_known = self.heard.is_some_and(|at| now < at + STALE);
        let transit = match self.response {
            Some(response) if is_known => response.saturating_sub(service),
            Some(_) => Duration::ZERO,
            None => COLD,
        };
        let queue = self.outstanding * senders + self.waiting(now);
        let queue = 1.0 + queue as f64 / f64::from(self.load.workers.max(1));
        transit.as_secs_f64() + queue.powi(3) * service.as_secs_f64()
    }
}

/// How many jobs a node with this load may have from one sender. A pool grows only while events
/// keep waiting for it, so even one worker has some behind it.
pub(crate) fn window(Load { workers, service, .. }: Load) -> usize {
    let ahead = service.map_or(0.0, |service| AHEAD.0.div_duration_f64(service));
    2 * (workers.max(1) as usize + 1) + (ahead as usize).min(AHEAD.1)
}

/// The nodes that host a segment. One of them gets each event of its topic.
#[derive(Debug, Default)]
pub(crate) struct Group {
    pub others: Vec<Candidate>,
    /// The name of this node if it is a member, and whether it is draining.
    pub own: Option<(String, bool)>,
    /// How many nodes send to it.
    pub senders: usize,
}

impl Group {
    pub fn find(&mut self, address: SocketAddr) -> Option<&mut Candidate> {
        self.others.iter_mut().find(|other| other.address == address)
    }

    /// The load of all the others together.
    pub fn load(&self) -> Load {
        let up = self.others.iter().filter(|other| other.reach == Reach::Up);
        let workers = up.clone().map(|other| other.load.workers).fold(0, u32::saturating_add);
        Load { waiting: 0, workers, service: up.filter_map(|other| other.load.service).max() }
    }

    /// The same member for a key on every node, for as long as that member serves.
    pub fn owner(&self, key: Key, now: Instant) -> Choice<SocketAddr> {
        let rank = |name: &str, draining: bool| {
            let mut hasher = DefaultHasher::new();
            (key.0, name).hash(&mut hasher);
            (!draining, hasher.finish())
        };
        let best = self.able(now).max_by_key(|other| rank(&other.name, other.draining));
        let own = self.own.as_ref().map(|(name, draining)| rank(name, *draining));
        match best.filter(|best| Some(rank(&best.name, best.draining)) > own) {
            Some(best) if best.has_room(now) => Choice::There(best.address),
            Some(best) => Choice::Wait(best.pause(now)),
            None => self.last_resort(now),
        }
    }

    /// The other member that would soonest be done with an event. If this node is a member too, it
    /// must be one that would begin it in less time than it has `waited` here.
    pub fn best(&self, waited: Duration, now: Instant) -> Choice<SocketAddr> {
        let stays = self.own.as_ref().is_some_and(|&(_, draining)| !draining);
        let any_stays = self.able(now).any(|other| !other.draining);
        let serving =
            self.able(now).filter(|other| !other.draining || !any_stays && self.own.is_none());
        let services = self.others.iter().filter_map(|other| other.load.service);
        let usual = services.min().unwrap_or(COLD);
        let is_sooner = |other: &&Candidate| {
            let rounds = other.waiting(now) as u32 / other.load.workers.max(1);
            !stays || other.load.service.unwrap_or_default().saturating_mul(rounds) <= waited
        };
        let score = |other: &Candidate| other.score(usual, self.senders, now);
        let open = serving.clone().filter(|other| other.has_room(now)).filter(is_sooner);
        match open.min_by(|a, b| score(a).total_cmp(&score(b))) {
            Some(best) => Choice::There(best.address),
            None if serving.clone().next().is_none() => self.last_resort(now),
            None => Choice::Wait(serving.filter_map(|other| other.pause(now)).min()),
        }
    }

    fn able(&self, now: Instant) -> impl Iterator<Item = &Candidate> + Clone {
        self.others.iter().filter(move |other| other.fault(now).is_none())
    }

    fn last_resort(&self, now: Instant) -> Choice<SocketAddr> {
        if self.own.is_some() {
            return Choice::Here;
        }
        let fault = |other: &Candidate| Some(format!("`{}`: {}", other.name, other.fault(now)?));
        let faults: Vec<_> = self.others.iter().filter_map(fault).take(3).collect();
        Choice::Nowhere(match &*faults {
            [] => "no node of the cluster can take the stage".into(),
            faults => format!("no node can take the stage ({})", faults.join("; ")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Members that are up, each with one worker and this service time.
    fn group(services: &[Duration], now: Instant) -> Group {
        let member = |(index, &service): (usize, &Duration)| {
            let mut member =
                Candidate::new(format!("n{index}"), ([127, 0, 0, 1], index as u16).into());
            member.hear(
                Ok(Load { waiting: 0, workers: 1, service: Some(service) }),
                Some(service),
                now,
            );
            Candidate { reach: Reach::Up, ..member }
        };
        Group { others: services.iter().enumerate().map(member).collect(), own: None, senders: 1 }
    }

    fn port(choice: Choice<SocketAddr>) -> Option<u16> {
        let Choice::There(address) = choice else { return None };
        Some(address.port())
    }

    #[test]
    fn the_faster_goes_first_until_its_queue_outweighs_that_and_none_passes_its_window() {
        let now = Instant::now();
        let mut group = group(&[MS * 20, MS * 10], now);
        let dealt = std::iter::from_fn(|| {
            let chosen = port(group.best(Duration::ZERO, now))?;
            group.others[usize::from(chosen)].outstanding += 1;
            Some(chosen)
        });
        assert_eq!(dealt.collect::<Vec<_>>(), [1, 0].repeat(4));
        assert_eq!(group.best(Duration::ZERO, now), Choice::Wait(None));
    }

    #[test]
    fn only_the_keys_of_a_member_that_goes_move() {
        let now = Instant::now();
        let mut group = group(&[MS; 3], now);
        let owners =
            |group: &Group| (0..300).map(|key| port(group.owner(Key(key), now)).unwrap()).collect();
        let before: Vec<_> = owners(&group);
        group.others[2].reach = Reach::Down;
        let after: Vec<_> = owners(&group);
        assert!((0..3).all(|port| before.iter().filter(|&&owner| owner == port).count() > 60));
        assert!(before.iter().zip(after).all(|(&old, new)| new != 2 && (old == new || old == 2)));
    }

    #[test]
    fn a_draining_member_gets_only_what_no_other_can_take() {
        let now = Instant::now();
        let mut group = group(&[MS, MS * 100], now);
        group.others[0].draining = true;
        assert_eq!(port(group.best(Duration::ZERO, now)), Some(1));
        group.others[1].reach = Reach::Down;
        assert_eq!(port(group.best(Duration::ZERO, now)), Some(0));
    }

    #[test]
    fn a_member_that_stays_unable_is_given_up_on_with_its_reason() {
        let now = Instant::now();
        let mut group = group(&[MS], now);
        for (at, is_given_up) in [(now, false), (now + PATIENCE, true)] {
            group.others[0].hear(Err(Refusal::Unable("no python".into())), None, at);
            let nowhere = Choice::Nowhere("no node can take the stage (`n0`: no python)".into());
            assert_eq!(group.best(Duration::ZERO, at) == nowhere, is_given_up);
        }
    }
}
