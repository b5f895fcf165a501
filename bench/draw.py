"""Reads a chart as JSON, and prints it as SVG. It runs apart, in a Python with matplotlib."""

import json
import sys
from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

# There is no background, and each of these stands out on a white page and on a black one.
INK = "#767d86"
COLOURS = ("#2f81f7", "#d9730d")
WIDTH_INCHES = 8
BAR_INCHES = 0.24

# Each value comes with its text.
Series = Mapping[str, Sequence[tuple[float, str]]]


def bars(axes: Axes, labels: Sequence[str], series: Series) -> None:
    thickness = 0.8 / len(series)
    for turn, (name, points) in enumerate(series.items()):
        values, texts = zip(*points, strict=True)
        places = [row - 0.4 + (turn + 0.5) * thickness for row in range(len(labels))]
        drawn = axes.barh(places, values, 0.9 * thickness, color=COLOURS[turn], label=name)
        axes.bar_label(drawn, texts, padding=4)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_xticks([])
    axes.margins(x=0.15)
    axes.tick_params(length=0)
    axes.spines["bottom"].set_visible(False)


def lines(axes: Axes, heading: str, places: Sequence[float], unit: str, series: Series) -> None:
    for turn, (name, points) in enumerate(series.items()):
        axes.plot(places, [value for value, _ in points], "o-", color=COLOURS[turn], label=name)
    axes.set(xlabel=heading, yscale="log", xticks=places, xlim=(0, 1.02 * max(places)))
    axes.yaxis.set_major_formatter(f"{{x:,.0f}} {unit}")
    axes.yaxis.set_minor_locator(NullLocator())
    # Whole decades, so that there are always two labels to read the scale from.
    axes.autoscale(axis="y", tight=False)
    axes.grid(axis="y", color=INK, alpha=0.25)


def main() -> None:
    chart = json.load(sys.stdin)
    series, along = chart["series"], chart["along"]
    for group in ("xtick", "ytick", "text"):
        matplotlib.rc(group, color=INK)
    matplotlib.rc("axes", edgecolor=INK, labelcolor=INK, autolimit_mode="round_numbers")
    matplotlib.rc("axes.spines", top=False, right=False)
    # Text stays text, which is small; and the same figures give the same file.
    matplotlib.rc("svg", fonttype="none", hashsalt="tactus")
    matplotlib.rc("font", **{"sans-serif": ["DejaVu Sans", "Helvetica", "Arial"]})

    height = 3.2 if along else 0.6 + BAR_INCHES * len(chart["labels"]) * len(series)
    figure = Figure((WIDTH_INCHES, height), layout="constrained")
    axes = figure.subplots()
    if along:
        lines(axes, along[0], along[1], chart["unit"], series)
    else:
        bars(axes, chart["labels"], series)
    figure.suptitle(chart["title"], x=0.01, ha="left", weight="bold", size="medium")
    if len(series) > 1:
        figure.legend(loc="upper right", ncols=len(series), frameon=False, borderaxespad=0)
    figure.savefig(sys.stdout.buffer, format="svg", transparent=True, metadata={"Date": None})


if __name__ == "__main__":
    main()
