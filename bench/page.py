"""docs/performance.md. A scenario owns what is between its marks, and its rows of the targets."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from . import build, procfs, report
from .errors import BenchError
from .model import Plot, Row
from .processes import START_SECONDS, run
from .runner import Result

TARGETS = "targets"
PLOTS = "plots"


@dataclass(frozen=True)
class Page:
    path: Path
    order: Sequence[str]  # of all scenarios, for the targets
    flags: Sequence[str]  # those of this run that change what is measured

    def prepare(self, scenarios: Sequence[str]) -> None:
        """Fail now, and not once the figures are there."""
        for name in (*scenarios, TARGETS):
            self._block(name)
        build.make([build.PLOTTER])

    def write(self, result: Result) -> None:
        name = result.scenario.name
        today = datetime.now(UTC).date()
        command = " ".join(["python3 -m bench", name, *self.flags])
        origin = f"<sub>`{command}` on {today}: {procfs.machine()}.</sub>"
        self._replace(name, f"{report.figures_markdown(result, self._draw(result))}\n\n{origin}")

        _, _, *table = self._block(TARGETS)[1].strip().splitlines()
        old = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table)
        lines = [*(line for line in old if line[0] != name), *report.target_lines(result)]
        ordered = (line for each in self.order for line in lines if line[0] == each)
        self._replace(TARGETS, report.targets_markdown(ordered))

    def _draw(self, result: Result) -> list[tuple[Plot, str]]:
        folder, name = self.path.parent / PLOTS, result.scenario.name
        folder.mkdir(exist_ok=True)
        for old in folder.glob(f"{name}-[0-9].svg"):
            old.unlink()
        ranked = [row for rows in report.tables(result) for row in rows]
        images = []
        for number, plot in enumerate(result.scenario.plots, start=1):
            file = folder / f"{name}-{number}.svg"
            if rows := [row for row in ranked if row in plot.rows][: plot.most]:
                chart = json.dumps(_chart(result, plot, rows)).encode()
                command = (build.PLOTTER, "-I", build.BENCH / "draw.py")
                file.write_bytes(run(*command, stdin=chart, timeout=2 * START_SECONDS))
                images.append((plot, f"{PLOTS}/{file.name}"))
        return images

    def _block(self, name: str) -> re.Match[str]:
        marks = f"<!-- {name} -->", f"<!-- /{name} -->"
        if not (block := re.search("(.*)".join(marks), self.path.read_text(), re.DOTALL)):
            raise BenchError(f"{self.path} lacks {' and '.join(marks)}")
        return block

    def _replace(self, name: str, markdown: str) -> None:
        block = self._block(name)
        before, after = block.string[: block.start(1)], block.string[block.end(1) :]
        self.path.write_text(f"{before}\n\n{markdown}\n\n{after}")


def _chart(result: Result, plot: Plot, rows: Sequence[Row]) -> dict[str, object]:
    """What draw.py reads."""
    figures = [result.table[row] for row in rows]
    return {
        "title": plot.title,
        "unit": plot.metrics[0].unit,
        "labels": [row.label for row in rows],
        "along": plot.along and [plot.along.heading, [each[plot.along] for each in figures]],
        "series": {
            metric.heading: [(each[metric], metric.format(each[metric])) for each in figures]
            for metric in plot.metrics
        },
    }
