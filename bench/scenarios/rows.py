"""What the scenarios make their rows with."""

from collections.abc import Callable, Sequence
from functools import partial

from ..model import Case, Figures, Metric, Target
from ..pressure import LEAST_OFFERED
from ..subjects import Subject

STAGES = 5
P50 = Metric.P50_US
P99 = Metric.P99_US
RATE = Metric.PER_SECOND

# Measures a subject with a number of stages.
Method = Callable[[Subject, int], Figures]


def wrk_case(label: str, subject: Subject, stages: int, method: Method, once: bool = False) -> Case:
    programs = ("wrk", *subject.programs)
    run = partial(method, subject, stages)
    return Case(label, subject.name, subject.files, programs, run, once)


def counted(subject: Subject, stages: int, method: Method) -> Case:
    label = f"{subject.name}, {stages} {'stage' if stages == 1 else 'stages'}"
    return wrk_case(label, subject, stages, method)


def full_flood(case: Case) -> Target:
    """A slow host, or a node that frees the connections late, holds the flood back."""
    return Target(Metric.OFFERED, case, "≥", LEAST_OFFERED)


def theirs(figure: str) -> dict[str, str]:
    """The note for a figure that a paper reports."""
    return {"Theirs, on their hardware": figure}


def difference(rows: Sequence[Figures], per: int = 1, metric: Metric = P50) -> Figures:
    """Of the first row's p50 and the second's."""
    longer, shorter = rows
    return {metric: (longer[P50] - shorter[P50]) / per}
