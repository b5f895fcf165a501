"""What a scenario is made of: cases to measure, rows derived from them, and targets."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from statistics import median
from typing import Literal

from .processes import Word


class Metric(Enum):
    """A column. Its name in lower case is its key in JSON."""

    P50_US = "p50", "µs", 0
    ROUND_TRIP_US = "Round trip", "µs", 1
    EACH_US = "Each", "µs", 2
    P99_US = "p99", "µs", 0
    P999_US = "p99.9", "µs", 0
    WORST_US = "Worst", "µs", 0
    NOT_200 = "Not 200", "", 0
    MISSED = "Missed ticks", "", 0
    SENT_US = "Of that, after the writing", "µs", 0
    LATENESS_US = "Sent late, p99", "µs", 0
    PER_SECOND = "Requests/s", "", 0
    ACCEPTED = "Accepted/s", "", 0
    COMPLETED = "Completed/s", "", 0
    OFFERED = "Flood/s", "", 0
    FAILED = "Not 200 or 429", "", 0
    GENERATOR_PERCENT = "Generator's core", "%", 0
    PACKETS = "Round trips/s", "", 0
    CROSSING_MB = "Crossing", "MB/s", 0
    SLOW_PERCENT = "The slow node's share", "%", 1
    DEPLOYED_MS = "Until the deploy returns", "ms", 0
    AGREED_MS = "Until all have answered", "ms", 0
    FLUSH_US = "Write and flush", "µs", 0
    HEALTHY_MS = "Until /healthz", "ms", 0
    ACCEPTING_MS = "Until a 202", "ms", 0
    LOST = "Runs lost", "", 0
    MODULE_KB = "Module", "kB", 1
    PROCESSES = "Processes", "", 0
    PSS_MB = "PSS", "MB", 1
    ARENAS_MB = "Arenas", "MB", 1
    TOTAL_MB = "In all", "MB", 1
    CPU_PERCENT = "Share of a core", "%", 2
    EARLY_RUNS = "Early runs", "", 0
    EARLY_MB = "Early memory", "MB", 1
    LATE_RUNS = "Late runs", "", 0
    LATE_MB = "Late memory", "MB", 1
    MIDWAY_MB = "Midway", "MB", 1
    END_MB = "At the end", "MB", 1
    GROWTH_MB = "Growth", "MB", 2
    EARLY_DISK_MB = "Early store", "MB", 0
    LATE_DISK_MB = "Late store", "MB", 0

    def __init__(self, heading: str, unit: str, decimals: int) -> None:
        self.heading = heading
        self.unit = unit
        self.decimals = decimals

    def number(self, value: float) -> str:
        return f"{value:,.{self.decimals}f}"

    def format(self, value: float) -> str:
        return f"{self.number(value)} {self.unit}".rstrip()

    def over_rounds(self, values: Sequence[float]) -> float:
        """The median, but for the figures where it would hide the one round that matters."""
        if self in (Metric.NOT_200, Metric.FAILED, Metric.MISSED):
            return sum(values)
        return max(values) if self is Metric.WORST_US else median(values)


Figures = Mapping[Metric, float]


@dataclass(frozen=True, eq=False)
class Case:
    """A row that is measured. `measure` starts and stops whatever it needs."""

    label: str
    subject: str
    files: Sequence[Path]
    programs: Sequence[Word]
    measure: Callable[[], Figures]
    once: bool = False  # True to measure in the first round alone
    remark: Callable[[], str] | None = None  # for the report, if the case was measured


@dataclass(frozen=True, eq=False)
class Derived:
    """A row that is worked out from the medians of other rows."""

    label: str
    sources: Sequence[Case]
    combine: Callable[[Sequence[Figures]], Figures]


Row = Case | Derived
Table = Mapping[Row, Figures]

RELATIONS = {"<": operator.lt, "≤": operator.le, "≥": operator.ge}


@dataclass(frozen=True)
class Target:
    """A bound on one figure, or on its ratio to the same figure in the row `over`."""

    metric: Metric
    row: Row
    relation: Literal["<", "≤", "≥"]
    limit: float
    over: Row | None = None

    @property
    def claim(self) -> str:
        rows = f"{self.row.label} ÷ {self.over.label}" if self.over else self.row.label
        return f"{self.metric.heading}: {rows}"

    def format(self, value: float) -> str:
        return f"{value:.2f}×" if self.over else self.metric.format(value)

    def figure(self, table: Table) -> float | None:
        """None if a row that it needs was not run."""
        if self.row not in table or (self.over and self.over not in table):
            return None
        return table[self.row][self.metric] / (table[self.over][self.metric] if self.over else 1)

    def verdict(self, table: Table) -> Literal["met", "MISSED", "not run"]:
        figure = self.figure(table)
        if figure is None:
            return "not run"
        return "met" if RELATIONS[self.relation](figure, self.limit) else "MISSED"


@dataclass(frozen=True)
class Scenario:
    name: str
    summary: str
    rows: Sequence[Row]
    targets: Sequence[Target]
    rounds: int  # unless the command line gives a number
    # Holds what its cases share, until the last round is over.
    shared: ExitStack = field(default_factory=ExitStack)

    def cases(self, only: Sequence[str] | None = None) -> list[Case]:
        cases = (row for row in self.rows if isinstance(row, Case))
        return [case for case in cases if not only or case.subject in only]
