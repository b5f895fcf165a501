"""Quality of service: a node that is overloaded, and one that has scaled to zero."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from .. import build, cold, measure, pressure
from ..model import Case, Metric, Plot, Scenario, Target
from ..subjects import Subject, Subjects, Tactus
from .rows import P50, P99, RATE, STAGES, full_flood, wrk_case

STRICT_STAGES = 3


def strict(subjects: Subjects, seconds: int = 10) -> Scenario:
    burn = subjects.burn

    def pair(subject: Subject, rate: int) -> tuple[Case, Case]:
        def case(state: str, loaded: bool) -> Case:
            probe = partial(pressure.probe, burn=burn, rate=rate, is_loaded=loaded, seconds=seconds)
            return Case(
                f"{subject.name} at {rate:,}/s, {state}",
                subject.name,
                files=(build.GENERATOR, *burn.files, *subject.files),
                programs=("stress-ng", *burn.programs, *subject.programs),
                measure=partial(probe, subject, STRICT_STAGES),
            )

        return case("idle", loaded=False), case("loaded", loaded=True)

    handlers = [pair(each.having(qos="strict"), 1000) for each in (subjects.dlf, subjects.wasm)]
    spawn = pair(subjects.spawn.having(qos="strict"), 100)
    peer = pair(subjects.nats, 1000)

    targets = [Target(P99, loaded, "≤", 2, over=idle) for idle, loaded in (*handlers, spawn)]
    for idle, loaded in handlers:
        targets.append(Target(P99, loaded, "<", 1000))
        targets += [Target(Metric.NOT_200, case, "≤", 0) for case in (idle, loaded)]
    pairs = (*handlers, peer, spawn)
    targets += [full_flood(loaded) for _, loaded in pairs]
    rows = [case for cases in pairs for case in cases]
    return Scenario(
        "strict",
        f"A 64-byte body through {STRICT_STAGES} strict stages for {seconds} s, timed from when it"
        f" was due. Loaded: two best-effort workflows are offered {pressure.OVERLOAD}× what the"
        " machine can do, and stress-ng loads every core.",
        rows,
        targets,
        rounds=2,
        plots=[Plot("Latency on an idle and on a loaded machine", rows, (P50, P99))],
    )


def overload(subjects: Subjects, seconds: int = 10) -> Scenario:
    burn = subjects.burn
    peak = wrk_case("peak", burn, 1, partial(pressure.peak, seconds=seconds))
    flooded = Case(
        f"{pressure.OVERLOAD}× overload",
        burn.name,
        files=(build.GENERATOR, *burn.files),
        programs=burn.programs,
        measure=partial(pressure.overload, burn, 1, seconds),
    )
    return Scenario(
        "overload",
        f"A best-effort workflow that burns 1 ms a call, for {seconds} s: in a closed loop at"
        f" {measure.CONNECTIONS} connections, then offered {pressure.OVERLOAD}× what the machine"
        " can do.",
        [peak, flooded],
        [
            Target(Metric.COMPLETED, flooded, "≥", 0.8, over=peak),
            Target(Metric.GROWTH_MB, flooded, "<", 1),
            full_flood(flooded),
        ],
        rounds=1,
    )


def scaled_to_zero(subjects: Subjects, seconds: int = 1) -> Scenario:
    def first_call(subject: Tactus) -> Case:
        method = partial(cold.first_call, subject.having(warm=0, idle="50ms"), 1)
        label = f"{subject.name}, first call"
        return Case(label, subject.name, subject.files, subject.programs, method, once=True)

    first_calls = [first_call(subject) for subject in subjects.filters]

    shared = ExitStack()
    busy, members = subjects.dlf, (subjects.dlf, subjects.wasm)
    crowd = cold.Crowd(members, shared)
    files = [file for member in members for file in member.files]
    idle = Case(f"{cold.CROWD} idle", busy.name, files, busy.programs, crowd.memory, once=True)
    method = partial(measure.latency_and_throughput, seconds=seconds)
    alone = wrk_case(f"{busy.name}, alone", busy, STAGES, method)
    beside = replace(
        alone,
        label=f"{busy.name}, beside {idle.label}",
        files=files,
        measure=partial(crowd.beside, busy, STAGES, seconds),
    )
    return Scenario(
        "cold",
        f"{cold.FIRST_CALLS} first calls after scale to zero, and the memory of a node with"
        f" {cold.CROWD} idle workflows. Then the load of `chain`, for {seconds} s a figure, on an"
        " empty node and on that one.",
        [*first_calls, idle, alone, beside],
        [
            *(Target(P50, case, "<", 5000) for case in first_calls),
            Target(Metric.TOTAL_MB, idle, "<", 100),
            Target(P50, beside, "≤", 1.1, over=alone),
            Target(RATE, beside, "≥", 0.9, over=alone),
        ],
        rounds=7,
        shared=shared,
    )
