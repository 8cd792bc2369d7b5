import itertools
import random
import signal
import threading
from unittest import mock

import httpx
import pytest

from everlearn.daemon import EverlearnError
from support.daemon import VECTORS
from support.data import queries, scores
from support.history import LABELS, History
from support.traps import sprung, start_trapped

MEMORY = {"exact_limit": 100}
EXACT = {"exact_limit": 10_000, "unlabeled_capacity": 0}
SETTINGS = VECTORS | {
    "memory__exact_limit": MEMORY["exact_limit"],
    "learner__checkpoint_interval": 0.01,
    "ledger__scrub_deadline": 0.05,
}
# The points that a kill is drawn from: about as many as a few runs of the stage have.
POINTS = {
    "checkpoint": 120,
    "scrub": 500,
    "index": 2000,
    "sweep": 20_000,
    "commit": 30_000,
    "start": 20_000,
}


def load_until_killed(daemon, history, generator):
    """Returns the events that were sent and not acknowledged."""
    for turn in range(2000):
        remembered = turn % 4 == 3
        events = [history.new_example(False)] if remembered else history.events(30)
        try:
            if remembered:
                daemon.client.predict(events[0], remember=True)
            else:
                assert daemon.client.learn(events)["accepted"] == len(events)
            history.record(events)
            events = []
            if generator.random() < 0.25:  # soft targets are saved only once they have caught up
                daemon.client.settle()
        except EverlearnError:
            return events
    raise AssertionError("the daemon was never killed")


def crash(daemon, history, stage, generator):
    """Returns the events in doubt, and where the kill fell."""
    if stage == "outside":
        kill = daemon.start().process.send_signal
        threading.Timer(generator.random(), kill, [signal.SIGKILL]).start()
        in_doubt = load_until_killed(daemon, history, generator)
    else:
        start_trapped(daemon, stage, generator.randint(2, POINTS[stage]))
        try:
            daemon.attach()
        except (AssertionError, httpx.HTTPError):  # killed as it started
            in_doubt = []
        else:
            in_doubt = load_until_killed(daemon, history, generator)
    assert daemon.process.wait(60) == -signal.SIGKILL
    assert (sprung(daemon) is None) == (stage == "outside")
    drafts = [path.name for path in daemon.state_dir.glob("*.part")]
    return in_doubt, " > ".join([stage, *(sprung(daemon) or [])[:2], *drafts])


def answers_beside_a_fresh_engine(daemon, history, make_engine, memory):
    asked = queries(60, LABELS, spread=4, top_k=100)  # far from any label, so that scores can tell
    with make_engine(memory=memory) as fresh:
        fresh.learn(history.stored.values())
        fresh.settle()
        ours, theirs = daemon.client.predict(asked), fresh.predict(asked)
    assert sum(reply["confidence"] < 0.95 for reply in theirs) > 5
    agreed = sum(a["label"] == b["label"] for a, b in zip(ours, theirs, strict=True))
    ours, theirs = scores(ours), scores(theirs)
    assert ours.keys() == theirs.keys()
    return agreed / len(asked), max(abs(ours[key] - theirs[key]) for key in ours)


@pytest.mark.parametrize("kills", [3, pytest.param(50, marks=pytest.mark.benchmark)])
def test_a_kill_at_any_point_loses_nothing_and_undoes_no_erasure(make_daemon, make_engine, kills):
    generator, history = random.Random(kills), History(kills, size=400)
    daemon = make_daemon(**SETTINGS)
    daemon.start().client.learn(first := history.events(400))
    history.record(first)
    for number, stage in zip(range(kills), itertools.cycle([*POINTS, "outside"])):
        daemon.stop(signal.SIGKILL)
        in_doubt, place = crash(daemon, history, stage, generator)

        daemon.start().client.settle()
        assert [line for line in daemon.logs() if line["level"] != "info"] == []
        history.check_ledger(daemon.state_dir, in_doubt)
        history.check_erased(daemon.state_dir)
        assert daemon.metric("soft_targets")
        # With soft targets or a partitioned index, the promise is that labels agree.
        agreement, gap = answers_beside_a_fresh_engine(daemon, history, make_engine, MEMORY)
        print(f"Killed in {place}: {agreement:.1%} of labels agree, scores within {gap:.6f}.")
        assert agreement >= 0.95

        if number % 10 == 9 or number == kills - 1:  # with neither, it is that scores are equal
            daemon.stop(signal.SIGKILL)
            exact = {f"memory__{name}": value for name, value in EXACT.items()}
            with mock.patch.dict(daemon.settings, exact):
                daemon.start().client.settle()
            assert answers_beside_a_fresh_engine(daemon, history, make_engine, EXACT)[1] < 2e-6
