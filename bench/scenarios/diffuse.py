"""The four experiments of DIFFUSE."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from .. import build, cluster
from ..model import Case, Figures, Metric, Plot, Scenario
from ..processes import Venue
from ..published import diffuse
from ..published.diffuse import Hosts
from ..subjects import Subjects
from .rows import theirs

CHAIN = 3


def diffuse_paper(subjects: Subjects, seconds: int = 3) -> Scenario:
    burn, shared = subjects.burn, ExitStack()
    venue, start = Venue(shared), partial(Hosts, burn)
    files = (build.GENERATOR, build.BROKER_TIMER, build.NAP, *burn.files)
    programs = (*burn.programs, *cluster.PROGRAMS, *(each.program for each in diffuse.BACKENDS))

    def cases(
        method: Callable[[Hosts, str | None], Figures],
        caption: str,
        said: Sequence[str],
        detail: str = "",
    ) -> list[Case]:
        def measure(via: str | None) -> Figures:
            with venue.of(start) as hosts:
                return method(hosts, via)

        vias = (None, *(backend.name for backend in diffuse.BACKENDS))
        return [
            Case(
                (f"via {via}" if via else "direct") + detail,
                f"via-{via}" if via else burn.name,
                files,
                programs,
                partial(measure, via),
                caption=caption,
                notes=theirs(figure),
            )
            for via, figure in zip(vias, said, strict=True)
        ]

    steady = [
        case
        for stages, said in ((2, ("284 µs", "2×", "22×")), (5, ("554 µs", "3.2×", "49×")))
        for case in cases(
            partial(Hosts.steady, stages=stages, seconds=seconds),
            f"**A steady rate** of {diffuse.RATE:,} requests/s for {seconds} s. Theirs are medians,"
            " and multiples of that of their shared-memory queue.",
            said,
            f", {stages} stages",
        )
    ]
    ramp = cases(
        partial(Hosts.ramp, stages=CHAIN),
        f"**A ramp** through {CHAIN} stages, in steps of 1 s toward {max(diffuse.RAMP):,}/s. It"
        f" ends at the first that queues: its median is {diffuse.QUEUEING}× the best before it.",
        ("8–12k/s", "8–12k/s", "240/s"),
    )
    burst = cases(
        partial(Hosts.burst, stages=CHAIN),
        f"**A burst** of {diffuse.BURST:,} requests through {CHAIN} stages, on"
        f" {diffuse.CONNECTIONS:,} connections.",
        ("2.25 s", "4.71 s", "86 s"),
    )
    fast, slow = diffuse.NAPS_MS
    shares = cases(
        Hosts.long_burst,
        f"**Long functions:** {diffuse.LONG_CALLS} calls, {diffuse.LONG_CALLERS} at a time, that"
        f" take {fast} ms on an idle host and {slow} ms on a saturated one. Ours sleep.",
        ("70%", "70%", "50%"),
    )
    return Scenario(
        "diffuse",
        f"Stages that use {diffuse.WORK_US} µs of CPU take turns on two hosts, with direct hops and"
        " with `via` Redis Streams and Kafka. These runs last seconds.",
        [*steady, *ramp, *burst, *shares],
        [],
        rounds=1,
        shared=shared,
        plots=[Plot(f"A burst of {diffuse.BURST:,} requests", burst, [Metric.BURST_S])],
    )
