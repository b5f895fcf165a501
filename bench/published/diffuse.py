"""The experiments of DIFFUSE: chains on two hosts, with direct hops and through two backends."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from http import HTTPStatus

from .. import brokers
from ..cluster import BACK, FRONT, Cluster, Spread
from ..errors import BenchError
from ..load import SMALL, Caller, check
from ..model import Figures, Metric
from ..network import Network
from ..node import Service, Settings
from ..openloop import Offer, Pace
from ..pressure import timings
from ..processes import START_SECONDS, Site, poll, temporary_site
from ..replicas import Replicas, slow_share
from ..subjects import Tactus

BACKENDS = (brokers.REDIS, brokers.KAFKA)
WORK_US = 60
RATE = 1000
# Fewer than a workflow's queue holds, so that requests wait and none is refused.
CONNECTIONS = 1000
RAMP = (125, 250, 500, 1000, 1500, 2000, 3000, 4000, 6000, 8000, 12_000, 16_000, 32_000, 65_000)
# A step queues if its median is so many times the best before it.
QUEUEING = 5
BURST = 10_000
BURST_SECONDS = 0.01
PATIENCE = 120
NAPS_MS = (35, 85)
LONG_CALLS, LONG_CALLERS = 400, 100


class Hosts:
    """Two nodes, and the backends on the caller's host. A `via` of None means direct hops."""

    def __init__(self, burn: Tactus, site: Site) -> None:
        self._site, self._network = site, Network(site)
        address = self._network.front.address
        servers = {each.name: each.start(site, address).backend for each in BACKENDS}
        self._keys: Settings = {"backend": servers}
        cluster = Cluster(site, burn, address)
        self._front = cluster.join(FRONT, None, self._keys)
        cluster.join(BACK, self._network.add(), self._keys)
        cluster.await_members()
        work = {"env": {"BURN_US": str(WORK_US)}}
        self._subject = Spread(burn.name, burn.binary, burn.functions, keys=work)

    def steady(self, via: str | None, stages: int, seconds: int) -> Figures:
        with self._chain(via, stages) as service:
            figures = timings(self._offer(service, RATE, seconds).report())
        return {key: figures[key] for key in (Metric.P50_US, Metric.P99_US, Metric.NOT_200)}

    def ramp(self, via: str | None, stages: int) -> Figures:
        """Steps of 1 s, up to the first that queues."""
        steady, best = 0, float("inf")
        with self._chain(via, stages) as service:
            for rate in RAMP:
                figures = timings(self._offer(service, rate, 1).report())
                if figures[Metric.NOT_200] or figures[Metric.P50_US] > QUEUEING * best:
                    return {Metric.STEADY: steady, Metric.QUEUES: rate}
                steady, best = rate, min(best, figures[Metric.P50_US])
        return {Metric.STEADY: steady}

    def burst(self, via: str | None, stages: int) -> Figures:
        with self._chain(via, stages) as service:
            report = self._offer(service, round(BURST / BURST_SECONDS), BURST_SECONDS).report()
        if report.count(HTTPStatus.OK) != BURST:
            raise BenchError(f"of a burst of {BURST:,}: {report}")
        return {Metric.BURST_S: timings(report)[Metric.WORST_US] / 1e6}

    def long_burst(self, via: str | None) -> Figures:
        with temporary_site() as site:
            replicas = Replicas(site, self._subject, self._network, NAPS_MS, self._keys)
            service = replicas.deploy(f"nap-{via or 'direct'}", _settings(via))

            def call(_: int) -> bytes:
                with Caller(service, PATIENCE) as caller:
                    return caller.post(SMALL)

            with ThreadPoolExecutor(LONG_CALLERS) as pool:
                # For the pools to grow, and for both nodes to join a backend's group.
                if not poll(
                    lambda: len(set(pool.map(call, range(LONG_CALLERS)))) > 1, START_SECONDS
                ):
                    raise BenchError(f"one host still takes every call after {START_SECONDS} s")
                answers = list(pool.map(call, range(LONG_CALLS)))
        return {Metric.IDLE_PERCENT: 100 - slow_share(answers, NAPS_MS)}

    @contextmanager
    def _chain(self, via: str | None, stages: int) -> Iterator[Service]:
        subject = replace(self._subject, settings=_settings(via))
        with subject.deployed(self._front, stages) as service:
            check(service, SMALL)
            self._offer(service, RATE // 2, 1).report()  # to warm up
            yield service
            check(service, SMALL)

    def _offer(self, service: Service, rate: int, seconds: float) -> Offer:
        return Offer(self._site, [service], Pace(rate, CONNECTIONS, patience=PATIENCE), seconds)


def _settings(via: str | None) -> Settings:
    return {"via": via} if via else {}
