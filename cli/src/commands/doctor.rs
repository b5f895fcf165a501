//! `doctor`: what this host gives a node that this user starts, and how to get the rest.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use rustix::fs::{StatVfsMountFlags, statvfs};
use serde::Serialize;
use tactus_adapters::Need;
use tactus_host::Host;
use tactus_model::{Adapter, ChannelSettings, show_size};
use tactus_node::{Home, probe_walls, read_node_file};

use crate::output::{Format, count, enforcement};

#[derive(Serialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// It costs latency or capacity.
    Advice,
    /// Something that was asked for will not work.
    Problem,
}

#[derive(Serialize)]
struct Finding {
    verdict: Verdict,
    subject: String,
    found: String,
    fix: Option<String>,
}

impl Finding {
    /// It is `Ok` if there is nothing to fix.
    fn new(
        subject: &str,
        found: impl ToString,
        fix: Option<impl ToString>,
        weight: Verdict,
    ) -> Self {
        let (verdict, fix) =
            (if fix.is_some() { weight } else { Verdict::Ok }, fix.map(|fix| fix.to_string()));
        Self { verdict, subject: subject.into(), found: found.to_string(), fix }
    }

    fn advice(subject: &str, found: impl ToString, is_good: bool, fix: &str) -> Self {
        Self::new(subject, found, (!is_good).then_some(fix), Verdict::Advice)
    }

    fn line(&self) -> String {
        let verdict = ["ok", "advice", "problem"][self.verdict as usize];
        let fix = self.fix.as_ref().map(|fix| format!("         fix: {fix}\n")).unwrap_or_default();
        format!("{verdict:8} {}: {}\n{fix}", self.subject, self.found)
    }
}

pub fn run(config: Option<&Path>, format: Format) -> Result<()> {
    let host = Host::probe()?;
    let mut findings = Vec::new();
    let file = read_node_file(config, Some(&host))?;
    for (name, class) in &file.classes.0 {
        let grant = host.grant(&class.schedule);
        findings.push(Finding::new(
            &format!("class {name}"),
            grant.workers,
            grant.shortfall,
            Verdict::Problem,
        ));
    }
    findings.extend(needs(&Home::find()?));
    findings.extend(probe_walls()?.promises().map(|promise| {
        Finding::new(
            &format!("sandbox {}", promise.subject),
            enforcement(&promise),
            promise.fix,
            Verdict::Problem,
        )
    }));
    findings.extend(limits(&host));
    findings.extend(latency());
    findings.extend(channels(&file.channels));
    format.print(&findings, |findings| findings.iter().map(Finding::line).collect())?;
    let problems = findings.iter().filter(|finding| finding.verdict == Verdict::Problem).count();
    ensure!(problems == 0, "found {}", count(problems, "problem"));
    Ok(())
}

/// All that the node file's channels need. With none, the first thing that each adapter lacks, as advice.
fn channels(all: &[ChannelSettings]) -> Vec<Finding> {
    let finding = |adapter: &Adapter, Need { subject, found, fix, is_vital }| {
        let weight = if is_vital && !all.is_empty() { Verdict::Problem } else { Verdict::Advice };
        Finding::new(&format!("{adapter} {subject}"), found, fix, weight)
    };
    let mut findings = Vec::new();
    for channel @ ChannelSettings { adapter, .. } in all {
        findings.extend(
            tactus_adapters::needs(adapter, Some(channel))
                .into_iter()
                .map(|need| finding(adapter, need)),
        );
    }
    for adapter in Adapter::OWN.iter().filter(|_| all.is_empty()) {
        let needs = tactus_adapters::needs(adapter, None).into_iter();
        findings
            .extend(needs.min_by_key(|need| need.fix.is_none()).map(|need| finding(adapter, need)));
    }
    findings
}

/// What no node runs without.
fn needs(home: &Home) -> [Finding; 2] {
    let children = Path::new("/proc/thread-self/children").exists();
    let mount = home.path().ancestors().find_map(|folder| statvfs(folder).ok());
    let noexec = mount.is_some_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC));
    let elsewhere = "set TACTUS_HOME to a folder on a file system that is not mounted `noexec`";
    let rebuild = "use a kernel built with CONFIG_PROC_CHILDREN=y";
    [
        Finding::new(
            "kernel",
            read("/proc/sys/kernel/osrelease").unwrap_or_default(),
            (!children).then_some(rebuild),
            Verdict::Problem,
        ),
        Finding::new(
            "state folder",
            home.path().display(),
            noexec.then_some(elsewhere),
            Verdict::Problem,
        ),
    ]
}

fn limits(host: &Host) -> [Finding; 3] {
    let raise = |item, value, unit| {
        format!(
            "add `USER - {item} {value}` to /etc/security/limits.conf and log in again, or set `{unit}` in the systemd unit"
        )
    };
    let lockable = if host.lockable == usize::MAX {
        "no limit".into()
    } else {
        show_size(host.lockable).to_string()
    };
    let cores = tactus_host::cores();
    [
        Finding::advice(
            "cores",
            cores,
            cores > 1,
            "give the node two or more, so that one is left while a strict function runs",
        ),
        Finding::advice(
            "open files",
            host.descriptors,
            host.descriptors >= 16_384,
            &raise("nofile", 65536, "LimitNOFILE=65536"),
        ),
        Finding::advice(
            "locked memory",
            lockable,
            host.lockable >= 8 << 20,
            &raise("memlock", 8192, "LimitMEMLOCK=8M"),
        ),
    ]
}

/// Settings that add to a strict workflow's worst case. A host need not have them all.
fn latency() -> impl Iterator<Item = Finding> {
    let preemption = read("/proc/sys/kernel/version").map(|version| {
        let model = version.split(' ').find(|word| word.starts_with("PREEMPT")).unwrap_or("none");
        let forced = read("/proc/cmdline").is_some_and(|line| line.contains("preempt=full"));
        let is_full = matches!(model, "PREEMPT" | "PREEMPT_RT") || model == "PREEMPT_DYNAMIC" && forced;
        let fix = "add `preempt=full` to the kernel's command line, or install a PREEMPT_RT kernel (on Debian, linux-image-rt-amd64)";
        Finding::advice("kernel preemption", model, is_full, fix)
    });
    let governor = read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor").map(|name| {
        let fix =
            "echo performance | sudo tee /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor";
        Finding::advice("frequency governor", &name, name == "performance", fix)
    });
    let swap = read("/proc/swaps").map(|table| {
        let none = table.lines().count() <= 1;
        Finding::advice(
            "swap",
            if none { "none" } else { "on" },
            none,
            "sudo swapoff -a, or set `MemorySwapMax=0` in the systemd unit",
        )
    });
    let clock = read("/sys/devices/system/clocksource/clocksource0/current_clocksource").map(|name| {
        let fix = "add `clocksource=tsc` to the kernel's command line; this one costs a system call for each reading";
        Finding::advice("clock", &name, !matches!(&*name, "hpet" | "acpi_pm" | "jiffies"), fix)
    });
    [preemption, governor, swap, clock].into_iter().flatten()
}

fn read(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}
