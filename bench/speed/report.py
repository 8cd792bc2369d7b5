"""Writes the figures as JSON and as Markdown, with the machine that gave them."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..report import hardware_of, versions_in_use, write_report
from ..storage import replacing
from .figures import Figure, Missing
from .trial import Trial

HEADERS = ("Figure", "Measured", "Goal", "Met", "Note")

# By their names in /proc/cpuinfo, on x86 and on Arm.
_FEATURES = {
    "AVX2": {"avx2"},
    "AVX-512": {"avx512f"},
    "VNNI": {"avx512_vnni", "avx_vnni"},
    "bf16": {"avx512_bf16", "amx_bf16", "bf16"},
    "AMX": {"amx_tile"},
}
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("OMP_WAIT_POLICY", "TOKENIZERS_PARALLELISM"),
)


def write(trial: Trial, parts: Mapping[str, Sequence[Figure]]) -> None:
    records = {name: list(map(_record, figures)) for name, figures in parts.items()}
    path, versions = trial.out / "results.json", versions_in_use()
    write_report(trial.settings, path, hardware=_machine(trial), parts=records)
    lines = ["# Speed", "", f"`{shlex.join(['everlearn-bench', *sys.argv[1:]])}`", ""]
    lines += [describe(trial), "", ", ".join(map(" ".join, versions.items())) + "."]
    for name, figures in parts.items():
        rows = [HEADERS, ["---"] * len(HEADERS), *map(cells, figures)]
        lines += ["", f"## {name}", "", *map(_markdown_row, rows)]
    with replacing(trial.out / "results.md") as file:
        file.write("\n".join([*lines, ""]).encode())


def describe(trial: Trial) -> str:
    machine = _machine(trial)
    features = [("" if has else "no ") + name for name, has in machine["features"].items()]
    facts = [f"{name}: {machine[name] or 'none'}" for name in ("cores", "threads", "gpu")]
    facts += [f"{name}={value}" for name, value in machine["variables"].items()]
    return (
        f"{machine['processor']} ({', '.join(features) or 'features unknown'}); {', '.join(facts)}."
    )


def cells(figure: Figure) -> list[str]:
    goal = (
        f"{figure.goal.relation} {_number(figure.goal.bound, zeros=False)}" if figure.goal else ""
    )
    if isinstance(figure.value, Missing):
        return [figure.name, "missing", goal, "", figure.value.reason]
    met = {True: "yes", False: "no", None: ""}[figure.met]
    return [figure.name, f"{_number(figure.value)} {figure.unit}".strip(), goal, met, figure.note]


def _number(value: float, zeros: bool = True) -> str:
    """Spell a number whole, or to three digits.

    >>> [_number(12345.6), _number(99.96), _number(2), _number(0.94996), _number(3, False)]
    ['12,346', '100', '2.00', '0.950', '3']
    """
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if zeros else f"{value:.3g}"


def _markdown_row(row: Sequence[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) + " |"


def _record(figure: Figure) -> dict[str, Any]:
    missing = figure.value.reason if isinstance(figure.value, Missing) else None
    return {
        "name": figure.name,
        "value": None if missing else figure.value,
        "unit": figure.unit,
        "goal": figure.goal and figure.goal._asdict(),
        "met": figure.met,
        "note": missing or figure.note,
    }


def _machine(trial: Trial) -> dict[str, Any]:
    features = {}
    with suppress(OSError):
        words = set(Path("/proc/cpuinfo").read_text().split())
        features = {name: bool(flags & words) for name, flags in _FEATURES.items()}
    variables = {name: os.environ[name] for name in _THREAD_VARIABLES if name in os.environ}
    return hardware_of(trial.settings) | {"features": features, "variables": variables}
