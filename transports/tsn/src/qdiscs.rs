//! The kernel's part: `taprio` for the gates, and under it an `etf` for each window but best effort's.
//!
//! Only socket priorities from 9 up lead to those, as `etf` drops whatever has no launch time. So all other traffic, ARP and
//! gPTP among it, goes in best effort's window.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tactus_model::{BEST_EFFORT, Gates};

use crate::tool::run;

/// It tells our `taprio` from any other.
const HANDLE: &str = "7ac7:";

/// What is at the root of an interface.
#[derive(Debug, PartialEq, Eq)]
pub enum Root {
    /// The kernel's default.
    Default,
    /// These gates.
    Current,
    /// Other gates of ours.
    Outdated,
    /// A qdisc of this kind that someone else has set up.
    Foreign(String),
}

/// The traffic class of a window, which is also its queue. Best effort's is 0.
fn traffic_class(gates: &Gates, window: usize) -> usize {
    let shared = gates.window_of(BEST_EFFORT);
    if window == shared { 0 } else { window + usize::from(window < shared) }
}

/// The socket priority that leads to a window other than best effort's.
pub(crate) fn priority(gates: &Gates, window: usize) -> u32 {
    8 + traffic_class(gates, window) as u32
}

/// How long a window's gate is open. A packet with a launch time may use half of the guard band if the kernel is late.
pub(crate) fn open_for(gates: &Gates, window: usize) -> Duration {
    gates.windows[window].length
        - gates.guard / if traffic_class(gates, window) == 0 { 1 } else { 2 }
}

/// Each mask of open gates, and how long it holds.
fn entries(gates: &Gates) -> Vec<(u32, Duration)> {
    let mut entries = Vec::new();
    for (index, window) in gates.windows.iter().enumerate() {
        let open = open_for(gates, index);
        entries.extend([(1 << traffic_class(gates, index), open), (0, window.length - open)]);
    }
    let spare = gates.cycle - gates.opening(gates.windows.len());
    entries.last_mut().into_iter().for_each(|last| last.1 += spare);
    entries.retain(|entry| !entry.1.is_zero());
    entries
}

/// Looks at an interface.
pub fn root(interface: &str, gates: &Gates) -> Result<Root> {
    let all: Vec<Value> =
        serde_json::from_str(&run(&format!("tc -json qdisc show dev {interface}"))?)?;
    let Some(root) = all.iter().find(|one| one["root"] == true && one["handle"] != "0:") else {
        return Ok(Root::Default);
    };
    if root["handle"] != HANDLE {
        return Ok(Root::Foreign(root["kind"].as_str().unwrap_or_default().into()));
    }
    let options = &root["options"];
    let entry = |one: &Value| {
        let mask =
            u32::from_str_radix(one["gatemask"].as_str()?.trim_start_matches("0x"), 16).ok()?;
        Some((mask, Duration::from_nanos(one["interval"].as_u64()?)))
    };
    let listed = options["schedule"].as_array().into_iter().flatten().map(entry);
    let is_current = listed.eq(entries(gates).into_iter().map(Some))
        && options["base_time"] == json!(base_time(gates))
        && all.iter().filter(|one| one["kind"] == "etf").count() == gates.windows.len() - 1;
    Ok(if is_current { Root::Current } else { Root::Outdated })
}

/// Any whole second will do, and the kernel moves it on by whole cycles.
fn base_time(gates: &Gates) -> u64 {
    (Duration::from_secs(1) + gates.base).as_nanos() as u64
}

/// The commands that install the gates on an interface that has the default qdisc.
pub fn installation(interface: &str, vlan: Option<&str>, gates: &Gates) -> Vec<String> {
    let classes = gates.windows.len();
    let of_priority = |priority: usize| priority.checked_sub(8).filter(|&class| class < classes);
    let map: String = (0..16).map(|n| format!(" {}", of_priority(n).unwrap_or(0))).collect();
    let queues: String = (0..classes).map(|class| format!(" 1@{class}")).collect();
    let entry =
        |(mask, time): (u32, Duration)| format!(" sched-entry S {mask:02x} {}", time.as_nanos());
    let (list, base) =
        (entries(gates).into_iter().map(entry).collect::<String>(), base_time(gates));
    let taprio = format!(
        "dev {interface} root handle {HANDLE} taprio num_tc {classes} map{map} queues{queues} base-time {base}{list} clockid CLOCK_TAI"
    );
    let mut commands = vec![format!("tc qdisc add {taprio}")];
    for window in (0..classes).filter(|&window| traffic_class(gates, window) > 0) {
        // It lets a packet out this long before its time, and so as soon as the gate opens.
        let (queue, delta) = (traffic_class(gates, window) + 1, open_for(gates, window).as_nanos());
        commands.push(format!(
            "tc qdisc replace dev {interface} parent {HANDLE}{queue:x} etf clockid CLOCK_TAI delta {delta}"
        ));
    }
    // Giving `taprio` a child stops its timer, with the gates as they are. A change starts it again.
    commands.push(format!("tc qdisc change {taprio}"));
    commands.extend(vlan.map(|vlan| vlan_priorities(vlan, |class| 7 - class)));
    commands
}

/// The windows get VLAN priorities from 6 down. 7 is for the network's own control.
fn vlan_priorities(vlan: &str, of_class: fn(usize) -> usize) -> String {
    let map: String = (1..7).map(|class| format!(" {}:{}", 8 + class, of_class(class))).collect();
    format!("ip link set dev {vlan} type vlan egress-qos-map{map}")
}

/// Installs them, in place of any earlier ones of ours. If it fails, none is left.
pub fn install(interface: &str, vlan: Option<&str>, gates: &Gates) -> Result<()> {
    let found = root(interface, gates)?;
    ensure!(
        !matches!(found, Root::Foreign(_)),
        "{interface} has a qdisc that someone else set up; `tc qdisc del dev {interface} root` removes it"
    );
    remove(interface, vlan, gates)?;
    let done = installation(interface, vlan, gates).iter().try_for_each(|line| run(line).map(drop));
    done.inspect_err(|_| _ = remove(interface, vlan, gates))
}

/// Removes ours, and says whether there were any.
pub fn remove(interface: &str, vlan: Option<&str>, gates: &Gates) -> Result<bool> {
    let is_ours = matches!(root(interface, gates)?, Root::Current | Root::Outdated);
    if is_ours {
        run(&format!("tc qdisc del dev {interface} root"))?;
        vlan.map(|vlan| run(&vlan_priorities(vlan, |_| 0))).transpose()?;
    }
    Ok(is_ours)
}
