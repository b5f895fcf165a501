"""Many nodes: what a hop costs, how work is shared out, and how fast a deploy spreads."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from .. import build, cluster, measure, spread
from ..cluster import Ends, Spread, SpreadBroker
from ..graphs import ENDS
from ..model import Case, Derived, Figures, Metric, Scenario, Target
from ..subjects import Subject, Subjects
from .rows import P50, P99, RATE, STAGES, counted, difference, wrk_case


def hop(subjects: Subjects, seconds: int = 1) -> Scenario:
    method = partial(measure.latency_and_throughput, seconds=seconds)

    def rows(subject: Subject) -> tuple[Case, Case, Derived]:
        one, many = counted(subject, 1, method), counted(subject, STAGES, method)
        step = partial(difference, per=STAGES - 1)
        return one, many, Derived(f"{subject.name}, a hop and its stage", (many, one), step)

    nats = subjects.nats
    ours, peer = rows(_chain(subjects)), rows(SpreadBroker(nats.name, nats.peer, nats.server))
    return Scenario(
        "hop",
        "A 64-byte body through stages that take turns on two hosts. Latency at 1 connection,"
        f" requests/s at {measure.CONNECTIONS}, for {seconds} s each.",
        [*ours, *peer],
        [Target(P50, ours[2], "≤", 0.5, over=peer[2]), Target(RATE, ours[1], "≥", 2, over=peer[1])],
        rounds=7,
    )


def bulk(subjects: Subjects, seconds: int = 2) -> Scenario:
    def case(label: str, subject: Subject, stages: int, crossings: int) -> Case:
        method = partial(spread.bulk, crossings=crossings, seconds=seconds)
        return wrk_case(f"{subject.name}, {label}", subject, stages, method)

    stream = partial(spread.bare_stream, seconds)
    bare = Case("bare QUIC stream", "quinn", (build.QUIC,), ("ip",), stream)
    cases = [
        case("one way", _ends(subjects), 1, crossings=1),
        case(f"{STAGES} stages, to and fro", _chain(subjects), STAGES, crossings=STAGES + 1),
    ]
    return Scenario(
        "bulk",
        f"1 MiB bodies between two hosts, at {spread.BULK_CONNECTIONS} connections"
        f" for {seconds} s.",
        [bare, *cases],
        [Target(Metric.CROSSING_MB, each, "≥", 0.8, over=bare) for each in cases],
        rounds=7,
    )


def shared_link(subjects: Subjects, seconds: int = 10) -> Scenario:
    strict, carrier = replace(_chain(subjects), settings={"qos": "strict"}), _ends(subjects)

    def case(label: str, upload: spread.Upload | None) -> Case:
        return Case(
            f"{strict.name}, {label}",
            strict.name,
            files=(build.GENERATOR, *strict.files, *carrier.files),
            programs=("wrk", *strict.programs),
            measure=partial(spread.beside_bulk, strict, carrier, upload, seconds),
        )

    idle = case("idle link", None)
    busy = [
        case(f"busy link, sent in {spread.PIECE_KIB} KiB writes", spread.upload_in_pieces),
        case("busy link, sent in one write", spread.upload_whole),
    ]
    return Scenario(
        "shared-link",
        f"A 64-byte body to a strict stage on another host, {spread.STRICT_RATE:,} times a second"
        f" for {seconds} s. Busy: best-effort bodies of {spread.HEAVY_MIB} MiB cross the same link"
        " as fast as they can.",
        [idle, *busy],
        [
            *(Target(P99, each, "≤", 2, over=idle) for each in busy),
            *(Target(Metric.NOT_200, each, "≤", 0) for each in busy),
        ],
        rounds=3,
    )


def balance(subjects: Subjects, seconds: int = 3) -> Scenario:
    method = partial(spread.shares, subjects.dlf, seconds)
    case = _on_nodes("two invokers", subjects, method)
    case = replace(case, files=(build.NAP,))
    fast, slow = spread.NAPS_MS
    return Scenario(
        "balance",
        f"A stage that takes {fast} ms on one host and {slow} ms on another, at {spread.CALLERS}"
        f" connections for {seconds} s.",
        [case],
        [Target(Metric.SLOW_PERCENT, case, "≥", 28), Target(Metric.SLOW_PERCENT, case, "≤", 38)],
        rounds=3,
    )


def agree(subjects: Subjects) -> Scenario:
    case = _on_nodes(f"{spread.CROWD} nodes", subjects, partial(spread.agreement, subjects.dlf))
    return Scenario(
        "agree",
        f"One deploy to {spread.CROWD} nodes on loopback, timed from the start of the command.",
        [case],
        [Target(Metric.AGREED_MS, case, "<", 2000)],
        rounds=3,
    )


def _chain(subjects: Subjects) -> Spread:
    return Spread(subjects.dlf.name, subjects.dlf.binary, subjects.dlf.functions)


def _ends(subjects: Subjects) -> Spread:
    return Ends(subjects.dlf.name, subjects.dlf.binary, (ENDS,))


def _on_nodes(label: str, subjects: Subjects, method: Callable[[], Figures]) -> Case:
    dlf = subjects.dlf
    return Case(label, dlf.name, dlf.files, (*dlf.programs, *cluster.PROGRAMS), method)
