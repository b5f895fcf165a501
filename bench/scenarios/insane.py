"""Three experiments of INSANE. Its other two are the scenario `adapters`."""

from collections.abc import Callable
from functools import partial

from .. import build, cluster, nearby
from ..cluster import Ends
from ..graphs import ENDS
from ..model import Case, Figures, Metric, Plot, Scenario
from ..published import delivery, insane
from ..subjects import Subjects
from .rows import theirs

SINKS = {1: "", 2: "", 4: "", 6: "8% less than 1 sink", 8: "39% less than 1 sink"}
FRAMES_MB = (2.76, 6.22, 11.6, 24.88, 99.53)
FAST_UP_TO_MB = 24.88


def insane_paper(subjects: Subjects, seconds: int = 2) -> Scenario:
    dlf = subjects.dlf
    files = (build.ARRIVALS, ENDS.file)
    programs = ("wrk", nearby.timer(dlf), *dlf.programs, *cluster.PROGRAMS)

    def case(label: str, measure: Callable[[], Figures], caption: str, said: str) -> Case:
        return Case(label, dlf.name, files, programs, measure, caption=caption, notes=theirs(said))

    caption = (
        f"**One source and many sinks** on a host. Each event of {insane.EVENT_BYTES:,} bytes"
        " reaches every sink before the next is sent, and each sink is a thread that sleeps."
    )
    sinks = [
        case(
            f"{count} sink{'s' * (count > 1)}",
            partial(insane.to_sinks, dlf, count, seconds),
            caption,
            said,
        )
        for count, said in SINKS.items()
    ]

    caption = (
        "**Raw frames,** one at a time. Across hosts, a frame comes by HTTP, crosses an encrypted"
        " UDP channel, and is answered. On one host, it is written and published to a topic."
    )
    across = partial(insane.frames_across, Ends(dlf.name, dlf.binary, (ENDS,)))
    frames = [
        case(
            f"{mb} MB, {where}",
            partial(measure, round(mb * 1e6), seconds),
            caption,
            "under 10 ms, over 100/s" if measure is across and mb <= FAST_UP_TO_MB else "",
        )
        for where, measure in (
            ("across hosts", across),
            ("on one host", partial(insane.frames_on_host, dlf)),
        )
        for mb in FRAMES_MB
    ]

    caption = (
        "**An event every 1 ms** to another host, through the node's own 802.1Qbv gates. Theirs is"
        " a packet; ours is all from the sending of a datagram until the handler starts."
    )
    shaped = [
        case(
            label,
            partial(delivery.through_nodes, delivery.Line(dlf, False, is_gated), 0, seconds),
            caption,
            said,
        )
        for label, is_gated, said in (
            ("gates", True, "p90 26.4 µs, p99 28.1 µs"),
            ("no gates", False, ""),
        )
    ]
    return Scenario(
        "insane",
        f"Each row takes {seconds} s.",
        [*sinks, *frames, *shaped],
        [],
        rounds=1,
        plots=[Plot("The time of a raw frame", frames, [Metric.FRAME_MS])],
    )
