"""The experiments of TEMPOS that run its test function."""

import random
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from http import HTTPStatus
from statistics import fmean, stdev

from .. import procfs
from ..functions import tempos
from ..load import Caller, check, wrk
from ..measure import WARM_UP_SECONDS
from ..model import Figures, Metric
from ..node import Answer, Node, Service, Stage
from ..openloop import Offer, Pace
from ..pressure import PROBE_PRIORITY, timings
from ..processes import Site
from ..subjects import Tactus
from .delivery import Line

WORDS = b"the line stops when a part is late and the robot waits".split()
EVENT = b"the\n" + b" ".join(random.Random(0).choices(WORDS, k=200))
THEIR_SECONDS = 300
# The paper has 2 and 4 on 4 cores.
STRICT_AT_ONCE, BEST_EFFORT_AT_ONCE = max(1, procfs.CORES // 2), procfs.CORES
LONG_PASSES, RAMP_PASSES = 20_000, 500
# Between two turns of long functions, so that the strict ones never hold a core for long.
PAUSE_SECONDS = 0.02
RAMP_CONNECTIONS = 512


@dataclass
class Tempos(Tactus):
    """One stage with the test function."""

    def _workflow(self, stages: int) -> tuple[Sequence[Stage], Answer]:
        return super()._workflow(stages)[0], tempos.answer

    def in_class(self, qos: str, passes: int) -> Tactus:
        return replace(self, name=qos, keys={"env": {"PASSES": str(passes)}}).having(qos=qos)


def calls(subject: Tempos, seconds: int) -> Figures:
    with subject.serve(1) as service:
        check(service, EVENT, WARM_UP_SECONDS)
        summary = wrk(service, EVENT, connections=1, seconds=seconds)
        check(service, EVENT)
    return {Metric.CALLS_K: summary.per_second * THEIR_SECONDS / 1000}


def at_once(subject: Tempos, seconds: int) -> Figures:
    """Calls of both classes start together, turn after turn."""
    counts = {"strict": STRICT_AT_ONCE, "best-effort": BEST_EFFORT_AT_ONCE}
    with subject.node() as node, ExitStack() as open_, ThreadPoolExecutor(procfs.CORES * 2) as pool:
        callers = []
        # Best effort is called first, or a strict call could keep the harness from calling it.
        for qos, count in reversed(counts.items()):
            service = subject.in_class(qos, LONG_PASSES).having(warm=count).deploy(node, 1)
            callers += [open_.enter_context(Caller(service)) for _ in range(count)]
        turns, end = [], time.monotonic() + seconds
        while time.monotonic() < end:
            turns.append(list(pool.map(lambda caller: caller.call(EVENT) * 1000, callers)))
            time.sleep(PAUSE_SECONDS)
    # The first turn opened the connections.
    strict = [ms for turn in turns[1:] for ms in turn[BEST_EFFORT_AT_ONCE:]]
    other = [ms for turn in turns[1:] for ms in turn[:BEST_EFFORT_AT_ONCE]]
    return {
        Metric.STRICT_MS: fmean(strict),
        Metric.STRICT_DEVIATION_MS: stdev(strict),
        Metric.BEST_EFFORT_MS: fmean(other),
        Metric.BEST_EFFORT_DEVIATION_MS: stdev(other),
    }


def whole_stack(subject: Tempos, site: Site) -> tuple[Node, list[Service]]:
    """A workflow of each class, the strict one first, on three hosts with gates."""
    line = Line(subject, has_broker=True, is_gated=True)
    front = line.start(site)
    classes = (subject.in_class(qos, RAMP_PASSES) for qos in ("strict", "best-effort"))
    return front, [each.having(**line.settings).deploy(front, 1) for each in classes]


def step(front: Node, services: Sequence[Service], rate: int, seconds: int) -> Figures:
    for service in services:
        check(service, EVENT, WARM_UP_SECONDS)
    pace = Pace(rate, RAMP_CONNECTIONS, PROBE_PRIORITY)
    offers = [Offer(front.site, [service], pace, seconds, EVENT) for service in services]
    reports = [offer.report() for offer in offers]
    strict, other = (timings(report)[Metric.P50_US] / 1000 for report in reports)
    return {
        Metric.ASKED: rate,
        Metric.STRICT_MS: strict,
        Metric.BEST_EFFORT_MS: other,
        Metric.NOT_200: sum(report.due - report.count(HTTPStatus.OK) for report in reports),
    }
