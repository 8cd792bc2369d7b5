import json
import sys
from pathlib import Path

import pytest

from everlearn.bench.errors import BenchError
from everlearn.bench.soak import Sample, judge, soak

MIB = 2**20
STEADY = Sample(0, 0, 0, 600 * MIB, 10 * MIB, 0, 13, 4, 500)


def growing(marker_bytes=0, **rises):
    """What is judged to grow when each of 100 samples is so much above the one before."""
    samples = [
        STEADY._replace(**{name: getattr(STEADY, name) + n * rise for name, rise in rises.items()})
        for n in range(100)
    ]
    return [growth.name for growth in judge(samples, marker_bytes) if not growth.flat]


@pytest.mark.parametrize(
    ("field", "rise", "name"),
    [
        ("resident_bytes", MIB / 2, "Resident memory"),
        ("folder_bytes", MIB / 50, "Ledger"),
        ("log_bytes", MIB, "Write-ahead log"),
        ("open_files", 0.1, "Open files"),
        ("threads", 0.05, "Threads"),
        ("series", 1, "Metric series"),
    ],
)
def test_a_slow_leak_is_named(field, rise, name):
    (found,) = growing(**{field: rise})
    assert found.startswith(name)


def test_markers_are_not_a_leak_and_hide_none():
    assert not growing(99 * 30_000, erasures=1000, folder_bytes=30_000)
    assert growing(99 * 30_000, erasures=1000, folder_bytes=60_000)


def test_warming_up_and_a_single_peak_are_not_growth():
    samples = [STEADY._replace(resident_bytes=300 * MIB)] * 20 + [STEADY] * 79
    growths = judge([*samples, STEADY._replace(resident_bytes=900 * MIB)], 0)
    assert all(growth.flat for growth in growths)
    assert growths[0].peak == 900


@pytest.mark.integration
@pytest.mark.skipif(sys.platform != "linux", reason="the soak reads /proc")
def test_a_short_soak_holds_the_daemon_at_its_bounds_and_reports_it():
    try:
        soak(minutes=0.2, rate=400, examples=400, out=Path("out"))
        failed = False
    except BenchError as error:  # so short a run may not have warmed up
        failed = "Still growing" in str(error)
    report = json.loads(Path("out/results.json").read_text())
    assert failed != all(growth["flat"] for growth in report["growth"])
    assert (report["examples"]["labeled"], report["memory_keys"]) == (400, 200)
    assert report["samples"][-1]["messages"] == 4800
    assert 20 < report["marker_bytes"] / report["markers"] < 100
    assert [path.name for path in Path("out").iterdir()] == ["results.json"]
