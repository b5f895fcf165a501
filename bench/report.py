"""Results as Markdown and as JSON."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from .model import Case, Figures, Metric, Plot, Row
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
TARGETS_HEADER = ("Scenario", "Figure", "Target", "Measured", "Result")
# A page folds a longer table away.
LONG_TABLE = 30


def figures_markdown(result: Result, images: Sequence[tuple[Plot, str]] | None = None) -> str:
    """For a terminal; or for a page, given each plot's link."""
    rounds = max(map(len, result.rounds.values()), default=0)
    method = f" Medians of {rounds} rounds, with ranges in brackets." if rounds > 1 else ""
    parts, caption = [result.scenario.summary + method], ""
    for rows in tables(result):
        if rows[0].caption != caption:
            parts.append(caption := rows[0].caption)
        for plot, link in images or ():
            if next(row for row in plot.rows if row.shown and row in result.table) in rows:
                parts.append(f"![{plot.title}]({link})")
        text = _figures_table(result, rows)
        if images is not None and len(rows) > LONG_TABLE:
            text = f"<details><summary>All {len(rows)} rows</summary>\n\n{text}\n\n</details>"
        parts.append(text)
    parts.append("\n".join(f"- {case.label}: {text}" for case, text in result.remarks.items()))
    return "\n\n".join(filter(None, parts))


def tables(result: Result) -> list[list[Row]]:
    """Neighbours share a table if they have the same caption and the same first figure."""
    figures = result.table
    shown = (row for row in figures if row.shown)
    groups = groupby(shown, key=lambda row: (row.caption, next(iter(figures[row]))))

    def rank(row: Row) -> list[float]:
        return [-figures[row].get(metric, 0) for metric in result.scenario.ranked_by]

    return [sorted(rows, key=rank) for _, rows in groups]


def target_lines(result: Result) -> list[list[str]]:
    return [
        [
            result.scenario.name,
            target.claim,
            f"{target.relation} {target.format(target.limit)}",
            "" if (figure := target.figure(result.table)) is None else target.format(figure),
            target.verdict(result.table),
        ]
        for target in result.scenario.targets
    ]


def targets_markdown(lines: Iterable[Sequence[str]]) -> str:
    return _table(TARGETS_HEADER, lines, numbers=range(2, len(TARGETS_HEADER)))


def as_json(result: Result) -> dict[str, object]:
    return {
        "summary": result.scenario.summary,
        "rows": [
            {
                "label": row.label,
                "caption": row.caption,
                "figures": _keyed(figures),
                "rounds": list(map(_keyed, result.rounds.get(row, ()))),
            }
            for row, figures in result.table.items()
        ],
        "remarks": [{"label": case.label, "text": text} for case, text in result.remarks.items()],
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


def _figures_table(result: Result, rows: Sequence[Row]) -> str:
    metrics = [metric for metric in Metric if any(metric in result.table[row] for row in rows)]
    notes = list(dict.fromkeys(heading for row in rows for heading in row.notes))
    is_mixed = any(isinstance(row, Case) for row in rows)
    lines = (
        [
            f"*{row.label}*" if is_mixed and not isinstance(row, Case) else row.label,
            *(_cell(result, row, metric) for metric in metrics),
            *(row.notes.get(heading, "") for heading in notes),
        ]
        for row in rows
    )
    header = ["Case", *(metric.heading for metric in metrics), *notes]
    return _table(header, lines, numbers=range(1, 1 + len(metrics)))


def _cell(result: Result, row: Row, metric: Metric) -> str:
    if metric not in result.table[row]:
        return ""
    figure = metric.format(result.table[row][metric])
    values = [figures[metric] for figures in result.rounds.get(row, ())]
    if metric not in RANGED or len(values) < 2:
        return figure
    return f"{figure} ({metric.number(min(values))}–{metric.number(max(values))})"


def _keyed(figures: Figures) -> Mapping[str, float]:
    return {metric.name.lower(): value for metric, value in figures.items()}


def _table(header: Sequence[str], lines: Iterable[Sequence[str]], numbers: range) -> str:
    """Padded to read well as text. The columns of `numbers` align right."""
    columns = []
    for index, cells in enumerate(zip(header, *lines, strict=True)):
        width = max(map(len, cells))
        align, rule = (">", ":".rjust(width, "-")) if index in numbers else ("<", "-" * width)
        heading, *body = (f"{cell:{align}{width}}" for cell in cells)
        columns.append([heading, rule, *body])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
