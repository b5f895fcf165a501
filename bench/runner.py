"""Runs a scenario's cases in rounds and takes the medians."""

import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from . import build
from .errors import BenchError, NotRun
from .model import Case, Derived, Figures, Row, Scenario, Table


@dataclass(frozen=True)
class Result:
    scenario: Scenario
    rounds: Mapping[Row, Sequence[Figures]]
    table: Table
    remarks: Mapping[Case, str]
    failures: Sequence[str]


def prepare(cases: Sequence[Case]) -> None:
    """Find or build everything now, so that a run neither fails late nor shares with a compiler."""
    programs = {"make", *(str(program) for case in cases for program in case.programs)}
    if missing := sorted(program for program in programs if not shutil.which(program)):
        raise BenchError(f"cannot find {', '.join(missing)}")
    if files := [file for case in cases for file in case.files]:
        build.make(files)


def run(scenario: Scenario, cases: Sequence[Case], rounds: int) -> Result:
    """Give each case one turn a round, so that a slow spell on the machine falls on all alike."""
    samples: dict[Row, list[Figures]] = {case: [] for case in cases}
    remarks: dict[Case, str] = {}
    failures = []
    with scenario.shared:
        for number, case in product(range(1, rounds + 1), cases):
            if case not in samples or (case.once and samples[case]):
                continue
            turn = "once" if case.once else f"{number}/{rounds}"
            print(f"{scenario.name} {turn}: {case.label}", file=sys.stderr)
            try:
                samples[case].append(case.measure())
            except NotRun as reason:
                del samples[case]
                remarks[case] = f"NOT RUN: {reason}."
            except (BenchError, OSError) as error:
                del samples[case]
                # The later lines are logs.
                cause = str(error).partition("\n")[0]
                remarks[case] = f"FAILED: {cause}"
                failures.append(f"{scenario.name}: {case.label}: {cause}")
                print(f"error: {error}", file=sys.stderr)
    remarks |= {case: case.remark() for case in cases if case.remark and case in samples}
    return Result(scenario, samples, _tabulate(scenario, samples), remarks, failures)


def _tabulate(scenario: Scenario, samples: Mapping[Row, Sequence[Figures]]) -> Table:
    medians = {
        row: {metric: metric.over_rounds([each[metric] for each in rounds]) for metric in rounds[0]}
        for row, rounds in samples.items()
    }
    table: dict[Row, Figures] = {}
    for row in scenario.rows:
        if row in medians:
            table[row] = medians[row]
        elif isinstance(row, Derived) and all(source in table for source in row.sources):
            table[row] = row.combine([table[source] for source in row.sources])
    return table
