//! What each adapter needs of this host.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use tactus_model::{Adapter, ChannelSettings};
use tactus_plugin::Plugin;
use tactus_tsn::ptp::{self, Standing};
use tactus_tsn::qdiscs::{self, Root};

use crate::{kernel_gates, library};

/// One thing that an adapter needs.
pub struct Need {
    /// What that is.
    pub subject: &'static str,
    /// How it is here.
    pub found: String,
    /// How to get it, if it is missing.
    pub fix: Option<String>,
    /// Whether the channel does not work without it.
    pub is_vital: bool,
}

fn need(subject: &'static str, found: impl ToString, is_met: bool, fix: impl ToString) -> Need {
    Need {
        subject,
        found: found.to_string(),
        fix: (!is_met).then(|| fix.to_string()),
        is_vital: true,
    }
}

fn advice(subject: &'static str, found: impl ToString, is_met: bool, fix: impl ToString) -> Need {
    Need { is_vital: false, ..need(subject, found, is_met, fix) }
}

/// For a node that this user starts. With no `settings`, it is what any channel of that adapter needs.
pub fn needs(adapter: &Adapter, settings: Option<&ChannelSettings>) -> Vec<Need> {
    let mut needs = Vec::from_iter(adapter.is_plugin().then(|| plugin(adapter, settings)));
    let all = |key| {
        settings
            .into_iter()
            .flat_map(|it| &it.settings)
            .filter(move |it| it.0 == key)
            .map(|it| &*it.1)
    };
    match adapter {
        Adapter::Udp => needs.push(buffers()),
        Adapter::Tsn => needs.extend(settings.into_iter().flat_map(kernel_help)),
        Adapter::Xdp => {
            let bits = [CapabilitySet::NET_ADMIN, CapabilitySet::NET_RAW, CapabilitySet::BPF];
            needs.extend([rights(&bits, "CAP_NET_ADMIN CAP_NET_RAW CAP_BPF"), pinned(18)]);
            needs.extend(
                all("interface").map(|name| queues(name, all("queue").next().unwrap_or("0"))),
            );
        }
        Adapter::Dpdk => {
            needs.extend(all("eal").all(|word| word != "--no-huge").then(huge_pages));
            needs.extend(all("device").filter_map(driver));
        }
        Adapter::Rdma => {
            let devices = names("/sys/class/infiniband");
            let fix = "load the NIC's RDMA driver, or try it in software: rdma link add rxe0 type rxe netdev INTERFACE";
            needs.push(need(
                "device",
                if devices.is_empty() { "none".into() } else { devices.join(", ") },
                !devices.is_empty(),
                fix,
            ));
            needs.push(pinned(512));
        }
        Adapter::Other(_) => {}
    }
    needs.extend(settings.into_iter().flat_map(clock));
    needs
}

fn plugin(adapter: &Adapter, settings: Option<&ChannelSettings>) -> Need {
    let path = settings.map_or_else(|| tactus_plugin::locate(adapter.name()), library);
    let loaded = path.and_then(|path| Plugin::load(&path).map(|_| path.display().to_string()));
    let (is_met, fix) =
        (loaded.is_ok(), "install its libraries, and run `make plugins` in Tactus's source");
    need("plugin", loaded.unwrap_or_else(|error| error.to_string()), is_met, fix)
}

fn has(right: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(right))
}

fn rights(all: &[CapabilitySet], names: &str) -> Need {
    let is_met = all.iter().all(|&right| has(right));
    let fix = format!("run it as root, or set `AmbientCapabilities={names}` in the systemd unit");
    need("rights", if is_met { "granted" } else { "lacking" }, is_met, fix)
}

fn pinned(mebibytes: u64) -> Need {
    let limit = getrlimit(Resource::Memlock).current.filter(|_| !has(CapabilitySet::IPC_LOCK));
    let found = limit.map_or("no limit".into(), |bytes| format!("{} MiB", bytes >> 20));
    let fix = "set `LimitMEMLOCK=infinity` in the systemd unit, or raise `ulimit -l`";
    need("pinned memory", found, limit.is_none_or(|bytes| bytes >> 20 >= mebibytes), fix)
}

