"""On a small tmpfs where mounting is allowed, and else under a limit on the size of files."""

import copy
import os
import resource
import shutil
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from everlearn.daemon import Engine, EverlearnError
from support.daemon import VECTORS
from support.data import VECTOR, queries
from support.history import History
from support.waiting import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs tmpfs or prlimit")

KIB = 1024


class Volume:
    def __init__(self, daemon):
        self._folder = daemon.state_dir.parent / "volume"
        self._folder.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", self._folder]
        subprocess.run(mount, capture_output=True, check=True)
        daemon.state_dir = daemon.settings["state_dir"] = self._folder / "state"

    def leave(self, room):
        size = os.statvfs(self._folder)
        (self._folder / "ballast").write_bytes(bytes(size.f_bavail * size.f_frsize - room))

    def clear(self):
        (self._folder / "ballast").unlink()

    def close(self):
        subprocess.run(["umount", "--lazy", self._folder], check=True)


class FileLimit:
    def __init__(self, daemon):
        self._daemon = daemon

    def leave(self, room):
        limits = (room, resource.RLIM_INFINITY)
        resource.prlimit(self._daemon.process.pid, resource.RLIMIT_FSIZE, limits)

    def clear(self):
        with suppress(ProcessLookupError):
            self.leave(resource.RLIM_INFINITY)

    def close(self):
        pass


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Few labelled examples, since tuning is slow, and enough others for files of some size."""
    folder, history = tmp_path_factory.mktemp("prepared"), History(0, size=10_000)
    with Engine(folder, encoder=VECTOR) as engine:
        learn(engine, history, [history.new_example(labeled=n < 60) for n in range(1000)])
        engine.settle()
    return folder, history


@pytest.fixture
def history(prepared):
    return copy.deepcopy(prepared[1])


@pytest.fixture
def daemon(make_daemon):
    return make_daemon(**VECTORS, learner__checkpoint_interval=0.01, ledger__scrub_deadline=0.2)


@pytest.fixture
def disk(daemon, prepared):
    """Under an idle daemon."""
    try:
        disk = Volume(daemon)
    except (OSError, subprocess.CalledProcessError):
        disk = FileLimit(daemon)
    with closing(disk):
        shutil.copytree(prepared[0], daemon.state_dir)
        daemon.start().client.settle()
        yield disk


def learn(calls, history, events):
    calls.learn(events)
    history.record(events)


def errors(daemon):
    assert not any("exception" in line for line in daemon.logs())
    return [line["message"] for line in daemon.logs() if line["level"] == "error"]


def test_a_full_ledger_stops_the_daemon_with_the_remedy_and_loses_nothing(daemon, disk, history):
    disk.leave(600 * KIB)
    with pytest.raises(EverlearnError, match="stopping"):
        for _ in range(1000):
            learn(daemon.client, history, [history.new_example() for _ in range(50)])
    assert len(history.stored) > 1000
    assert daemon.process.wait(60) == 1
    assert "ledger.sqlite cannot be written" in errors(daemon)[-1]
    assert "free space" in errors(daemon)[-1]

    disk.clear()
    learn(daemon.start().client, history, history.events(50))
    history.check_ledger(daemon.state_dir)


def test_a_start_on_a_full_disk_gives_the_remedy(daemon, disk, history):
    if not isinstance(disk, Volume):
        pytest.skip("needs the right to mount a tmpfs")
    assert daemon.stop() == 0
    disk.leave(0)
    assert daemon.launch().process.wait(60) == 1
    assert "free space" in errors(daemon)[-1]
    disk.clear()
    daemon.start()
    history.check_ledger(daemon.state_dir)


def test_a_checkpoint_with_no_room_leaves_the_room_to_the_ledger(daemon, disk, history):
    disk.leave(200 * KIB)
    for failures in (1, 2):
        learn(daemon.client, history, [history.new_example(labeled=False)])
        wait_for(lambda: len(errors(daemon)) >= failures, 60)  # noqa: B023
        daemon.client.settle()
        assert not list(daemon.state_dir.glob("*.part"))
    assert "checkpoint-ridge.safetensors cannot be written" in errors(daemon)[0]
    assert daemon.metric("errors_total", code="checkpoint") >= 2

    disk.clear()
    before = daemon.metric("checkpoint_timestamp_seconds")
    learn(daemon.client, history, [history.new_example(labeled=False)])
    wait_for(lambda: daemon.metric("checkpoint_timestamp_seconds") > before, 60)
    history.check_ledger(daemon.state_dir)


def test_a_scrub_with_no_room_is_reported_and_done_once_there_is(daemon, disk, history):
    (daemon.state_dir / "checkpoint-ridge.safetensors").unlink()  # or the erasure would make room
    disk.leave(250 * KIB)
    learn(daemon.client, history, [{"op": "forget", "id": "id-000007"}])
    wait_for(lambda: daemon.metric("scrub_failing"), 60)
    assert any("Erased data is still on the disk" in each for each in errors(daemon))
    status = daemon.client.status()
    assert status["scrub_pending"] and not status["idle"]
    assert daemon.client.predict(queries(1, spread=0))[0]["label"] == "c0"
    learn(daemon.client, history, [history.new_example()])

    disk.clear()
    daemon.client.settle()
    assert not daemon.metric("scrub_failing")
    history.check_ledger(daemon.state_dir)
    history.check_erased(daemon.state_dir)
