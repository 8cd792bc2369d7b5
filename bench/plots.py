"""Draws accuracy curves: a panel for each data set and schedule, and a line for each learner."""

import itertools
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from ..daemon.observe.logs import printable
from .results import Run, Spread, grouped
from .storage import replacing

_COLORS = {
    "ridge": "#0b5fc0",
    "knn": "#4fb0e0",
    "ensemble": "#0f9470",
    "tanh": "#c06ba5",
    "softmax": "#dd9400",
    "vw-words": "#d0451b",
    "vw-vectors": "#8a4b2a",
    "river-nb": "#6f7480",
}
_FULL_NAMES = {  # for a plot of one panel, which has the room
    "vw-words": "Vowpal Wabbit, words",
    "vw-vectors": "Vowpal Wabbit, encodings",
    "river-nb": "River, naive Bayes",
}
_SPARE_COLORS = ("#6a3fb5", "#7d8c00", "#d12d6c", "#00767f", "#222222")
_INK = "#33373d"
STYLE: Any = {
    "text.parse_math": False,  # a user's names are text, even with a dollar sign in them
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#b8bcc4",
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.axisbelow": True,
    "figure.constrained_layout.h_pad": 0.1,
    "figure.constrained_layout.w_pad": 0.1,
    "grid.color": "#e6e8ec",
    "ytick.left": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
}
DPI = 120
_LABEL_GAP = 0.062  # of a panel's height


def draw(runs: Sequence[Run], seen_only: bool) -> Figure:
    """Draw the curves. With `seen_only`, a point counts only the labels that have come so far."""
    panels = grouped(runs)
    spare = itertools.cycle(_SPARE_COLORS)
    colors = {n: _COLORS.get(n) or next(spare) for n in dict.fromkeys(r.learner for r in runs)}
    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    size = (9, 4.8) if len(panels) == 1 else (11.5, 3.4 * rows + 0.3)
    figure = Figure(figsize=size, dpi=DPI, layout="constrained")
    for place, ((data, schedule), learners) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, place + 1, title=printable(f"{data}, {schedule}"))
        ends = {
            name: _curve(axes, each, colors[name], seen_only) for name, each in learners.items()
        }
        for name, height in _apart(ends).items():
            shown = _FULL_NAMES.get(name, f"everlearn {name}") if len(panels) == 1 else name
            text = f"{fmean(run.accuracy for run in learners[name]):.1%}  {shown}"
            style: Any = {"color": colors[name], "va": "center", "weight": "bold"}
            axes.text(1.025, height, text, transform=axes.get_yaxis_transform(), **style)
        _frame(axes, max(run.curve[-1].examples for each in learners.values() for run in each))
        if place % columns == 0:
            axes.set_ylabel(
                f"Accuracy on {'the labels seen so far' if seen_only else 'all labels'}"
            )
    seeds = len({run.seed for run in runs})
    bands = f"Means of {seeds} runs, with bands of one standard deviation. " if seeds > 1 else ""
    note = f"{bands}The figures give the final accuracy on the whole test set."
    figure.supxlabel(note, fontsize=8.5, color="#6f7480")
    return figure


def write_plot(runs: Sequence[Run], seen_only: bool, path: Path) -> None:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(), replacing(path) as file:
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        draw(runs, seen_only).savefig(file, format="png")


def _curve(axes: Axes, runs: Sequence[Run], color: str, seen_only: bool) -> float:
    """Draw the mean over seeds with its band, and return where it ends."""
    places, spreads = [], []
    for points in zip(*(run.curve for run in runs), strict=True):
        values = [point.seen_accuracy if seen_only else point.accuracy for point in points]
        if known := [value for value in values if value is not None]:
            places.append(points[0].examples)
            spreads.append(Spread.of(known))
    means = np.array([each.mean for each in spreads])
    band = np.array([each.deviation or 0 for each in spreads])
    axes.fill_between(places, means - band, means + band, color=color, alpha=0.16, linewidth=0)
    marker = "o" if len(places) == 1 else None
    axes.plot(places, means, color=color, linewidth=2, marker=marker, clip_on=False)
    return float(means[-1])


def _frame(axes: Axes, examples: int) -> None:
    axes.set(xlim=(0, examples), ylim=(0, 1.02), xlabel="Examples learned")
    axes.grid(axis="y")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _apart(heights: dict[str, float]) -> dict[str, float]:
    """Move the lines' labels, in their order, so that none covers another or leaves the panel."""
    names = sorted(heights, key=heights.__getitem__)
    moved, ceiling, floor = {}, 1.0, 0.0
    for name in reversed(names):
        moved[name] = min(heights[name], ceiling)
        ceiling = moved[name] - _LABEL_GAP
    for name in names:
        moved[name] = max(moved[name], floor)
        floor = moved[name] + _LABEL_GAP
    return moved
