"""Measurements of a node that is offered far more best-effort work than the machine can do."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from http import HTTPStatus

from . import procfs
from .errors import BenchError
from .load import SMALL, check
from .measure import MB, throughput
from .model import Figures, Metric
from .node import Node, Service
from .openloop import Offer, Pace, Report
from .subjects import Subject, Tactus

OVERLOAD = 10
# A burn takes 1 ms, so a core can do a thousand a second.
FLOOD = Pace(
    rate=procfs.CORES * 1000 * OVERLOAD,
    # Two full queues hold 2,048. The rest carry the requests that are being refused.
    connections=4096,
    # Above all best effort, or it could not keep its rate; below all that is strict.
    priority=10,
    tick_ms=1,
)
# A flood that offers less was not the load that it was meant to be.
LEAST_OFFERED = 0.95 * FLOOD.rate
# Above the node's strict threads, so that they cannot delay the clock that times them.
PROBE_PRIORITY = 45
PROBE_CONNECTIONS = 64
# The flood runs this much before and after what it disturbs. Its queues fill well within that.
MARGIN_SECONDS = 1


def probe(
    subject: Subject, stages: int, *, burn: Tactus, rate: int, is_loaded: bool, seconds: int
) -> Figures:
    """Time a steady trickle. The idle and the loaded machine differ in nothing but the load."""
    pace = Pace(rate, PROBE_CONNECTIONS, PROBE_PRIORITY)
    with burn.node() as node:
        neighbours = burners(burn, node)
        service = subject.start_beside(node, stages)
        check(service, SMALL)
        Offer(node.site, [service], pace, seconds=1).report()  # to warm up
        idle: AbstractContextManager[Figures] = nullcontext({})
        with loaded(node, neighbours, seconds) if is_loaded else idle as flood:
            figures = timings(Offer(node.site, [service], pace, seconds).report())
        check(service, SMALL)
    return {**figures, **flood}


def peak(burn: Subject, stages: int, seconds: int) -> Figures:
    return {Metric.COMPLETED: throughput(burn, stages, seconds)[Metric.PER_SECOND]}


def overload(burn: Tactus, stages: int, seconds: int) -> Figures:
    with burn.node() as node:
        service = burn.deploy(node, stages)
        check(service, SMALL)
        flood = Offer(node.site, [service], FLOOD, seconds + MARGIN_SECONDS)
        start = time.monotonic()

        def memory_at(moment: float) -> float:
            time.sleep(max(0, start + moment - time.monotonic()))
            return procfs.memory(node.pid).total / MB

        midway, end = memory_at(seconds / 2), memory_at(seconds)
        figures = _flooded(flood)
        check(service, SMALL)
    return {
        **figures,
        Metric.MIDWAY_MB: midway,
        Metric.END_MB: end,
        Metric.GROWTH_MB: end - midway,
    }


def burners(burn: Tactus, node: Node) -> list[Service]:
    services = [burn.deploy(node, 1, name) for name in ("burn-a", "burn-b")]
    for service in services:
        check(service, SMALL)
    return services


@contextmanager
def loaded(node: Node, burners: list[Service], seconds: int) -> Iterator[Figures]:
    """Flood those, and load every core, around a block that takes so long. Fills what it yields."""
    figures: dict[Metric, float] = {}
    span = seconds + 2 * MARGIN_SECONDS
    flood = Offer(node.site, burners, FLOOD, span)
    # Its own limit is for a harness that is killed. Otherwise it stops with the site.
    stress = node.site.start("stress-ng", f"--cpu={procfs.CORES}", f"--timeout={span + 60}s")
    time.sleep(MARGIN_SECONDS)
    yield figures
    if stress.exited():
        raise BenchError("stress-ng ended early")
    figures[Metric.OFFERED] = _flooded(flood)[Metric.OFFERED]


def timings(report: Report) -> Figures:
    if not report.latency:
        raise BenchError(f"no answer was a 200: {report}")
    return {
        Metric.P50_US: report.latency["p50_us"],
        Metric.P99_US: report.latency["p99_us"],
        Metric.P999_US: report.latency["p999_us"],
        Metric.WORST_US: report.latency["max_us"],
        Metric.NOT_200: report.due - report.count(HTTPStatus.OK),
        Metric.LATENESS_US: report.lateness["p99_us"],
    }


def _flooded(flood: Offer) -> Figures:
    """Wait for it to end."""
    report = flood.report()
    return {
        Metric.COMPLETED: report.completed_per_second,
        Metric.OFFERED: report.offered_per_second,
        Metric.FAILED: report.due - report.count(HTTPStatus.OK, HTTPStatus.TOO_MANY_REQUESTS),
        Metric.GENERATOR_PERCENT: report.cpu_share * 100,
    }
