"""Async runs: how fast they complete, and what a long queue of them costs."""

from contextlib import ExitStack
from functools import partial

from .. import disk, durable, measure
from ..model import Case, Metric, Scenario, Target
from ..queues import JetStream, QueueSubject, Stored
from ..subjects import Subjects
from .rows import STAGES


def async_runs(subjects: Subjects, seconds: int = 3) -> Scenario:
    def case(label: str, subject: QueueSubject) -> Case:
        method = partial(durable.completions, subject, STAGES, seconds)
        programs = ("wrk", *subject.programs)
        return Case(label, subject.name, subject.files, programs, method, remark=subject.durability)

    dlf = subjects.dlf
    default = case("dlf, flushed", Stored(dlf))
    return Scenario(
        "async",
        f"A 64-byte body through {STAGES} stages, from {durable.CONNECTIONS} connections for"
        f" {seconds} s. Latency is that of the 202. A run is completed when its result is stored,"
        " and the time is from the first request until none is unfinished.",
        [
            default,
            case("dlf, flushed, at most once", Stored(dlf.having(delivery="at-most-once"))),
            case("jetstream, not flushed", JetStream(sync_always=False)),
            case("jetstream, flushed", JetStream(sync_always=True)),
            Case("bare disk", "fdatasync", (), (), disk.flush_time, remark=disk.description),
        ],
        [Target(Metric.COMPLETED, default, "≥", 10_000)],
        rounds=3,
    )


def backlog(subjects: Subjects) -> Scenario:
    dlf, shared = subjects.dlf, ExitStack()
    runs = durable.Backlog(dlf, STAGES, shared)
    case = partial(
        Case, subject=dlf.name, files=dlf.files, programs=("wrk", *dlf.programs), once=True
    )
    queued = case("queued", measure=runs.fill, remark=disk.description)
    restarted = case("restarted after kill -9", measure=runs.crash)
    return Scenario(
        "backlog",
        f"A workflow of {STAGES} stages is held back until {measure.EARLY_RUNS:,} async runs are"
        f" queued, and then {measure.FURTHER_RUNS:,} more. Its node is killed and started again,"
        " and the queue is let go. Measured once.",
        [queued, restarted, case("drained", measure=runs.drain)],
        [Target(Metric.GROWTH_MB, queued, "<", 1), Target(Metric.LOST, restarted, "≤", 0)],
        rounds=1,
        shared=shared,
    )