fn buffers() -> Need {
    let most = |key| {
        fs::read_to_string(format!("/proc/sys/net/core/{key}")).ok()?.trim().parse::<u64>().ok()
    };
    let is_met =
        has(CapabilitySet::NET_ADMIN) || most("rmem_max").min(most("wmem_max")) >= Some(4 << 20);
    let fix = "sysctl -w net.core.rmem_max=4194304 net.core.wmem_max=4194304";
    advice("socket buffers", if is_met { "4 MiB" } else { "under 4 MiB" }, is_met, fix)
}

fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into()).collect()
}

fn queues(interface: &str, queue: &str) -> Need {
    let all = names(format!("/sys/class/net/{interface}/queues"));
    let count = all.iter().filter(|name| name.starts_with("rx-")).count();
    if !all.contains(&format!("rx-{queue}")) {
        return need(
            "queues",
            format!("{interface} has no queue {queue}"),
            false,
            "check `interface` and `queue`",
        );
    }
    let fix = format!(
        "what comes in on another goes through the kernel; for each class's port: ethtool -N {interface} flow-type udp4 dst-port PORT action {queue}"
    );
    advice("queues", format!("{count} on {interface}"), count == 1, fix)
}

fn huge_pages() -> Need {
    let folder = Path::new("/sys/kernel/mm/hugepages");
    let count = |size: &String| {
        fs::read_to_string(folder.join(size).join("nr_hugepages")).ok()?.trim().parse::<u64>().ok()
    };
    let pages: u64 = names(folder).iter().filter_map(count).sum();
    need(
        "huge pages",
        pages,
        pages > 0,
        r#"sysctl -w vm.nr_hugepages=128, or for a virtual device eal = ["--no-huge"]"#,
    )
}

/// Of a device on the PCI bus.
fn driver(device: &str) -> Option<Need> {
    let address = device.split(',').next().filter(|name| name.contains(':'))?;
    let full =
        if address.matches(':').count() == 1 { format!("0000:{address}") } else { address.into() };
    let bound =
        fs::read_link(format!("/sys/bus/pci/devices/{full}/driver")).unwrap_or("none".into());
    let name = bound.file_name()?.to_string_lossy();
    // Mellanox's cards keep the kernel's driver.
    let is_met = ["vfio", "uio", "mlx"].iter().any(|word| name.contains(word));
    Some(need("driver", name, is_met, format!("dpdk-devbind.py --bind=vfio-pci {full}")))
}

fn kernel_help(settings: &ChannelSettings) -> Vec<Need> {
    let Some((interface, gates)) = kernel_gates(settings) else { return Vec::new() };
    let fix = "sudo tactus tsn apply --config FILE, and start the node again";
    match qdiscs::root(interface, gates) {
        Ok(Root::Current) => vec![
            need("gates", format!("the kernel's, on {interface}"), true, fix),
            rights(&[CapabilitySet::NET_ADMIN], "CAP_NET_ADMIN"),
        ],
        Ok(Root::Outdated) => {
            vec![need("gates", format!("{interface} has other ones"), false, fix)]
        }
        Ok(_) => {
            vec![advice("gates", "in user space, which holds back no other traffic", false, fix)]
        }
        Err(error) => vec![advice("gates", format!("in user space, as {error:#}"), false, fix)],
    }
}

fn clock(settings: &ChannelSettings) -> Vec<Need> {
    let Some(gates) = &settings.gates else { return Vec::new() };
    let fix = "give the channel `ptp = {}`, and run ptp4l with what `tactus tsn ptp --config FILE` prints";
    let Some(ptp) = &settings.ptp else { return vec![advice("clock", "not watched", false, fix)] };
    let (standing, kernels) = (Standing::read(ptp), tactus_tsn::tai_offset());
    let fix = "run ptp4l with what `tactus tsn ptp --config FILE` prints, on a network that has a grandmaster";
    let mut needs = vec![need("clock", &standing, standing.trouble(gates.guard).is_none(), fix)];
    needs.extend(ptp::utc_offset(ptp).map(|networks| {
        let fix = "the gates do not mind, but other programs will; phc2sys -a -r sets it";
        advice(
            "TAI offset",
            format!("{kernels} s, and the network's {networks} s"),
            kernels == networks,
            fix,
        )
    }));
    needs
}
