"""The tail of the latency when replicas keep changing speed, by how a replica is chosen."""

import time
from collections import deque
from collections.abc import Callable

from .. import brokers
from ..load import SMALL, Caller
from ..model import Figures, Metric
from ..network import Network
from ..node import Service
from ..openloop import Offer, Pace
from ..pressure import PROBE_PRIORITY, timings
from ..processes import temporary_site
from ..replicas import Replicas, slow_share
from ..subjects import Tactus

NAPS_MS = (4, 4, 12)
SHIFT_SECONDS = 0.5
PACE = Pace(rate=1000, connections=512, priority=PROBE_PRIORITY)
QUEUE = brokers.REDIS

# Deploys the stage, and gives the services that requests take in turn.
Policy = Callable[[Replicas], list[Service]]


def adaptive(replicas: Replicas) -> list[Service]:
    return [replicas.deploy("nap")]


def round_robin(replicas: Replicas) -> list[Service]:
    return [replicas.deploy(name, keys={"on": {"node": name}}) for name in replicas.names]


def shared_queue(replicas: Replicas) -> list[Service]:
    return [replicas.deploy("nap", {"via": QUEUE.name})]


def tail(subject: Tactus, policy: Policy, seconds: int) -> Figures:
    with temporary_site() as site:
        network = Network(site)
        backend = {QUEUE.name: QUEUE.start(site, network.front.address).backend}
        replicas = Replicas(site, subject, network, NAPS_MS, {"backend": backend})
        services = policy(replicas)
        Offer(site, services, PACE, seconds=1).report()  # for the pools to grow
        offer, naps = Offer(site, services, PACE, seconds), deque(NAPS_MS)
        for _ in range(round(seconds / SHIFT_SECONDS)):
            naps.rotate()
            replicas.set_naps(naps)
            time.sleep(SHIFT_SECONDS)
        figures = timings(offer.report())
        for service in services:
            with Caller(service) as caller:
                slow_share([caller.post(SMALL)], NAPS_MS)
    shown = (Metric.P50_US, Metric.P99_US, Metric.P999_US, Metric.NOT_200)
    return {metric: figures[metric] for metric in shown}
