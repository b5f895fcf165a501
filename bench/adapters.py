"""Times one layer of one channel adapter, between two hosts."""

import json
import os
import shlex
import tomllib
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from .errors import NotRun
from .model import Figures, Metric
from .network import SUBNET, Host, Network
from .node import Toml, toml
from .processes import Site, Word, temporary_site

ADAPTERS = ("udp", "tsn", "xdp", "dpdk", "rdma")
LAYERS = ("bare", "adapter", "link")
SECONDS = 120
# An uninstalled DPDK must be told of its drivers, and first of what they need.
DRIVERS = ("pci", "bus_pci", "bus_vdev", "net_af_packet", "mempool_ring")


@dataclass(frozen=True)
class Ends:
    """The node files of two hosts, which both have them at these paths, and how to get to one."""

    near: Path
    far: Path
    far_shell: str = ""

    def adapters(self) -> list[str]:
        near, far = (
            {channel["adapter"] for channel in tomllib.loads(file.read_text()).get("channel", [])}
            for file in (self.near, self.far)
        )
        return [adapter for adapter in ADAPTERS if adapter in near & far]


def programs(folder: Path, adapter: str, layer: str) -> Sequence[Word]:
    """The start of the command, given the folder of the release build."""
    if layer == "bare" and adapter not in ("udp", "tsn"):
        return (folder / f"examples/bare-{adapter}",)
    return (folder / "channel-probe", layer)


def rally(folder: Path, adapter: str, layer: str, given: Ends | None) -> Figures:
    program = ("env", f"TACTUS_PLUGINS={folder}", *programs(folder, adapter, layer))
    with temporary_site() as site:
        far: AbstractContextManager[None] = nullcontext()
        if given:
            ends, before = given, [(), tuple(shlex.split(given.far_shell))]
        else:
            ends, host = _on_veth(site, adapter)
            # Ends that sleep share a core, as waking another takes longer than all that is timed.
            cores = sorted(os.sched_getaffinity(0))
            cores = [cores[0], cores[-1 if adapter == "dpdk" else 0]]
            far, before = host.entered(), [("taskset", "-c", str(core)) for core in cores]
        with far:
            site.start(*before[1], *program, "serve", adapter, ends.far, ends.near).first_line()
        near = site.start(*before[0], *program, "measure", adapter, ends.near, ends.far)
        said = json.loads(near.last_line(SECONDS))
    rate = said["packets_per_second"]
    return {
        Metric.ROUND_TRIP_US: said["round_trip_us"],
        Metric.PACKETS: rate,
        Metric.CROSSING_MB: 2 * rate * said["bytes"] / 1e6,
    }


def _on_veth(site: Site, adapter: str) -> tuple[Ends, Host]:
    if adapter == "rdma":
        raise NotRun("it needs a device; give --channels, or see bench/rdma.sh")
    host = Network(site).add()
    site.write("key", "a key for a benchmark, of over thirty-two bytes")
    files = []
    for number, interface in ((1, "veth2"), (2, "eth0")):
        keys: dict[str, dict[str, Toml]] = {
            # One window that never shuts, which leaves what the shaper costs.
            "tsn": {
                "interface": interface,
                "gates": {
                    "cycle": "100ms",
                    "guard": "0s",
                    "mbps": 100_000,
                    "windows": [{"class": "best-effort", "length": "100ms"}],
                },
            },
            "xdp": {"interface": interface},
            "dpdk": {
                "listen": f"{SUBNET}.{100 + number}:7400",
                "device": f"net_af_packet0,iface={interface}",
                "eal": ["--no-huge", "-m128", *(f"-dlibrte_{name}.so" for name in DRIVERS)],
            },
        }
        channel = {"adapter": adapter, "listen": f"{SUBNET}.{number}:7400", **keys.get(adapter, {})}
        cluster: Toml = {"nats": ["none"], "key_file": "key"}
        text = toml({"name": "n", "cluster": cluster, "channel": [channel]})
        files.append(site.write(f"{number}.toml", text))
    return Ends(files[0], files[1]), host
