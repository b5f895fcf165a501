//! Finding the real-time threads that hog the machine, and moving them out of the way.
//!
//! Any of them may exit at any moment, so a call on one that fails is of no concern.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Uid, geteuid, getpid};
use rustix::thread::set_thread_res_uid;
use tactus_host::threads::{Activity, Thread, family};
use tactus_host::{Heirs, Policy};

/// How long the hogs step aside.
const RELIEF: Duration = Duration::from_millis(30);
/// Not `Idle`, from which a thread with no privilege may not return.
const ASIDE: Policy = Policy::Other { nice: 19 };

#[derive(Clone, Copy)]
pub(crate) struct Suspect {
    thread: Thread,
    policy: Policy,
    heirs: Heirs,
    runnable: bool,
    cpu_time: Duration,
}

impl Suspect {
    fn schedule(&self, policy: Policy) {
        let apply = || policy.apply(Some(self.thread.id), self.heirs);
        // A root without CAP_SYS_NICE, as in a container, may schedule a worker only as its user.
        if apply().is_err()
            && let Some(user) = self.thread.user().filter(|_| geteuid().is_root())
            && set_thread_res_uid(None, user, None).is_ok()
        {
            let _ = apply();
            set_thread_res_uid(None, Uid::ROOT, None).expect("its real user is still root");
        }
    }
}

/// The node's threads that have a real-time priority, at one moment. The kernel itself bounds
/// those under `SCHED_DEADLINE`.
pub(crate) struct Census(HashMap<Thread, Suspect>);

impl Census {
    pub fn take(node: Pid) -> Self {
        let own_priority = Policy::of(None).ok().and_then(|(policy, _)| policy.priority());
        let examine = |thread: Thread| {
            let (policy, heirs) = Policy::of(Some(thread.id)).ok()?;
            // The supervisor has the watchdog's own priority, and must stay able to kill.
            let is_peer = heirs == Heirs::Reset && policy.priority() == own_priority;
            policy.priority().filter(|_| !is_peer && thread.process != getpid())?;
            let (runnable, cpu_time) =
                (thread.activity()?.runnable, thread.cpu_time().unwrap_or_default());
            Some((thread, Suspect { thread, policy, heirs, runnable, cpu_time }))
        };
        Self(family(node).filter_map(examine).collect())
    }

    /// Those that wanted a core both times. One that only waits behind a hog is among them, as it
    /// may be the next, and loses nothing by it.
    pub fn hogs_since(&self, before: &Self) -> Vec<Suspect> {
        let was_runnable = |thread| before.0.get(thread).is_some_and(|earlier| earlier.runnable);
        self.0.values().filter(|now| now.runnable && was_runnable(&now.thread)).copied().collect()
    }

    /// Whether they can have filled a core: one was running both times, and they used half a core
    /// between them or came and went too fast to tell.
    pub fn was_busy_since(&self, before: &Self, interval: Duration) -> bool {
        let used =
            |now: &Suspect| Some(now.cpu_time.saturating_sub(before.0.get(&now.thread)?.cpu_time));
        [self, before].iter().all(|census| census.0.values().any(|suspect| suspect.runnable))
            && self
                .0
                .values()
                .map(used)
                .sum::<Option<Duration>>()
                .is_none_or(|used| used > interval / 2)
    }

    pub fn all(self) -> Vec<Suspect> {
        self.0.into_values().collect()
    }
}

/// The threads at the lowest real-time priorities.
#[derive(Default)]
pub(crate) struct Probation(HashMap<Thread, Convict>);

struct Convict {
    hog: Suspect,
    /// What it runs under meanwhile.
    lowered: Policy,
    /// How often it had slept when that began.
    sleeps: u64,
}

impl Probation {
    /// Has `hogs` step aside for a moment, and then puts them on probation.
    pub fn relieve(&mut self, hogs: Vec<Suspect>) {
        if hogs.is_empty() {
            return;
        }
        hogs.iter().for_each(|hog| hog.schedule(ASIDE));
        sleep(RELIEF);
        let mut searched = HashSet::new();
        for hog in &hogs {
            // One that is on probation already was found at the lowest priority, not at its own.
            let hog = self.0.get(&hog.thread).map_or(*hog, |convict| convict.hog);
            self.admit(hog);
            // What it started meanwhile has inherited the demotion.
            if hog.heirs == Heirs::Inherit && searched.insert(hog.thread.process) {
                let is_new = |thread: &Thread| !hogs.iter().any(|hog| hog.thread == *thread);
                for thread in family(hog.thread.process).filter(is_new) {
                    if Policy::of(Some(thread.id)).is_ok_and(|(policy, _)| policy == ASIDE) {
                        self.admit(Suspect { thread, ..hog });
                    }
                }
            }
        }
        self.rank();
    }

    /// Restores the threads that have slept.
    pub fn review(&mut self) {
        self.0.retain(|thread, convict| match thread.activity() {
            Some(now) if now.runnable && now.sleeps == convict.sleeps => true,
            _ => {
                convict.replace(convict.hog.policy);
                false
            }
        });
    }

    fn admit(&mut self, hog: Suspect) {
        let convict =
            |now: Activity| (hog.thread, Convict { hog, lowered: ASIDE, sleeps: now.sleeps });
        self.0.extend(hog.thread.activity().map(convict));
    }

    /// Keeps the order of their own priorities, from 1 up. Equals take turns, so that one which
    /// spins for ever cannot hold up one that would finish.
    fn rank(&mut self) {
        let priorities: BTreeSet<_> =
            self.0.values().map(|convict| convict.hog.policy.priority()).collect();
        for convict in self.0.values_mut() {
            let priority = priorities.range(..=convict.hog.policy.priority()).count() as u8;
            convict.replace(Policy::Rr { priority });
        }
    }
}

impl Convict {
    /// Unless a reload has given it another policy since.
    fn replace(&mut self, policy: Policy) {
        if Policy::of(Some(self.hog.thread.id)).is_ok_and(|(now, _)| now == self.lowered) {
            self.hog.schedule(policy);
            self.lowered = policy;
        }
    }
}
