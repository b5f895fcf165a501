//! An 802.1Qbv gate control list: a cycle, cut into a window for each class.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::class::{BEST_EFFORT, Classes};
use crate::mistake::Mistake;
use crate::spanned::Spanned;
use crate::units::{Time, show_time};
use crate::validate::count;

/// What Ethernet, a VLAN tag, IPv6 and UDP add to a datagram, with the gap before the next frame.
const FRAMING: usize = 90;
/// No datagram of a link is longer.
pub const LONGEST_DATAGRAM: usize = 1452;
/// Each but best effort's takes one of the VLAN priorities from 1 to 6.
pub const MAX_WINDOWS: usize = 7;

/// When each class may send.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gates {
    /// It divides a second. So clocks that differ by whole seconds, as UTC and TAI do, agree on it.
    pub cycle: Duration,
    /// How long after each whole second a cycle begins. It is less than one cycle.
    pub base: Duration,
    /// The end of each window, in which nothing is sent.
    pub guard: Duration,
    /// The link's speed.
    pub mbps: u32,
    /// One after another from the start of the cycle. One is best effort's.
    pub windows: Vec<Window>,
}

/// One class's part of a cycle.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Window {
    /// Its class.
    pub class: String,
    /// With the guard band.
    pub length: Duration,
}

impl Gates {
    /// The guard band of a list that names none.
    pub const GUARD: Duration = Duration::from_micros(50);
    /// Its speed.
    pub const MBPS: u32 = 1000;
    /// How long after a window opens a sender may need to notice.
    pub const LATENESS: Duration = Duration::from_micros(20);

    /// The place of a class's window. A class that has none shares best effort's.
    pub fn window_of(&self, class: &str) -> usize {
        let find = |class| self.windows.iter().position(|window| window.class == class);
        find(class).or(find(BEST_EFFORT)).unwrap_or(0)
    }

    /// How long after the start of the cycle a window opens.
    pub fn opening(&self, window: usize) -> Duration {
        self.windows[..window].iter().map(|window| window.length).sum()
    }

    /// How long a datagram holds the link.
    pub fn wire_time(&self, bytes: usize) -> Duration {
        Duration::from_nanos(((bytes + FRAMING) as u64 * 8000).div_ceil(self.mbps.into()))
    }

    /// The shortest window that lets any packet through.
    pub fn least_window(&self) -> Duration {
        Self::LATENESS + self.wire_time(LONGEST_DATAGRAM) + self.guard
    }

    /// Says what a cycle must be, if this one cannot be.
    pub fn check_cycle(cycle: Duration) -> Result<(), &'static str> {
        let fits = (Duration::from_micros(100)..=Duration::from_millis(100)).contains(&cycle);
        if fits && Duration::from_secs(1).as_nanos().is_multiple_of(cycle.as_nanos()) {
            return Ok(());
        }
        Err("give a time from 100us to 100ms that divides a second, such as 500us or 2ms")
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [channel.gates] table with `cycle` and `windows`")]
pub(crate) struct GatesTable {
    cycle: Spanned<Time>,
    base: Option<Time>,
    guard: Option<Time>,
    mbps: Option<Spanned<i64>>,
    windows: Spanned<Vec<WindowTable>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = r#"a table such as { class = "strict", length = "300us" }"#
)]
struct WindowTable {
    class: Spanned<String>,
    length: Spanned<Time>,
}

impl GatesTable {
    pub fn check(self, classes: &Classes) -> Result<Gates, Mistake> {
        let cycle = self.cycle.get_ref().0;
        Gates::check_cycle(cycle)
            .map_err(|help| Mistake::new(self.cycle.span(), "this cannot be a cycle", help))?;
        let base = self.base.map_or(0, |base| base.0.as_nanos() % cycle.as_nanos());
        let mut gates = Gates {
            cycle,
            base: Duration::from_nanos(base as u64),
            guard: self.guard.map_or(Gates::GUARD, |guard| guard.0.min(cycle)),
            mbps: count(self.mbps, "mbps", 1..=1_000_000)?.map_or(Gates::MBPS, |n| n as u32),
            windows: Vec::new(),
        };
        let list = self.windows.span();
        for WindowTable { class, length } in self.windows.into_inner() {
            let (at, class) = (class.span(), class.into_inner());
            classes.find(&class, at.clone())?;
            if gates.windows.iter().any(|window| window.class == class) {
                return Err(Mistake::new(at, "this class has a window already", "join the two"));
            }
            let (least, left) = (gates.least_window(), cycle - gates.opening(gates.windows.len()));
            let (at, length) = (length.span(), length.into_inner().0);
            if length < least {
                let help = format!("with the guard band, one takes {}", show_time(least));
                return Err(Mistake::new(at, "no packet fits in this window", help));
            } else if length > left {
                let help = format!("the cycle has {} left", show_time(left));
                return Err(Mistake::new(at, "the windows are longer than the cycle", help));
            }
            gates.windows.push(Window { class, length });
        }
        if gates.windows.len() > MAX_WINDOWS {
            let cause = format!("there are more than {MAX_WINDOWS} windows");
            Err(Mistake::new(list, cause, "a class with none shares best effort's"))
        } else if gates.windows.iter().all(|window| window.class != BEST_EFFORT) {
            let help = "add one; all other traffic uses it too";
            Err(Mistake::new(list, "`best-effort` has no window", help))
        } else {
            Ok(gates)
        }
    }
}
