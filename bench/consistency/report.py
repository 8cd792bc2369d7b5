"""Shows the results as a table, and as curves of the validation error."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter
from rich.table import Table

from ...daemon import terminal
from ...daemon.observe.logs import printable
from ..plots import DPI, STYLE
from ..results import Spread
from ..storage import replacing
from .results import Result

_COLORS = {"supervised": "#6f7480", "pi": "#0b5fc0", "temporal": "#0f9470"}
_TICKS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)


def _grouped(results: Sequence[Result]) -> dict[float, dict[str, list[Result]]]:
    """Give the seeds' results, by the share of random labels and then by learner."""
    groups: dict[float, dict[str, list[Result]]] = {}
    for each in results:
        groups.setdefault(each.protocol.random_labels, {}).setdefault(each.learner, []).append(each)
    return groups


def _title(name: str, random_labels: float) -> str:
    return printable(f"{name}, {random_labels:.0%} random labels" if random_labels else name)


def tables(name: str, results: Sequence[Result]) -> list[Table]:
    tested = "validation" if results[0].test_error is None else "test"
    cost = "ms a step" if results[0].steps else "CPU seconds"
    headers = ["learner", f"{tested} error %", "error cut", cost]
    return [
        terminal.table(
            headers,
            [_row(runs, learners.get("supervised")) for runs in learners.values()],
            _title(name, share),
        )
        for share, learners in _grouped(results).items()
    ]


def _row(runs: list[Result], baseline: list[Result] | None) -> list[str]:
    error = Spread.of(run.error for run in runs)
    before = fmean(run.error for run in baseline) if baseline else 0
    cost = fmean(1000 * run.seconds / run.steps if run.steps else run.seconds for run in runs)
    cut = f"{1 - error.mean / before:.0%}" if before and runs is not baseline else ""
    return [runs[0].learner, error.percent(".2f"), cut, f"{cost:,.1f}"]


def write_plot(name: str, results: Sequence[Result], along: str, path: Path) -> None:
    groups = _grouped(results)
    with matplotlib.rc_context(STYLE), replacing(path) as file:
        figure = Figure(figsize=(7, 3.6 * len(groups)), dpi=DPI, layout="constrained")
        for place, (share, learners) in enumerate(groups.items(), 1):
            axes = figure.add_subplot(len(groups), 1, place, title=_title(name, share))
            for runs in learners.values():
                _curve(axes, runs)
            _frame(axes, along)
        _note(figure, len({each.seed for each in results}))
        figure.savefig(file, format="png")


def _curve(axes: Axes, runs: list[Result]) -> None:
    places, color = [point.at for point in runs[0].curve], _COLORS[runs[0].learner]
    errors = np.array([[point.validation_error for point in run.curve] for run in runs])
    errors = errors.clip(min=_TICKS[0] / 2)  # a logarithmic axis has no 0
    axes.fill_between(places, errors.min(0), errors.max(0), color=color, alpha=0.16, linewidth=0)
    marker = "o" if len(places) == 1 else None
    axes.plot(places, errors.mean(0), color=color, lw=2, marker=marker, label=runs[0].learner)


def _frame(axes: Axes, along: str) -> None:
    axes.set(yscale="log", xlabel=along, ylabel="Validation error")
    limits = axes.get_ylim()
    axes.set(yticks=_TICKS, ylim=limits, xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0 if limits[0] > 0.005 else 1))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(axis="y", which="minor", left=False)
    axes.grid(axis="y")
    axes.legend(frameon=False)


def _note(figure: Figure, seeds: int) -> None:
    if seeds > 1:
        note = f"Means of {seeds} runs, with bands from the best to the worst."
        figure.supxlabel(note, fontsize=8.5, color="#6f7480")
