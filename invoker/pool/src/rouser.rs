//! Waking a worker where it can work beside the loop, and telling it whether to stay awake.

use std::time::{Duration, Instant};

use rustix::process::Pid;
use tactus_host::{has_cores_to_go_round, wake_elsewhere};
use tactus_protocol::{Forecast, Link};

/// Fewer jobs are done sooner than another core could be woken.
const WORTH_A_CORE: usize = 4;
/// How often to look whether a worker should be moved off the loop's core.
const LOOK_EVERY: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(crate) struct Rouser {
    /// How many jobs the worker's bell was not yet rung for.
    pub unrung: usize,
    /// Whether it needed no waking for its last jobs.
    pub was_awake: bool,
    forecast: Forecast,
    next_look: Option<Instant>,
}

impl Rouser {
    /// Rings if there are new jobs, and says whether. They are `early` if the loop has more requests to read.
    pub fn ring(&mut self, link: &Link, pid: Option<Pid>, early: bool, now: Instant) -> bool {
        let jobs = std::mem::take(&mut self.unrung);
        self.foretell(link, jobs > 0, early);
        if jobs == 0 {
            return false;
        }
        let ring = || link.worker_bell.ring();
        let was_asleep = match pid {
            Some(pid) if jobs >= WORTH_A_CORE && self.is_in_the_way(link, now) => {
                wake_elsewhere(pid, ring)
            }
            _ => ring(),
        };
        self.was_awake = !was_asleep;
        true
    }

    fn foretell(&mut self, link: &Link, has_jobs: bool, early: bool) {
        let forecast = match self.forecast {
            _ if early && has_jobs => Forecast::Soon,
            Forecast::Soon if !early => Forecast::Lull,
            _ if has_jobs => Forecast::Unknown,
            same => same,
        };
        if std::mem::replace(&mut self.forecast, forecast) != forecast {
            link.set_forecast(forecast);
        }
    }

    /// On a machine that is mostly busy, the kernel does not look for an idle core. It wakes a thread
    /// where it last ran, so a worker that once shared the loop's core would take turns with it for ever.
    fn is_in_the_way(&mut self, link: &Link, now: Instant) -> bool {
        if self.next_look.is_some_and(|next| now < next) || !link.sleeps_here() {
            return false;
        }
        self.next_look = Some(now + LOOK_EVERY);
        has_cores_to_go_round()
    }
}
