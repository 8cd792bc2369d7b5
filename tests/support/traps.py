"""Makes a forked daemon die or hang at a chosen point of its work. Run as a script, in the fork.

A point is a count of the calls and returns that a stage has made, over all its runs, and of
SQLite's instructions. So it falls inside the stage however busy the machine is.
"""

import itertools
import json
import os
import pkgutil
import signal
import sqlite3
import sys
import threading
from unittest import mock

STAGES = {
    "start": "daemon.runtime.runtime:Runtime.__init__",
    "commit": "daemon.model.model:Model.apply",
    "answer": "daemon.model.model:Model.answer",
    "checkpoint": "memory.folder.checkpoints:write_durably",
    "scrub": "memory.folder.scrub:Scrub._rewrite",
    "index": "memory.index.upkeep:IndexUpkeep.step",
    "sweep": "models.learners.ridge.sweep_job:Sweeps.step",
    "tune": "models.learners.tuning:Tuning.step",
    "train": "models.learners.training:Training.step",
}


def start_trapped(daemon, stage, point, action="kill"):
    """Launch it. The action is kill, hang or raise."""
    variables = {"FORK_PRELUDE": __file__, "FORK_TRAP": json.dumps([stage, point, action])}
    with mock.patch.dict(os.environ, variables):
        return daemon.launch()


def sprung(daemon):
    """The functions of the stage that the trap sprang in, outermost first. None until then."""
    return next((line["trapped_in"] for line in daemon.logs() if "trapped_in" in line), None)


def _set(stage, point, action):
    ticks = itertools.count(1)

    def tick(*_):
        if next(ticks) != point:
            return
        frame, names = sys._getframe(1), []
        while frame.f_code.co_name != "watched":
            names.insert(0, frame.f_code.co_name)
            frame = frame.f_back
        os.write(2, json.dumps({"trapped_in": names}).encode() + b"\n")
        if action == "raise":
            raise MemoryError
        if action == "hang":
            threading.Event().wait()
        os.kill(os.getpid(), signal.SIGKILL)

    def watched(*arguments):
        sys.setprofile(tick)
        try:
            return original(*arguments)
        finally:
            sys.setprofile(None)

    def connect(*arguments, **options):
        connection = plain(*arguments, **options)
        connection.set_progress_handler(lambda: sys.getprofile() and tick(), 200)
        return connection

    place = f"everlearn.{STAGES[stage]}"
    original, plain = pkgutil.resolve_name(place), sqlite3.connect
    mock.patch(place.replace(":", "."), watched).start()
    sqlite3.connect = connect


if "FORK_TRAP" in os.environ:
    _set(*json.loads(os.environ["FORK_TRAP"]))
