"""Writes a stream's results as JSON, and prints them as tables."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from rich.table import Table

from ...daemon.settings import Settings
from ...daemon.terminal import table
from ..report import write_report
from .results import Result
from .streams import Streams


def write_json(
    results: Sequence[Result], streams: Streams, held_out: bool, settings: Settings, path: Path
) -> None:
    write_report(
        settings,
        path,
        held_out=held_out,
        rows={d.name: {"train": len(d.train), "test": len(d.test)} for d in streams.domains},
        orders=streams.orders,
        results=[result.model_dump() for result in results],
    )


def tables(results: Sequence[Result], streams: Streams) -> Iterator[Table]:
    """Make a table for each figure, and then one of the times."""
    names = [domain.name for domain in streams.domains]
    for figure in streams.figures:
        rows = [[*_who(result), *_scores(result, figure)] for result in results]
        yield table(["order", "learner", *names, "mean"], rows, f"{figure} %")
    headers = ["order", "learner", "training s", "cold request ms", "in a batch ms"]
    rows = [[*_who(result), *_times(result)] for result in results]
    yield table(headers, rows, "CPU time (and time on the clock)")


def _who(result: Result) -> list[str]:
    return [result.order or "-", result.learner]


def _scores(result: Result, name: str) -> list[str]:
    figure = result.figures[name]
    mean = f"{100 * figure.mean:4.1f} ± {100 * figure.standard_error:.1f}"
    return [*(f"{100 * share:4.1f}" for share in figure.by_domain.values()), mean]


def _times(result: Result) -> list[str]:
    shares = [test.each for test in result.tests.values()]
    pairs = [
        (result.training.cpu, result.training.wall),
        (1000 * result.cold.cpu, 1000 * result.cold.wall),
        (1000 * fmean(each.cpu for each in shares), 1000 * fmean(each.wall for each in shares)),
    ]
    return [f"{cpu:,.0f} ({wall:,.0f})" for cpu, wall in pairs]
