"""Which subjects meet which load, and the targets that the figures must reach."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from . import build, cold, measure, pressure
from .load import SMALL, make_body
from .model import Case, Derived, Figures, Metric, Scenario, Target
from .subjects import Subject, Subjects, Tactus

STAGES = 5
STRICT_STAGES = 3
P50 = Metric.P50_US
P99 = Metric.P99_US
RATE = Metric.PER_SECOND

# Measures a subject with a number of stages.
Method = Callable[[Subject, int], Figures]


def chain(subjects: Subjects, seconds: int = 1) -> Scenario:
    method = partial(measure.latency_and_throughput, seconds=seconds)

    def cases(*chosen: Subject) -> list[Case]:
        return [_case(subject.name, subject, STAGES, method) for subject in chosen]

    hyper = _hyper(subjects, method)
    peer = Derived("best peer", cases(*subjects.peers), _best)
    together = cases(subjects.dlf, subjects.wasm)
    isolated = cases(subjects.dlf_isolated, subjects.wasm_isolated)

    targets = []
    for case in together:
        targets += [
            Target(P50, peer, "≥", 8, over=case),
            Target(P50, case, "≤", 1.6, over=hyper),
            Target(RATE, case, "≥", 4, over=peer),
            Target(RATE, case, "≥", 0.7, over=hyper),
        ]
    for case in isolated:
        targets += [Target(P50, peer, "≥", 3, over=case), Target(RATE, case, "≥", 2.5, over=peer)]

    return Scenario(
        "chain",
        f"A 64-byte body through {STAGES} stages. Latency at 1 connection,"
        f" requests/s at {measure.CONNECTIONS}, for {seconds} s each.",
        [*hyper.sources, hyper, *peer.sources, peer, *together, *isolated],
        targets,
        rounds=7,
    )


def large(subjects: Subjects, seconds: int = 1) -> Scenario:
    method = partial(measure.latency, body=make_body(8 << 20), seconds=seconds)
    hyper = _hyper(subjects, method)
    one = _counted(subjects.dlf, 1, method)
    many = [_counted(subject, STAGES, method) for subject in (subjects.dlf, subjects.dlf_isolated)]
    return Scenario(
        "large",
        f"An 8 MiB body, edited in place, at 1 connection for {seconds} s.",
        [*hyper.sources, hyper, one, *many],
        [Target(P50, one, "≤", 1.3, over=hyper)]
        + [Target(P50, case, "≤", 1.15, over=one) for case in many],
        rounds=21,
    )


def commands(subjects: Subjects, seconds: int = 1) -> Scenario:
    method = partial(measure.latency, body=SMALL, seconds=seconds)

    def with_module_size(subject: Subject, stages: int) -> Figures:
        size = build.COMMAND_WASI.stat().st_size
        return {**method(subject, stages), Metric.MODULE_KB: size / 1000}

    dlf = _counted(subjects.dlf, 1, method)

    def rows(subject: Subject, method: Method) -> tuple[Case, Case, Derived, Derived]:
        one, many = _counted(subject, 1, method), _counted(subject, STAGES, method)
        return (
            one,
            many,
            Derived(f"{one.label}, less {dlf.label}", (one, dlf), _difference),
            Derived(
                f"one more {subject.name} stage", (many, one), partial(_difference, per=STAGES - 1)
            ),
        )

    wasi = rows(subjects.wasi, with_module_size)
    spawn = rows(subjects.spawn, method)
    bare = Case(
        "bare posix_spawn",
        subject="posix-spawn",
        files=(build.SPAWN_TIMER, build.COMMAND_NATIVE),
        programs=(),
        measure=partial(measure.bare_spawn, seconds),
    )
    return Scenario(
        "commands",
        "A fresh instance or process for each stage, with a 64-byte body at 1 connection"
        f" for {seconds} s.",
        [dlf, *wasi, *spawn, bare],
        [Target(P50, wasi[-1], "<", 100), Target(P50, spawn[-1], "≤", 1.3, over=bare)],
        rounds=5,
    )


def footprint(subjects: Subjects) -> Scenario:
    idle = [
        _case("dlf, idle", subjects.dlf, STAGES, measure.idle, once=True),
        _case(
            "mixed, idle", subjects.mixed, len(subjects.mixed.functions), measure.idle, once=True
        ),
    ]
    busy = [
        _case(f"{subject.name}, over a million runs", subject, STAGES, measure.growth, once=True)
        for subject in (subjects.dlf, subjects.wasm)
    ]
    return Scenario(
        "footprint",
        f"A node with one workflow, measured once. Memory {measure.REST_SECONDS} s after traffic"
        f" and CPU over the next {measure.WATCH_SECONDS} s; then memory early and late in a long"
        " run.",
        [*idle, *busy],
        [Target(Metric.TOTAL_MB, case, "<", 30) for case in idle]
        + [Target(Metric.CPU_PERCENT, case, "<", 1) for case in idle]
        # Flat means less than a byte a run, which no leaked allocation can stay under.
        + [Target(Metric.GROWTH_MB, case, "<", 1) for case in busy],
        rounds=1,
    )


def strict(subjects: Subjects, seconds: int = 10) -> Scenario:
    burn = subjects.burn

    def pair(subject: Subject, rate: int) -> tuple[Case, Case]:
        def case(state: str, loaded: bool) -> Case:
            probe = partial(pressure.probe, burn=burn, rate=rate, loaded=loaded, seconds=seconds)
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
    return Scenario(
        "strict",
        f"A 64-byte body through {STRICT_STAGES} strict stages for {seconds} s, timed from when it"
        f" was due. Loaded: two best-effort workflows are offered {pressure.OVERLOAD}× what the"
        " machine can do, and stress-ng loads every core.",
        [case for cases in (*handlers, peer, spawn) for case in cases],
        targets,
        rounds=2,
    )


def overload(subjects: Subjects, seconds: int = 10) -> Scenario:
    burn = subjects.burn
    peak = _case("peak", burn, 1, partial(pressure.peak, seconds=seconds))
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
    alone = _case(f"{busy.name}, alone", busy, STAGES, method)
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


def catalogue(subjects: Subjects, seconds: int | None) -> dict[str, Scenario]:
    """With no `seconds`, each scenario has its own."""
    timing = (seconds,) if seconds else ()
    scenarios = (
        *(scenario(subjects, *timing) for scenario in (chain, large, commands)),
        footprint(subjects),
        *(scenario(subjects, *timing) for scenario in (strict, overload, scaled_to_zero)),
    )
    return {scenario.name: scenario for scenario in scenarios}


def _case(label: str, subject: Subject, stages: int, method: Method, once: bool = False) -> Case:
    programs = ("wrk", *subject.programs)
    run = partial(method, subject, stages)
    return Case(label, subject.name, subject.files, programs, run, once)


def _counted(subject: Subject, stages: int, method: Method) -> Case:
    label = f"{subject.name}, {stages} {'stage' if stages == 1 else 'stages'}"
    return _case(label, subject, stages, method)


def _hyper(subjects: Subjects, method: Method) -> Derived:
    runtimes = [_case(f"hyper, {hyper.runtime}", hyper, 0, method) for hyper in subjects.hyper]
    return Derived("best hyper", runtimes, _best)


def _best(rows: Sequence[Figures]) -> Figures:
    """Each column's best figure, whichever row it comes from."""
    return {
        metric: (max if metric is RATE else min)(row[metric] for row in rows) for metric in rows[0]
    }


def _difference(rows: Sequence[Figures], per: int = 1) -> Figures:
    longer, shorter = rows
    return {P50: (longer[P50] - shorter[P50]) / per}
