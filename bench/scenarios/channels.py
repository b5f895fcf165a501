"""Channel adapters, each beside its bare technology."""

from collections.abc import Sequence
from functools import partial

from ..adapters import ADAPTERS, LAYERS, Ends, programs, rally
from ..model import Case, Derived, Figures, Metric, Row, Scenario, Target
from ..subjects import Subjects
from .rows import theirs

# The ping-pong and the throughput of INSANE, which has no reliability or encryption.
ADDS = dict.fromkeys(("udp", "dpdk"), theirs("INSANE: at most 1 µs a round trip, so 0.5 µs"))
DPDK = theirs("INSANE: 4.9 µs; 87 Gb/s, or 10,875 MB/s")


def adapters(subjects: Subjects, given: Ends | None) -> Scenario:
    folder = subjects.dlf.binary.parent
    rows: list[Row] = []
    targets = []
    for name in given.adapters() if given else ADAPTERS:
        bare, adapter, link = (
            Case(
                f"{name}, {layer}",
                name,
                files=(),
                programs=programs(folder, name, layer)[:1],
                measure=partial(rally, folder, name, layer, given),
                notes=DPDK if (name, layer) == ("dpdk", "adapter") else {},
            )
            for layer in LAYERS
        )
        own = Derived(
            f"{name}, what the adapter adds", (adapter, bare), _each, notes=ADDS.get(name, {})
        )
        rows += [bare, adapter, link, own]
        rows.append(Derived(f"{name}, what the link adds", (link, adapter), _each))
        targets.append(Target(Metric.EACH_US, own, "≤", 1))
    return Scenario(
        "adapters",
        "Packets that another host returns: one of 64 bytes at a time, then 32 of 1,200, for 1 s"
        " each. What a layer adds is for sending and receiving one packet.",
        rows,
        targets,
        rounds=5,
    )


def _each(rows: Sequence[Figures]) -> Figures:
    above, below = (row[Metric.ROUND_TRIP_US] for row in rows)
    return {Metric.EACH_US: (above - below) / 2}
