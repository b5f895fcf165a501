"""The one-way time of an event across hosts. They share this machine's clock, so it can be read."""

import os
import socket
import sys
import time
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import fmean, quantiles

from .. import brokers, build
from ..cluster import BACK, FRONT, Cluster
from ..errors import BenchError
from ..load import SMALL, TIMEOUT_SECONDS, Caller
from ..model import Figures, Metric
from ..network import Network
from ..node import Function, Node, Service, Settings, Stage, adding
from ..pressure import PROBE_PRIORITY
from ..processes import LOOPBACK, Site, free_port, temporary_site
from ..subjects import Tactus

RATE = 1000
CYCLE_NS = 1_000_000
# Of each host's windows, after those of the host before it.
OFFSET_US = 300
ARRIVALS = Function("dlf", build.ARRIVALS)
# For the last events to arrive.
SETTLE_SECONDS = 0.1


@dataclass(frozen=True)
class Line:
    """Hosts in a row: a trigger, perhaps a broker, and an invoker."""

    subject: Tactus
    has_broker: bool
    is_gated: bool

    def start(self, site: Site) -> Node:
        """Return the trigger's node."""
        network = Network(site)
        cluster = Cluster(site, self.subject, network.front.address)
        # A node without the role `mom` sends its events by way of one that has it.
        roles = {FRONT: ["controller", "trigger", "mom"], BACK: ["invoker"]}
        if self.has_broker:
            roles = {FRONT: ["controller", "trigger"], "broker": ["mom"], BACK: ["invoker"]}
        hosts = [None, *(network.add() for _ in range(len(roles) - 1))]
        for place, (name, host) in enumerate(zip(roles, hosts, strict=True)):
            gates = _gates("eth0" if host else "veth2", place) if self.is_gated else {}
            cluster.join(name, host, {"roles": roles[name]}, gates)
        cluster.await_members()
        return cluster.nodes[0]

    @property
    def settings(self) -> Settings:
        """Of a workflow that must use its gates."""
        gated: Settings = {"channel": {"time_sensitive": True}, "require": ["channel"]}
        return gated if self.is_gated else {}


def through_nodes(line: Line, rivals: int, seconds: int) -> Figures:
    """From a strict datagram's sending until its handler starts, beside best-effort ones."""
    with temporary_site() as site:
        front = line.start(site)
        classes = ["strict", *["best-effort"] * rivals]
        flows = [_flow(line, front, f"flow-{at}", qos) for at, qos in enumerate(classes)]
        for length in (1, seconds):  # the first to warm up
            _send([port for port, _ in flows], length)
            time.sleep(SETTLE_SECONDS)
            strict, *others = (_notes(service) for _, service in flows)
    due = RATE * seconds
    if short := [len(notes) for notes in others if len(notes) < 0.95 * due]:
        raise BenchError(f"best-effort flows delivered only {short} of {due:,} events")
    return {**_spread(strict), Metric.UNDELIVERED: due - len(strict)}


def through_nats(rivals: int, seconds: int) -> Figures:
    """From publishing until a subscriber has it, through a server on another host."""
    with temporary_site() as site:
        host = Network(site).add()
        with host.entered():
            server = replace(brokers.jetstream(site, host.address), kind="nats")
        every = f"{CYCLE_NS}ns"
        others = [
            site.start(*server.timer(every=every, flight=RATE // 10, time=f"{seconds}s"))
            for _ in range(rivals)
        ]
        times = server.trips(every=every, flight=RATE // 10, time=f"{seconds}s")
        for other in others:
            other.last_line(TIMEOUT_SECONDS)
    return _spread(times)


def _gates(interface: str, place: int) -> Settings:
    windows = [{"class": name, "length": "500us"} for name in ("strict", "best-effort")]
    gates: Settings = {"cycle": f"{CYCLE_NS}ns", "base": f"{place * OFFSET_US}us"}
    return {"adapter": "tsn", "interface": interface, "gates": {**gates, "windows": windows}}


def _flow(line: Line, front: Node, name: str, qos: str) -> tuple[int, Service]:
    port = free_port()
    trigger = {"kind": "udp", "listen": f"{LOOPBACK}:{port}"}
    settings: Settings = {"qos": qos, "singleton": True, "trigger": [trigger], **line.settings}
    return port, front.deploy(name, [Stage("note", ARRIVALS)], settings, adding(0))


def _send(ports: Sequence[int], seconds: int) -> None:
    """One datagram to each port as every cycle begins, with the first port's last."""
    with socket.socket(type=socket.SOCK_DGRAM) as sender, _real_time():
        for _ in range(RATE * seconds):
            time.sleep(-time.time_ns() % CYCLE_NS / 1e9)
            for port in reversed(ports):
                now = time.monotonic_ns().to_bytes(8, sys.byteorder)
                sender.sendto(now + SMALL[len(now) :], (LOOPBACK, port))


@contextmanager
def _real_time() -> Iterator[None]:
    before = os.sched_getscheduler(0), os.sched_getparam(0)
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(PROBE_PRIORITY))
    try:
        yield
    finally:
        os.sched_setscheduler(0, *before)


def _notes(service: Service) -> list[float]:
    with Caller(service) as caller:
        return [ns / 1000 for ns in array("q", caller.post(b""))]


def _spread(times: Sequence[float]) -> Figures:
    if len(times) < 2:
        raise BenchError(f"only {len(times)} events arrived")
    percentiles = quantiles(times, n=100)
    return {
        Metric.MEAN_US: fmean(times),
        Metric.P50_US: percentiles[49],
        Metric.P90_US: percentiles[89],
        Metric.P99_US: percentiles[98],
    }
