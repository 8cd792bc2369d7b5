"""What the tests of the image, the chart and the monitoring share."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm"
FORMS = sorted(path.name.removesuffix("-values.yaml") for path in CHART.glob("ci/*-values.yaml"))


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)} on the PATH")


def run(*command, **options):
    """The command's output. A failure shows what it said."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-6000:]
    return result.stdout


def values_of(form):
    return CHART / "ci" / f"{form}-values.yaml"


def render(form="default", values=None, release="everlearn"):
    """The chart's resources, by kind and name."""
    return _render(form, json.dumps(values or {}), release)


@cache
def _render(form, values, release):
    command = ["helm", "template", release, CHART, "--namespace", "tickets"]
    text = run(*command, "-f", values_of(form), "-f", "-", input=values)
    resources = yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {(r["kind"], r["metadata"]["name"]): r for r in resources if r}


@contextmanager
def running(log, *command):
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print(log.read_text()[-2000:])
