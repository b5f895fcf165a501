"""Ticks, warm Python, programs on the node's host, and metrics."""

from collections.abc import Callable, Sequence
from functools import partial

from .. import build, measure, nearby
from ..load import SMALL
from ..model import Case, Derived, Figures, Metric, Row, Scenario, Target
from ..subjects import Subjects, Tactus
from .rows import P50, P99, RATE, STAGES, counted, difference, full_flood

FRAME = 25_000_000
SPIN_US = 1000
EACH = Metric.EACH_US


def tick(subjects: Subjects, seconds: int = 5) -> Scenario:
    burn = subjects.burn

    def case(label: str, name: str, method: Callable[[Tactus, int], Figures]) -> Case:
        files = (*burn.files, build.GENERATOR, build.TICKS)
        programs = (*burn.programs, "stress-ng", "cyclictest")
        return Case(label, name, files, programs, partial(method, burn, seconds))

    bare = case("cyclictest", "cyclictest", nearby.cyclictest)
    ours = case("a strict interval", "dlf", nearby.ticks)
    return Scenario(
        "tick",
        f"How late a handler starts at 1 kHz, for {seconds} s beside the load of `strict`.",
        [bare, ours],
        [Target(P99, ours, "≤", 2, over=bare), full_flood(bare), full_flood(ours)],
        rounds=5,
    )


def python(subjects: Subjects, seconds: int = 1) -> Scenario:
    both = (subjects.python, subjects.dlf)
    latency = partial(measure.latency, body=SMALL, seconds=seconds)
    over_http = [counted(subject, 1, latency) for subject in both]
    added = [Derived("Python adds, over HTTP", over_http, partial(difference, metric=EACH))]
    rows: list[Row] = [*over_http]
    for label, size in (("64 bytes", 64), ("8 MiB", 8 << 20)):
        pair = [_trip(f"{each.name}, attached, {label}", each, size, 0, seconds) for each in both]
        rows += pair
        added.append(Derived(f"Python adds, attached, {label}", pair, _longer))
    return Scenario(
        "python",
        f"One stage that edits the body in place, for {seconds} s: with 64 bytes over HTTP, and"
        " from an attached program that does not spin, where no copy hides the stage.",
        [*rows, *added],
        [Target(EACH, row, "<", 40) for row in added],
        rounds=7,
    )


def local(subjects: Subjects, seconds: int = 1) -> Scenario:
    dlf = subjects.dlf
    spinning = _trip("invoke, spinning", dlf, 64, SPIN_US, seconds)
    one, eight = (
        _attached(label, dlf, partial(nearby.frames, dlf, FRAME, count, seconds))
        for label, count in (("a frame to 1 subscriber", 1), ("a frame to 8 subscribers", 8))
    )
    return Scenario(
        "local",
        f"Attached programs, for {seconds} s: 64 bytes through one stage, and a frame of 25 MB from"
        " the start of its writing until the last subscriber has touched its first and last bytes.",
        [spinning, _trip("invoke, sleeping", dlf, 64, 0, seconds), one, eight],
        [Target(Metric.ROUND_TRIP_US, spinning, "<", 5), Target(P50, eight, "≤", 1.2, over=one)],
        rounds=7,
    )


def metrics(subjects: Subjects, seconds: int = 1) -> Scenario:
    dlf = subjects.dlf
    off, on = (
        Case(
            label,
            dlf.name,
            dlf.files,
            ("wrk", *dlf.programs),
            partial(nearby.watched, dlf, STAGES, is_on, seconds),
        )
        for label, is_on in (("no histograms", False), ("histograms, and scrapes", True))
    )
    return Scenario(
        "metrics",
        f"The load of `chain` for {seconds} s, with ten scrapes a second or with none.",
        [off, on],
        [Target(RATE, on, "≥", 0.97, over=off)],
        rounds=15,
    )


def _trip(label: str, subject: Tactus, size: int, spin_us: int, seconds: int) -> Case:
    return _attached(label, subject, partial(nearby.round_trip, subject, size, spin_us, seconds))


def _attached(label: str, subject: Tactus, method: Callable[[], Figures]) -> Case:
    programs = (*subject.programs, nearby.timer(subject))
    return Case(label, subject.name, subject.files, programs, method)


def _longer(rows: Sequence[Figures]) -> Figures:
    longer, shorter = (row[Metric.ROUND_TRIP_US] for row in rows)
    return {EACH: longer - shorter}
