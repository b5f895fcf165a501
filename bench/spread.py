"""Measurements of more than one node."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus

from . import build
from .cluster import Cluster, Spread
from .errors import BenchError, WrongStatus
from .load import SMALL, TIMEOUT_SECONDS, Caller, check, make_body, wrk
from .measure import MB, WARM_UP_SECONDS
from .model import Figures, Metric
from .network import Network
from .node import Service, adding
from .openloop import Offer, Pace
from .pressure import MARGIN_SECONDS, PROBE_CONNECTIONS, PROBE_PRIORITY, timings
from .processes import START_SECONDS, poll, run, temporary_site
from .replicas import Replicas, slow_share
from .subjects import Subject, Tactus

MIB = 1 << 20
BULK_CONNECTIONS = 4
HEAVY_MIB = 64
PIECE_KIB = 64
UPLOADS = 2
STRICT_RATE = 1000
# What one call takes on each node.
NAPS_MS = (4, 8)
CALLERS = 32
CROWD = 50

# Sends a body again and again for some seconds, and returns how many went in each.
Upload = Callable[[Service, bytes, int], float]


def bulk(subject: Subject, stages: int, crossings: int, seconds: int) -> Figures:
    body = make_body(MIB)
    with subject.serve(stages) as service:
        check(service, body, WARM_UP_SECONDS)
        summary = wrk(service, body, connections=BULK_CONNECTIONS, seconds=seconds)
        check(service, body)
    return {Metric.CROSSING_MB: summary.per_second * crossings * MIB / MB}


def bare_stream(seconds: int) -> Figures:
    with temporary_site() as site:
        back, certificate = Network(site).add(), site.folder / "certificate"
        with back.entered():
            address = site.start(build.QUIC, "sink", f"{back.address}:0", certificate).first_line()
        command = (build.QUIC, "send", address, certificate, str(seconds))
        per_second = float(run(*command, timeout=seconds + TIMEOUT_SECONDS))
    return {Metric.CROSSING_MB: per_second / MB}


def upload_whole(service: Service, body: bytes, seconds: int) -> float:
    """wrk hands the kernel a whole body in one call."""
    return wrk(service, body, connections=UPLOADS, seconds=seconds).per_second


def upload_in_pieces(service: Service, body: bytes, seconds: int) -> float:
    start = time.monotonic()
    sent = _repeat(service, UPLOADS, seconds, lambda caller: caller.stream(body, PIECE_KIB << 10))
    return len(sent) / (time.monotonic() - start)


def beside_bulk(strict: Spread, carrier: Spread, upload: Upload | None, seconds: int) -> Figures:
    pace, body = Pace(STRICT_RATE, PROBE_CONNECTIONS, PROBE_PRIORITY), make_body(HEAVY_MIB * MIB)
    with temporary_site() as site:
        front = strict.front(site)
        service, heavy = strict.deploy(front, 1), carrier.deploy(front, 1, "bulk")
        check(service, SMALL)
        check(heavy, body)
        Offer(site, [service], pace, seconds=1).report()  # to warm up
        if not upload:
            return timings(Offer(site, [service], pace, seconds).report())
        with ThreadPoolExecutor() as pool:
            span = seconds + 2 * MARGIN_SECONDS
            transfer = pool.submit(upload, heavy, body, span)
            time.sleep(MARGIN_SECONDS)
            figures = timings(Offer(site, [service], pace, seconds).report())
        check(service, SMALL)
    return {**figures, Metric.CROSSING_MB: transfer.result() * len(body) / MB}


def shares(subject: Tactus, seconds: int) -> Figures:
    with temporary_site() as site:
        service = Replicas(site, subject, Network(site), NAPS_MS).deploy("nap")
        _answers(service, 1)  # for the pools to grow
        answers = _answers(service, seconds)
    return {
        Metric.PER_SECOND: len(answers) / seconds,
        Metric.SLOW_PERCENT: slow_share(answers, NAPS_MS),
    }


def _answers(service: Service, seconds: int) -> list[bytes]:
    return _repeat(service, CALLERS, seconds, lambda caller: caller.post(SMALL))


def _repeat[T](
    service: Service, callers: int, seconds: int, call: Callable[[Caller], T]
) -> list[T]:
    end = time.monotonic() + seconds

    def keep_calling(_: int) -> list[T]:
        results = []
        with Caller(service) as caller:
            while time.monotonic() < end:
                results.append(call(caller))
        return results

    with ThreadPoolExecutor(callers) as pool:
        return [each for results in pool.map(keep_calling, range(callers)) for each in results]


def agreement(subject: Tactus) -> Figures:
    with temporary_site() as site:
        cluster = Cluster(site, subject)
        for number in range(CROWD):
            cluster.join(f"node-{number}")
        cluster.await_members()
        start = time.monotonic()
        subject.deploy(cluster.nodes[0], 1)
        deployed = time.monotonic()
        for number, node in enumerate(cluster.nodes):
            url = f"{node.addresses['listen']}/invoke/{subject.name}"
            if not poll(partial(_serves, Service(url, node.pid, adding(1))), START_SECONDS):
                raise BenchError(f"node-{number} does not serve after {START_SECONDS} s")
        served = time.monotonic()
    return {
        Metric.DEPLOYED_MS: (deployed - start) * 1000,
        Metric.AGREED_MS: (served - start) * 1000,
    }


def _serves(service: Service) -> bool:
    """False while the node has not heard of the workflow. Any other error fails."""
    try:
        check(service, SMALL)
    except WrongStatus as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return False
    return True
