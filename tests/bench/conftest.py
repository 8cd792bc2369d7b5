import json
import sys

import pytest

from everlearn.bench import cli
from everlearn.daemon import terminal
from support.data import clusters, without


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    """An empty EVERLEARN_DATA_DIR, working folder and cache for each test."""
    (folder := tmp_path / "data").mkdir()
    monkeypatch.setenv("EVERLEARN_DATA_DIR", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return folder


@pytest.fixture
def write_set(data_dir):
    def write(name, train, test):
        (data_dir / name).mkdir(exist_ok=True)
        for part, rows in (("train", train), ("test", test)):
            (data_dir / name / f"{part}.jsonl").write_text("\n".join(map(json.dumps, rows)))

    return write


@pytest.fixture
def blobs(write_set):
    """The set `blobs`: four clear clusters of vectors, with 60 examples each to learn."""
    write_set("blobs", without("id", clusters(240)), without("id", clusters(40, seed=1)))


@pytest.fixture
def bench(monkeypatch, capsys):
    """Runs a command in this process, and returns what it printed on both streams."""
    monkeypatch.setattr(terminal.out, "_width", 120)

    def run(command, status=0):
        monkeypatch.setattr(sys, "argv", ["everlearn-bench", *command.split()])
        with pytest.raises(SystemExit) as end:
            cli.main()
        printed = capsys.readouterr()
        assert end.value.code == status, printed.err
        return printed

    return run
