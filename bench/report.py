"""Results as Markdown and as JSON."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from .model import Case, Figures, Metric
from .runner import Result


def figures_markdown(result: Result) -> str:
    """Rows that share no figure with their neighbours get a table of their own."""
    parts = [f"## {result.scenario.name}", result.scenario.summary]
    for _, group in groupby(result.table.items(), key=lambda item: next(iter(item[1]))):
        rows = dict(group)
        columns = [metric for metric in Metric if any(metric in row for row in rows.values())]
        lines = (
            [row.label if isinstance(row, Case) else f"*{row.label}*"]
            + [metric.format(figures[metric]) if metric in figures else "" for metric in columns]
            for row, figures in rows.items()
        )
        parts.append(_table(["Case", *(metric.heading for metric in columns)], lines, labels=1))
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
        "figures": {row.label: _keyed(figures) for row, figures in result.table.items()},
        "rounds": {row.label: list(map(_keyed, rounds)) for row, rounds in result.rounds.items()},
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
