"""Measurements of workflows that have scaled to zero."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import cycle
from statistics import median

from . import measure, procfs
from .load import SMALL, TIMEOUT_SECONDS, Caller, check
from .model import Figures, Metric
from .node import Node
from .subjects import Tactus

FIRST_CALLS = 40
# For the node to finish clearing up after the worker, as it would have long before a real call.
SETTLE_SECONDS = 0.05
CROWD = 500
# Twice the default `idle`.
SCALE_DOWN_SECONDS = 60


def first_call(subject: Tactus, stages: int) -> Figures:
    times = []
    with subject.node() as node, Caller(subject.deploy(node, stages)) as caller:
        caller.call(SMALL)  # to open the connection
        for _ in range(FIRST_CALLS):
            node.await_no_workers(TIMEOUT_SECONDS)
            time.sleep(SETTLE_SECONDS)
            times.append(caller.call(SMALL) * 1e6)
    return {
        Metric.P50_US: median(times),
        Metric.WORST_US: max(times),
        Metric.MODULE_KB: sum(file.stat().st_size for file in subject.files) / 1000,
    }


class Crowd:
    """A node full of idle workflows. It takes a minute to make, so its cases share one."""

    def __init__(self, members: Sequence[Tactus], lifetime: ExitStack) -> None:
        self._members = members
        self._lifetime = lifetime

    @cached_property
    def _node(self) -> Node:
        node = self._lifetime.enter_context(self._members[0].node())
        for number, member in zip(range(CROWD), cycle(self._members)):
            check(member.deploy(node, 1, f"idle-{number}"), SMALL)
        node.await_no_workers(SCALE_DOWN_SECONDS)
        return node

    def memory(self) -> Figures:
        return measure.memory_figures(procfs.memory(self._node.pid))

    def beside(self, subject: Tactus, stages: int, seconds: int) -> Figures:
        """Each round deploys a new version, so its workers are as fresh as on a node of its own."""
        return measure.alone_and_loaded(subject.deploy(self._node, stages), seconds)
