"""The speed and size of plain chains, beside the peers and the baselines."""

from collections.abc import Sequence
from functools import partial

from .. import build, measure
from ..load import SMALL, make_body
from ..model import Case, Derived, Figures, Metric, Plot, Scenario, Target
from ..subjects import Subject, Subjects
from .rows import P50, RATE, STAGES, Method, counted, difference, wrk_case


def chain(subjects: Subjects, seconds: int = 1) -> Scenario:
    method = partial(measure.latency_and_throughput, seconds=seconds)

    def cases(*chosen: Subject) -> list[Case]:
        return [wrk_case(subject.name, subject, STAGES, method) for subject in chosen]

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

    drawn = [hyper, *peer.sources, *together, *isolated]
    return Scenario(
        "chain",
        f"A 64-byte body through {STAGES} stages. Latency at 1 connection,"
        f" requests/s at {measure.CONNECTIONS}, for {seconds} s each.",
        [*hyper.sources, hyper, *peer.sources, peer, *together, *isolated],
        targets,
        rounds=15,
        plots=[
            Plot("Median latency at 1 connection", drawn, [P50]),
            Plot(f"Requests/s at {measure.CONNECTIONS} connections", drawn, [RATE]),
        ],
    )


def large(subjects: Subjects, seconds: int = 1) -> Scenario:
    method = partial(measure.latency, body=make_body(8 << 20), seconds=seconds)
    hyper = _hyper(subjects, method)
    one = counted(subjects.dlf, 1, method)
    many = [counted(subject, STAGES, method) for subject in (subjects.dlf, subjects.dlf_isolated)]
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

    dlf = counted(subjects.dlf, 1, method)

    def rows(subject: Subject, method: Method) -> tuple[Case, Case, Derived, Derived]:
        one, many = counted(subject, 1, method), counted(subject, STAGES, method)
        return (
            one,
            many,
            Derived(f"{one.label}, less {dlf.label}", (one, dlf), difference),
            Derived(
                f"one more {subject.name} stage", (many, one), partial(difference, per=STAGES - 1)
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
        wrk_case("dlf, idle", subjects.dlf, STAGES, measure.idle, once=True),
        wrk_case(
            "mixed, idle", subjects.mixed, len(subjects.mixed.functions), measure.idle, once=True
        ),
    ]
    busy = [
        wrk_case(f"{subject.name}, over a million runs", subject, STAGES, measure.growth, once=True)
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


def _hyper(subjects: Subjects, method: Method) -> Derived:
    runtimes = [wrk_case(f"hyper, {hyper.runtime}", hyper, 0, method) for hyper in subjects.hyper]
    return Derived("best hyper", runtimes, _best)


def _best(rows: Sequence[Figures]) -> Figures:
    """Each column's best figure, whichever row it comes from."""
    return {
        metric: (max if metric is RATE else min)(row[metric] for row in rows) for metric in rows[0]
    }
