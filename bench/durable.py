"""Measurements of runs that are stored on disk."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import urlsplit

from . import disk, procfs
from .errors import BenchError
from .load import SMALL, Connection, wrk
from .measure import EARLY_RUNS, FURTHER_RUNS, MB, REST_SECONDS, RUNS_SECONDS, run_at_least
from .model import Figures, Metric
from .node import Node
from .queues import Queue, QueueSubject
from .subjects import Tactus

CONNECTIONS = 64


def completions(subject: QueueSubject, stages: int, seconds: int) -> Figures:
    disk.require()
    with subject.serve(stages) as queue:
        first = queue.submit(SMALL)
        wrk(queue.service, SMALL, connections=CONNECTIONS, seconds=1)  # to warm up
        # Behind the requests that wrk left in flight, so that they do not count as timed ones.
        last = queue.submit(SMALL)
        queue.await_empty(RUNS_SECONDS)
        before = queue.listing().succeeded
        queue.check(SMALL, before, [first, last])

        start = time.monotonic()
        load = wrk(queue.service, SMALL, connections=CONNECTIONS, seconds=seconds)
        queue.await_empty(RUNS_SECONDS)
        completed = queue.listing().succeeded - before
        elapsed = time.monotonic() - start
        # Likewise, so that none of the latest runs is still on its way when they are checked.
        queue.submit(SMALL)
        queue.await_empty(RUNS_SECONDS)
        queue.check(SMALL, before + load.requests + 1, [])
    return {
        Metric.P50_US: load.p50_us,
        Metric.P99_US: load.p99_us,
        Metric.ACCEPTED: load.per_second,
        Metric.COMPLETED: completed / elapsed,
    }


@dataclass(frozen=True)
class Level:
    """A backlog at rest."""

    runs: int
    memory_mb: float
    disk_mb: float


class Backlog:
    """One node and its queue, for three cases that run in this order: fill, crash and drain."""

    def __init__(self, subject: Tactus, stages: int, lifetime: ExitStack) -> None:
        self._subject = subject
        self._stages = stages
        self._lifetime = lifetime
        self._accepted = 0
        self._samples: list[str] = []

    @cached_property
    def _node(self) -> Node:
        disk.require()
        return self._lifetime.enter_context(self._subject.node())

    @cached_property
    def _queue(self) -> Queue:
        # A worker that idled out between the two readings would hide that much growth.
        held = self._subject.having(rate="1/h", warm=1)
        return Queue.on(self._node, held.deploy(self._node, self._stages))

    def fill(self) -> Figures:
        early, late = self._add(EARLY_RUNS), self._add(FURTHER_RUNS)
        return {
            Metric.EARLY_RUNS: early.runs,
            Metric.EARLY_MB: early.memory_mb,
            Metric.LATE_RUNS: late.runs,
            Metric.LATE_MB: late.memory_mb,
            Metric.GROWTH_MB: late.memory_mb - early.memory_mb,
            Metric.EARLY_DISK_MB: early.disk_mb,
            Metric.LATE_DISK_MB: late.disk_mb,
        }

    def crash(self) -> Figures:
        node, service = self._node, self._queue.service
        before = self._queue.listing().total
        node.kill()
        start = time.monotonic()
        node.start()
        url = node.addresses["listen"] + urlsplit(service.url).path
        with Connection(url) as connection:
            connection.request("/healthz")
        healthy = time.monotonic() - start
        self._queue = Queue.on(node, replace(service, url=url, pid=node.pid))
        self._submit()
        accepting = time.monotonic() - start
        # Not the unfinished alone: a new node's `rate` lets one more run through.
        lost = before + 1 - self._queue.listing().total
        if lost < 0:
            raise BenchError(f"the store has {-lost:,} runs more than before the crash")
        return {
            Metric.HEALTHY_MS: healthy * 1000,
            Metric.ACCEPTING_MS: accepting * 1000,
            Metric.LOST: lost,
        }

    def drain(self) -> Figures:
        waiting = self._queue.listing().unfinished
        start = time.monotonic()
        self._subject.deploy(self._node, self._stages)
        self._queue.await_empty(RUNS_SECONDS)
        elapsed = time.monotonic() - start
        self._queue.check(SMALL, self._accepted, self._samples)
        return {Metric.COMPLETED: waiting / elapsed}

    def _add(self, runs: int) -> Level:
        self._submit()
        self._accepted += run_at_least(self._queue.service, runs, CONNECTIONS)
        time.sleep(REST_SECONDS)
        unfinished = self._queue.listing().unfinished
        # All but the one run that `rate` lets through at once.
        if unfinished < self._accepted - 1:
            raise BenchError(f"only {unfinished:,} of {self._accepted:,} runs are still queued")
        memory = procfs.memory(self._node.pid).total
        return Level(unfinished, memory / MB, disk.usage(self._node.home / "runs") / MB)

    def _submit(self) -> None:
        # After a crash, this waits while the node checks its whole store.
        self._samples.append(self._queue.submit(SMALL, RUNS_SECONDS))
        self._accepted += 1
