"""The ways to measure. Each checks the answer first, and stops all that it starts."""

import os
import statistics
import time

from . import build, procfs
from .errors import BenchError
from .load import SMALL, TIMEOUT_SECONDS, check, verify, wrk
from .model import Figures, Metric
from .node import Service, adding
from .processes import run, timed
from .subjects import Subject

WARM_UP_SECONDS = 0.2
CONNECTIONS = 32
REST_SECONDS = 3
WATCH_SECONDS = 10
EARLY_RUNS = 100_000
FURTHER_RUNS = 1_000_000
# A subject that needs longer for its runs is too slow to wait for.
RUNS_SECONDS = 300
MB = 1e6


def latency(subject: Subject, stages: int, body: bytes, seconds: int) -> Figures:
    with subject.serve(stages) as service:
        check(service, body, WARM_UP_SECONDS)
        alone = wrk(service, body, connections=1, seconds=seconds)
        check(service, body)
    return {Metric.P50_US: alone.p50_us, Metric.P99_US: alone.p99_us}


def latency_and_throughput(subject: Subject, stages: int, seconds: int) -> Figures:
    with subject.serve(stages) as service:
        return alone_and_loaded(service, seconds)


def alone_and_loaded(service: Service, seconds: int) -> Figures:
    check(service, SMALL)
    # Many connections warm up fastest, and a JIT compiler needs thousands of calls.
    wrk(service, SMALL, connections=CONNECTIONS, seconds=min(seconds, 2))
    loaded = wrk(service, SMALL, connections=CONNECTIONS, seconds=seconds)
    alone = wrk(service, SMALL, connections=1, seconds=seconds)
    check(service, SMALL)
    return {
        Metric.P50_US: alone.p50_us,
        Metric.P99_US: alone.p99_us,
        Metric.PER_SECOND: loaded.per_second,
    }


def throughput(subject: Subject, stages: int, seconds: int) -> Figures:
    with subject.serve(stages) as service:
        check(service, SMALL)
        wrk(service, SMALL, connections=CONNECTIONS, seconds=1)  # for the pool to grow
        loaded = wrk(service, SMALL, connections=CONNECTIONS, seconds=seconds)
        check(service, SMALL)
    return {Metric.PER_SECOND: loaded.per_second}


def bare_spawn(seconds: int) -> Figures:
    verify(run(build.COMMAND_NATIVE, stdin=SMALL, timeout=TIMEOUT_SECONDS), adding(1)(SMALL))

    def sample(seconds: int) -> list[float]:
        return timed(build.SPAWN_TIMER, str(seconds), os.devnull, build.COMMAND_NATIVE, env={})

    sample(1)  # to warm up
    percentiles = statistics.quantiles(sample(seconds), n=100)
    return {Metric.P50_US: percentiles[49], Metric.P99_US: percentiles[98]}


def idle(subject: Subject, stages: int) -> Figures:
    with subject.serve(stages) as service:
        check(service, SMALL)
        wrk(service, SMALL, connections=CONNECTIONS, seconds=1)
        time.sleep(REST_SECONDS)
        memory = procfs.memory(service.pid)
        share = procfs.cpu_share(service.pid, WATCH_SECONDS)
        # A dead node would be the idlest of all.
        check(service, SMALL)
    return {**memory_figures(memory), Metric.CPU_PERCENT: share * 100}


def memory_figures(memory: procfs.Memory) -> Figures:
    return {
        Metric.PROCESSES: memory.processes,
        Metric.PSS_MB: memory.pss / MB,
        Metric.ARENAS_MB: memory.arenas / MB,
        Metric.TOTAL_MB: memory.total / MB,
    }


def growth(subject: Subject, stages: int) -> Figures:
    with subject.serve(stages) as service:
        check(service, SMALL)
        early_runs = run_at_least(service, EARLY_RUNS)
        early = procfs.memory(service.pid).total
        late_runs = early_runs + run_at_least(service, FURTHER_RUNS)
        late = procfs.memory(service.pid).total
        check(service, SMALL)
    return {
        Metric.EARLY_RUNS: early_runs,
        Metric.EARLY_MB: early / MB,
        Metric.LATE_RUNS: late_runs,
        Metric.LATE_MB: late / MB,
        Metric.GROWTH_MB: (late - early) / MB,
    }


def run_at_least(service: Service, wanted: int, connections: int = CONNECTIONS) -> int:
    """Return the count reached: wrk stops on time alone, so it runs a second at a time."""
    runs = 0
    for _ in range(RUNS_SECONDS):
        runs += wrk(service, SMALL, connections=connections, seconds=1).requests
        if runs >= wanted:
            return runs
    raise BenchError(f"only {runs:,} of {wanted:,} runs in {RUNS_SECONDS} s")
