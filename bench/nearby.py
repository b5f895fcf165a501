"""Measurements on a node's own host: ticks, attached programs, and the cost of metrics."""

import json
import statistics
import threading
from array import array
from collections.abc import Sequence
from time import sleep
from urllib.request import ProxyHandler, Request, build_opener

from . import build, pressure
from .errors import BenchError
from .load import SMALL, TIMEOUT_SECONDS, check, wrk
from .measure import CONNECTIONS
from .model import Figures, Metric
from .node import Function, Node, Settings, Stage, adding
from .processes import Word, run, temporary_site, timed
from .subjects import Tactus

# That of the strict class's loop.
CYCLICTEST_PRIORITY = 41
HTTP = build_opener(ProxyHandler({}))


def timer(subject: Tactus) -> Word:
    return subject.binary.parent / "examples/timer"


def ticks(burn: Tactus, seconds: int) -> Figures:
    """How late a strict 1 kHz interval starts its handler, under load."""
    with burn.node() as node:
        settings: Settings = {"qos": "strict", "trigger": [{"kind": "interval", "every": "1ms"}]}
        stage = Stage("ticks", Function("dlf", build.TICKS))
        service = node.deploy("ticks", [stage], {**settings, "singleton": True}, adding(0))
        with pressure.loaded(node, pressure.burners(burn, node), seconds) as flood:
            HTTP.open(service.url, b"").close()
            sleep(seconds)
            notes = array("q", HTTP.open(service.url, b"").read())
    lateness = _lateness([ns / 1000 for ns in notes[::2]])
    return {**lateness, Metric.MISSED: sum(notes[1::2]), **flood}


def cyclictest(burn: Tactus, seconds: int) -> Figures:
    """The same for a thread that only sleeps. It leaves the machine's power settings alone."""
    with burn.node() as node, pressure.loaded(node, pressure.burners(burn, node), seconds) as flood:
        report = node.site.folder / "cyclictest.json"
        # At the interval's own phase, so that the kernel's tick disturbs both alike.
        times = ("--interval=1000", "--clock=1", "--secaligned=0")
        flags = ("--quiet", "--default-system", "--mlockall", *times)
        scope = (f"--priority={CYCLICTEST_PRIORITY}", f"--duration={seconds}", "--histogram=50000")
        run("cyclictest", *flags, *scope, f"--json={report}", timeout=seconds + TIMEOUT_SECONDS)
        histogram = json.loads(report.read_text())["thread"]["0"]["histogram"]
    lateness = _lateness([int(us) for us, count in histogram.items() for _ in range(count)])
    return {**lateness, **flood}


def round_trip(subject: Tactus, size: int, spin_us: int, seconds: int) -> Figures:
    with subject.node() as node:
        subject.deploy(node, 1, "w")
        whole, _ = attached(subject, node, seconds, size, "invoke", "w", spin_us)
    return {Metric.ROUND_TRIP_US: statistics.median(whole), Metric.P99_US: _p99(whole)}


def frames(subject: Tactus, size: int, subscribers: int, seconds: int) -> Figures:
    with subject.node() as node:
        whole, sent = attached(subject, node, seconds, size, "frames", "frames", subscribers)
    return {Metric.P50_US: statistics.median(whole), Metric.SENT_US: statistics.median(sent)}


def watched(subject: Tactus, stages: int, metrics: bool, seconds: int) -> Figures:
    """With histograms and ten scrapes a second, or with neither."""
    with temporary_site() as site:
        config = site.write("node.toml", f"telemetry.histograms = {json.dumps(metrics)}")
        node = Node(site, subject.binary, config)
        service, done = subject.deploy(node, stages), threading.Event()
        token = {"Authorization": f"Bearer {(node.home / 'token').read_text().strip()}"}
        scrapes: list[bytes] = []

        def scrape() -> None:
            while metrics and not done.wait(0.1):
                request = Request(f"{node.addresses['control']}/metrics", headers=token)
                scrapes.append(HTTP.open(request).read())

        check(service, SMALL)
        wrk(service, SMALL, connections=CONNECTIONS, seconds=1)  # for the pool to grow
        (scraper := threading.Thread(target=scrape)).start()
        try:
            summary = wrk(service, SMALL, connections=CONNECTIONS, seconds=seconds)
        finally:
            done.set()
            scraper.join()
    if metrics and not any(b"stage_duration_seconds" in page for page in scrapes):
        raise BenchError("no scrape had the histograms")
    return {Metric.PER_SECOND: summary.per_second}


def attached(
    subject: Tactus, node: Node, seconds: float, size: int, *what: str | int
) -> tuple[list[float], list[float]]:
    """The two columns that the timer prints."""

    def times(seconds: float) -> list[float]:
        words = map(str, (node.home / "local.sock", seconds, size, *what))
        return timed(timer(subject), *words)

    times(min(seconds, 0.5))  # to warm up
    both = times(seconds)
    return both[::2], both[1::2]


def _lateness(times: Sequence[float]) -> dict[Metric, float]:
    median = statistics.median(times)
    return {Metric.P50_US: median, Metric.P99_US: _p99(times), Metric.WORST_US: max(times)}


def _p99(times: Sequence[float]) -> float:
    return statistics.quantiles(times, n=100)[98]
