"""The ways into and through a node. Each starts its servers, and gives a timer for any load."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import median
from urllib.parse import urlsplit

from .. import brokers, nearby
from ..cluster import BACK, FRONT, Cluster, Spread
from ..load import SMALL, Caller, check, verify, wrk
from ..node import Node, Service, Settings, adding, toml
from ..processes import LOOPBACK, Site, run, temporary_site
from ..queues import Stored
from ..subjects import Tactus
from . import bare, doors
from .doors import HTTP1, PATIENCE, SECONDS, Door, Load

# Gives the microseconds that Tactus takes, and those of the bare work.
Timer = Callable[[Load], tuple[float, float]]
# Gives the microseconds of bare work beyond one request to hyper, which took so many.
Extra = Callable[[Site, Load, float], float]

TRIES = 3
SLOW_CALLERS = 8


def nothing(site: Site, load: Load, request: float) -> float:
    return 0


def processes(site: Site, load: Load, request: float) -> float:
    return bare.in_turn(bare.process(site, load.body), load)


def wakes(site: Site, load: Load, request: float) -> float:
    return bare.wake() * load.stages


def requests(site: Site, load: Load, request: float) -> float:
    return request * load.stages


def http(subject: Tactus, extra: Extra, door: Door, site: Site) -> Timer:
    return _by_http(subject, Node(site, subject.binary), extra, door)


def tls(subject: Tactus, site: Site) -> Timer:
    door = doors.tls(site.folder / "node.crt", site.folder / "node.key")
    node = _node(site, subject, {"tls": {"cert": "node.crt", "key": "node.key"}})
    return _by_http(subject, node, nothing, door)


def channel(subject: Tactus, site: Site) -> Timer:
    def crossings(site: Site, load: Load, request: float) -> float:
        return request * ((load.stages + 1) // 2)

    cluster = Cluster(site, subject)
    front, _ = cluster.join(FRONT), cluster.join(BACK)
    cluster.await_members()
    return _by_http(Spread(subject.name, subject.binary, subject.functions), front, crossings)


def via(subject: Tactus, backend: brokers.Backend, site: Site) -> Timer:
    def messages(site: Site, load: Load, request: float) -> float:
        return bare.message(server, load) * (load.stages + 1)

    server = backend.start(site, LOOPBACK)
    node = _node(site, subject, {"backend": {backend.name: server.backend}})
    return _by_http(subject.having(via=backend.name), node, messages)


def stored(subject: Tactus, site: Site) -> Timer:
    """Until the 202. Each load has a store of its own, so that all its results can be checked."""
    hyper = HTTP1.hyper(site)

    def timer(load: Load) -> tuple[float, float]:
        with Stored(subject).serve(load.stages) as queue:
            first = queue.submit(load.body)
            ours = HTTP1.time(queue.service, load)
            # Behind the requests that were left in flight.
            last = queue.submit(load.body)
            queue.await_empty(PATIENCE)
            queue.check(load.body, 2, [first, last])
        return ours, HTTP1.checked(hyper, load) + bare.flush(load.size)

    return timer


def cli(subject: Tactus, site: Site) -> Timer:
    node, hyper = Node(site, subject.binary), HTTP1.hyper(site)
    service, command = subject.deploy(node, 1), (subject.binary, "invoke", subject.name)

    def timer(load: Load) -> tuple[float, float]:
        body = load.body
        verify(run(*command, stdin=body, env=node.env, timeout=PATIENCE), service.answer(body))
        ours = bare.process(site, body, *command, env=node.env)
        return ours, bare.process(site, body) + HTTP1.checked(hyper, load)

    return timer


def mqtt(subject: Tactus, site: Site) -> Timer:
    server, node = brokers.mosquitto(site), Node(site, subject.binary)
    ends = {"kind": "mqtt", "url": server.url}
    wired = subject.having(trigger=[{**ends, "topic": "in"}], sink=[{**ends, "topic": "out"}])
    wired.deploy(node, 1)
    node.await_log(subject.name, "listen")

    def timer(load: Load) -> tuple[float, float]:
        ours = bare.message(server, load, to="in", added=1, **{"from": "out"})
        return ours, 2 * bare.message(server, load)

    return timer


def local(subject: Tactus, site: Site) -> Timer:
    node = Node(site, subject.binary)
    subject.deploy(node, 1)

    def timer(load: Load) -> tuple[float, float]:
        times, _ = nearby.attached(subject, node, SECONDS, load.size, "invoke", subject.name, 0)
        return median(times), bare.wake()

    return timer


def beside(fast: Tactus, slow: Tactus, site: Site) -> Timer:
    """Both `fast` and hyper are timed while `slow` is kept busy. They may be one workflow."""
    node, hyper = Node(site, fast.binary), HTTP1.hyper(site)
    busy = slow.deploy(node, 1)
    service = busy if fast is slow else fast.deploy(node, 1)
    busy = replace(busy, url=f"{busy.url}/slow")

    def timer(load: Load) -> tuple[float, float]:
        check(busy, SMALL)
        with ThreadPoolExecutor() as pool:
            callers = pool.submit(wrk, busy, SMALL, connections=SLOW_CALLERS, seconds=2)
            time.sleep(0.5)  # for the pool to grow
            times = HTTP1.checked(service, load), HTTP1.checked(hyper, load)
        callers.result()
        return times

    return timer


def deploy(subject: Tactus, site: Site) -> Timer:
    """Of a workflow with a file that the node has not seen."""
    node = Node(site, subject.binary)
    carrying = replace(subject, keys={"files": ["data"]})

    def once(load: Load) -> float:
        (site.folder / "data").write_bytes(os.urandom(load.size))
        start = time.perf_counter()
        service = carrying.deploy(node, load.stages)
        seconds = time.perf_counter() - start
        check(service, SMALL)
        return seconds * 1e6

    def timer(load: Load) -> tuple[float, float]:
        ours = median(once(load) for _ in range(TRIES))
        return ours, 2 * bare.process(site, b"") + bare.flush(load.size)

    return timer


def restart(subject: Tactus, site: Site) -> Timer:
    """From the start of the process, after kill -9, until the last workflow has answered."""

    def until_answer(start: Callable[[], Service]) -> float:
        began = time.perf_counter()
        with Caller(start()) as caller:
            caller.call(SMALL)
        return (time.perf_counter() - began) * 1e6

    def timer(load: Load) -> tuple[float, float]:
        with temporary_site() as own:
            node = Node(own, subject.binary)
            *_, last = (subject.deploy(node, 1, f"w{at}") for at in range(load.workflows))

            def again() -> Service:
                node.start()
                return replace(last, url=node.addresses["listen"] + urlsplit(last.url).path)

            ours = []
            for _ in range(TRIES):
                node.kill()
                ours.append(until_answer(again))
            floor = median(until_answer(lambda: HTTP1.hyper(own)) for _ in range(TRIES))
        return median(ours), floor

    return timer


def _node(site: Site, subject: Tactus, keys: Settings) -> Node:
    return Node(site, subject.binary, site.write("node.toml", toml(keys)))


def _by_http(subject: Tactus, node: Node, extra: Extra, door: Door = HTTP1) -> Timer:
    hyper = door.hyper(node.site)

    def timer(load: Load) -> tuple[float, float]:
        with subject.deployed(node, load.stages) as service:
            if subject.functions[0].kind == "lambda" and not load.size:
                service = replace(service, answer=lambda _: adding(load.stages)(b"{}"))
            # The first call waits for workers to start, and for a backend's topics.
            door.check(service, load.body)
            ours = door.checked(service, load)
        request = door.checked(hyper, load)
        return ours, request + extra(node.site, load, request)

    return timer
