//! `tsn plan`, `tsn apply` and `tsn ptp`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use tactus_adapters::kernel_gates;
use tactus_model::{ChannelSettings, Gates, parse_time};
use tactus_node::read_node_file;
use tactus_tsn::plan::{Place, Timetable};
use tactus_tsn::{coalescing, ptp, qdiscs};

use crate::output::{Format, table};
use crate::project::Project;

#[derive(clap::Subcommand)]
pub enum Tsn {
    /// Work out the gates for some workflows, and their worst-case delays
    Plan(Plan),
    /// Have the kernel keep the `tsn` channel's gates, and turn interrupt coalescing off
    Apply {
        /// The node file
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// Put both back as they were
        #[arg(long)]
        undo: bool,
        /// Only print the commands that install the gates
        #[arg(long, conflicts_with = "undo")]
        dry_run: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Print a configuration with which ptp4l runs gPTP on the gates' interface
    Ptp {
        /// The node file
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// For an interface with no hardware timestamps
        #[arg(long)]
        software: bool,
    },
}

#[derive(clap::Args)]
pub struct Plan {
    /// Workflow files, or folders with workflow.toml
    #[arg(value_name = "WORKFLOW", required = true)]
    workflows: Vec<PathBuf>,
    /// The length of a cycle
    #[arg(long, value_name = "TIME", value_parser = cycle, default_value = "1ms")]
    cycle: Duration,
    /// The end of each window, in which nothing is sent
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "50us")]
    guard: Duration,
    /// The speed of the slowest link
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..), default_value_t = Gates::MBPS)]
    mbps: u32,
    /// The longest that a node takes over one stage, from packet in to packet out
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "200us")]
    stage: Duration,
    #[command(flatten)]
    format: Format,
}

fn time(text: &str) -> Result<Duration, &'static str> {
    parse_time(text)
        .filter(|time| time.as_secs() < 60)
        .ok_or("give a time under a minute, such as 500us")
}

fn cycle(text: &str) -> Result<Duration, &'static str> {
    time(text).and_then(|cycle| Gates::check_cycle(cycle).map(|()| cycle))
}

pub fn run(command: Tsn) -> Result<()> {
    match command {
        Tsn::Plan(args) => plan(args),
        Tsn::Apply { config, undo, dry_run, format } => {
            let channels = channels(&config)?;
            let found =
                channels.iter().find_map(|one| Some((kernel_gates(one)?, one.vlan.as_deref())));
            let ((interface, gates), vlan) = found.context("the node file has no `tsn` channel")?;
            let lines = match (undo, dry_run) {
                (true, _) => take_back(interface, vlan, gates)?,
                (_, true) => qdiscs::installation(interface, vlan, gates),
                _ => apply(interface, vlan, gates)?,
            };
            Ok(format.print(&lines, |lines| lines.join("\n"))?)
        }
        Tsn::Ptp { config, software } => {
            let found = channels(&config)?.into_iter().find_map(|one| one.ptp.zip(one.interface));
            let (ptp, interface) =
                found.context("no channel of the node file has both `ptp` and `interface`")?;
            print!("{}", ptp::configuration(&ptp, &interface, software));
            Ok(())
        }
    }
}

fn channels(config: &Path) -> Result<Vec<ChannelSettings>> {
    Ok(read_node_file(Some(config), None)?.channels)
}

fn apply(interface: &str, vlan: Option<&str>, gates: &Gates) -> Result<Vec<String>> {
    qdiscs::install(interface, vlan, gates).with_context(|| {
        let queues = gates.windows.len();
        format!("cannot install the gates, which need root, sch_taprio, sch_etf, and {queues} sending queues on {interface}")
    })?;
    let coalescing = match coalescing::turn_off(interface) {
        Ok(old) if old.is_empty() => "interrupt coalescing had nothing to turn off".into(),
        Ok(old) => format!("interrupt coalescing is off; it was {}", old.join(", ")),
        Err(error) => format!("interrupt coalescing is as it was: {error:#}"),
    };
    Ok(vec![format!("{interface} has the gates; a node uses them from its next start"), coalescing])
}

fn take_back(interface: &str, vlan: Option<&str>, gates: &Gates) -> Result<Vec<String>> {
    let removed = match qdiscs::remove(interface, vlan, gates)? {
        true => format!(
            "{interface} has its default qdisc; start the node again, for it to keep the gates itself"
        ),
        false => format!("{interface} had no gates"),
    };
    let restored = coalescing::restore(interface)?;
    let restored = (!restored.is_empty())
        .then(|| format!("interrupt coalescing is {} again", restored.join(", ")));
    Ok([removed].into_iter().chain(restored).collect())
}

fn plan(Plan { workflows, cycle, guard, mbps, stage, format }: Plan) -> Result<()> {
    let plans =
        workflows.iter().map(|path| Ok(Project::open(path)?.plan)).collect::<Result<Vec<_>>>()?;
    let gates = Gates { cycle, base: Duration::ZERO, guard, mbps, windows: Vec::new() };
    let Timetable { gates, bases, delays } = tactus_tsn::plan::plan(&plans, gates, stage)?;
    let us = |time: &Duration| time.as_micros() as u64;
    let report = json!({
        "cycle_us": us(&cycle),
        "guard_us": us(&guard),
        "mbps": mbps,
        "windows": Vec::from_iter(gates.windows.iter().map(|it| json!({ "class": it.class, "length_us": us(&it.length) }))),
        "bases": Vec::from_iter(bases.iter().map(|(on, base)| json!({ "on": on, "base_us": us(base) }))),
        "workflows": Vec::from_iter(delays.iter().map(|(name, delay)| json!({ "name": name, "worst_us": us(delay) }))),
    });
    Ok(format.print(&report, |_| {
        let windows: String = (gates.windows.iter())
            .map(|it| format!("    {{ class = \"{}\", length = \"{}us\" }},\n", it.class, us(&it.length)))
            .collect();
        let bases = table(bases.iter().map(|(on, base)| [format!("# base = \"{}us\"", us(base)), nodes(on)]));
        let delays = table(delays.iter().map(|(name, delay)| [format!("# {name}"), format!("{}us", us(delay))]));
        format!(
            "[channel.gates]\ncycle = \"{}us\"\nguard = \"{}us\"\nmbps = {mbps}\nwindows = [\n{windows}]\n\n\
             # Give each node its base:\n{bases}\n# The worst case, from an event's arrival until its answer is back:\n{delays}",
            us(&cycle),
            us(&guard),
        )
    })?)
}

fn nodes(on: &Place) -> String {
    let labels = Vec::from_iter(on.iter().map(|(key, value)| format!("{key} = {value:?}")));
    if labels.is_empty() {
        "where events are accepted".into()
    } else {
        format!("on {{ {} }}", labels.join(", "))
    }
}
