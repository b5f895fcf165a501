"""Which subjects meet which load, and the targets that the figures must reach."""

from collections.abc import Callable, Sequence
from functools import partial

from . import build, measure
from .load import make_body
from .model import Case, Derived, Figures, Metric, Scenario, Target
from .subjects import Subject, Subjects

STAGES = 5
P50 = Metric.P50_US
RATE = Metric.PER_SECOND

# Measures a subject with a number of stages.
Method = Callable[[Subject, int], Figures]


def chain(subjects: Subjects, seconds: int) -> Scenario:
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
        f" requests/s at {measure.CONNECTIONS}.",
        [*hyper.sources, hyper, *peer.sources, peer, *together, *isolated],
        targets,
    )


def large(subjects: Subjects, seconds: int) -> Scenario:
    method = partial(measure.latency, body=make_body(8 << 20), seconds=seconds)
    hyper = _hyper(subjects, method)
    one = _counted(subjects.dlf, 1, method)
    many = [_counted(subject, STAGES, method) for subject in (subjects.dlf, subjects.dlf_isolated)]
    return Scenario(
        "large",
        "An 8 MiB body, edited in place, at 1 connection.",
        [*hyper.sources, hyper, one, *many],
        [Target(P50, one, "≤", 1.3, over=hyper)]
        + [Target(P50, case, "≤", 1.15, over=one) for case in many],
    )


def commands(subjects: Subjects, seconds: int) -> Scenario:
    method = partial(measure.latency, body=measure.SMALL, seconds=seconds)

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
        "A fresh instance or process for each stage, with a 64-byte body at 1 connection.",
        [dlf, *wasi, *spawn, bare],
        [Target(P50, wasi[-1], "<", 100), Target(P50, spawn[-1], "≤", 1.3, over=bare)],
    )


def footprint(subjects: Subjects) -> Scenario:
    idle = [
        _case("dlf, idle", subjects.dlf, STAGES, measure.idle),
        _case("mixed, idle", subjects.mixed, len(subjects.mixed.functions), measure.idle),
    ]
    busy = [
        _case(f"{subject.name}, over a million runs", subject, STAGES, measure.growth)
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
        repeats=False,
    )


def catalogue(subjects: Subjects, seconds: int) -> dict[str, Scenario]:
    timed = (scenario(subjects, seconds) for scenario in (chain, large, commands))
    return {scenario.name: scenario for scenario in (*timed, footprint(subjects))}


def _case(label: str, subject: Subject, stages: int, method: Method) -> Case:
    programs = ("wrk", *subject.programs)
    return Case(label, subject.name, subject.files, programs, partial(method, subject, stages))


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
