"""Results as Markdown and as JSON."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from .model import Case, Figures, Metric, Row
from .runner import Result

# The figures that show their range over the rounds. With more, the tables would be too wide.
RANGED = (
    Metric.P50_US,
    Metric.P99_US,
    Metric.PER_SECOND,
    Metric.ACCEPTED,
    Metric.COMPLETED,
    Metric.CROSSING_MB,
    Metric.SLOW_PERCENT,
    Metric.AGREED_MS,
    Metric.FLUSH_US,
)


def figures_markdown(result: Result) -> str:
    """Rows that share no figure with their neighbours get a table of their own."""
    rounds = max(map(len, result.rounds.values()), default=0)
    method = f" Medians of {rounds} rounds, with ranges in brackets." if rounds > 1 else ""
    parts = [f"## {result.scenario.name}", result.scenario.summary + method]
    for _, group in groupby(result.table.items(), key=lambda item: next(iter(item[1]))):
        rows = dict(group)
        columns = [metric for metric in Metric if any(metric in row for row in rows.values())]
        lines = (
            [row.label if isinstance(row, Case) else f"*{row.label}*"]
            + [_cell(result, row, metric) if metric in figures else "" for metric in columns]
            for row, figures in rows.items()
        )
        parts.append(_table(["Case", *(metric.heading for metric in columns)], lines, labels=1))
    if result.remarks:
        parts.append("\n".join(f"- {case.label}: {text}" for case, text in result.remarks.items()))
    return "\n\n".join(parts)


def targets_markdown(results: Sequence[Result]) -> str:
    lines = (
        [
            result.scenario.name,
            target.claim,
            f"{target.relation} {target.format(target.limit)}",
            "" if (figure := target.figure(result.table)) is None else target.format(figure),
            target.verdict(result.table),
        ]
        for result in results
        for target in result.scenario.targets
    )
    header = ["Scenario", "Figure", "Target", "Measured", "Result"]
    return "## Targets\n\n" + _table(header, lines, labels=2)


def as_json(result: Result) -> dict[str, object]:
    return {
        "summary": result.scenario.summary,
        "figures": {row.label: _keyed(figures) for row, figures in result.table.items()},
        "rounds": {row.label: list(map(_keyed, rounds)) for row, rounds in result.rounds.items()},
        "remarks": {case.label: text for case, text in result.remarks.items()},
        "targets": [
            {
                "figure": target.claim,
                "relation": target.relation,
                "limit": target.limit,
                "measured": target.figure(result.table),
                "result": target.verdict(result.table),
            }
            for target in result.scenario.targets
        ],
    }


def _cell(result: Result, row: Row, metric: Metric) -> str:
    figure = metric.format(result.table[row][metric])
    values = [figures[metric] for figures in result.rounds.get(row, ())]
    if metric not in RANGED or len(values) < 2:
        return figure
    return f"{figure} ({metric.number(min(values))}–{metric.number(max(values))})"


def _keyed(figures: Figures) -> dict[str, float]:
    return {metric.name.lower(): value for metric, value in figures.items()}


def _table(header: Sequence[str], lines: Iterable[Sequence[str]], labels: int) -> str:
    """Padded to read well in a terminal. The first `labels` columns align left, the rest right."""
    columns = []
    for index, cells in enumerate(zip(header, *lines, strict=True)):
        width = max(map(len, cells))
        align, rule = ("<", "-" * width) if index < labels else (">", ":".rjust(width, "-"))
        heading, *body = (f"{cell:{align}{width}}" for cell in cells)
        columns.append([heading, rule, *body])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
