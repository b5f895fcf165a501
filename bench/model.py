"""What a scenario is made of: cases to measure, rows derived from them, and targets."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from pathlib import Path
from statistics import median
from typing import Literal

from .processes import Word


class Metric(Enum):
    """A column. Its name in lower case is its key in JSON."""

    TACTUS_US = "Tactus", "µs", 0
    BARE_US = "Bare", "µs", 0
    RATIO = "Ratio", "×", 1
    TACTUS_GROWTH = "Tactus grows", "×", 1
    BARE_GROWTH = "Bare grows", "×", 1
    EXCESS = "Beyond the work", "×", 2
    ASKED = "Events/s of each", "", 0
    STRICT_MS = "Strict", "ms", 2
    STRICT_DEVIATION_MS = "Strict, deviation", "ms", 2
    BEST_EFFORT_MS = "Best effort", "ms", 2
    BEST_EFFORT_DEVIATION_MS = "Best effort, deviation", "ms", 2
    CALLS_K = "Calls in 5 minutes", "k", 0
    STEADY = "Steady at, a second", "", 0
    QUEUES = "Queues at", "", 0
    BURST_S = "Until the last reply", "s", 2
    IDLE_PERCENT = "The idle host's share", "%", 0
    EVENTS = "Events/s", "", 0
    FRAME_MS = "A frame", "ms", 1
    FRAMES = "Frames/s", "", 0
    MEAN_US = "Mean", "µs", 0
    P50_US = "p50", "µs", 0
    P90_US = "p90", "µs", 0
    ROUND_TRIP_US = "Round trip", "µs", 1
    EACH_US = "Each", "µs", 2
    P99_US = "p99", "µs", 0
    P999_US = "p99.9", "µs", 0
    WORST_US = "Worst", "µs", 0
    NOT_200 = "Not 200", "", 0
    UNDELIVERED = "Lost", "", 0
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
        gap = " " if self.unit not in ("", "×", "k") else ""
        return f"{self.number(value)}{gap}{self.unit}"

    def over_rounds(self, values: Sequence[float]) -> float:
        """The median, but for the figures where it would hide the one round that matters."""
        if self in (Metric.NOT_200, Metric.FAILED, Metric.MISSED, Metric.UNDELIVERED):
            return sum(values)
        return max(values) if self is Metric.WORST_US else median(values)


Figures = Mapping[Metric, float]


@dataclass(frozen=True, eq=False)
class Row:
    label: str
    _: KW_ONLY
    caption: str = ""  # of the table that it is in
    notes: Mapping[str, str] = field(default_factory=dict)  # cells of text, by their headings
    shown: bool = True  # False if it is there only for other rows to be worked out from


@dataclass(frozen=True, eq=False)
class Case(Row):
    """A row that is measured. `measure` starts and stops whatever it needs."""

    subject: str
    files: Sequence[Path]
    programs: Sequence[Word]
    measure: Callable[[], Figures]
    once: bool = False  # True to measure in the first round alone
    remark: Callable[[], str] | None = None  # for the report, if the case was measured


@dataclass(frozen=True, eq=False)
class Derived(Row):
    """A row that is worked out from the medians of earlier rows."""

    sources: Sequence[Row]
    combine: Callable[[Sequence[Figures]], Figures]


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
class Plot:
    """A bar for each row and metric; or with `along`, a line for each metric."""

    title: str
    rows: Sequence[Row]
    metrics: Sequence[Metric]  # of one unit
    along: Metric | None = None
    most: int | None = None  # to draw only so many rows, from the top of their table


@dataclass(frozen=True)
class Scenario:
    name: str
    summary: str
    rows: Sequence[Row]
    targets: Sequence[Target]
    rounds: int  # unless the command line gives a number
    # Holds what its cases share, until the last round is over.
    shared: ExitStack = field(default_factory=ExitStack)
    plots: Sequence[Plot] = ()
    ranked_by: Sequence[Metric] = ()  # a table that has one of these has its highest first

    def cases(self, only: Sequence[str] | None = None) -> list[Case]:
        cases = (row for row in self.rows if isinstance(row, Case))
        return [case for case in cases if not only or case.subject in only]
