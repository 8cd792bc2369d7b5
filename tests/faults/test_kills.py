import itertools
import random
import signal
import threading
from collections import Counter

import httpx
import pytest

from everlearn.daemon import EverlearnError
from support.daemon import VECTORS
from support.data import queries, scores
from support.history import LABELS, History
from support.traps import sprung, start_trapped

MEMORY = {"exact_limit": 100}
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


@pytest.mark.parametrize("kills", [3, pytest.param(50, marks=pytest.mark.benchmark)])
def test_a_kill_at_any_point_loses_nothing_and_undoes_no_erasure(make_daemon, make_engine, kills):
    generator, history = random.Random(kills), History(kills, size=400)
    daemon, asked = make_daemon(**SETTINGS), queries(60, LABELS, spread=4, top_k=100)
    daemon.start().client.learn(first := history.events(400))
    history.record(first)
    places, gaps = Counter(), []
    for stage in itertools.islice(itertools.cycle([*POINTS, "outside"]), kills):
        daemon.stop(signal.SIGKILL)
        in_doubt, place = crash(daemon, history, stage, generator)
        places[place] += 1

        daemon.start().client.settle()
        assert [line for line in daemon.logs() if line["level"] != "info"] == []
        history.check_ledger(daemon.state_dir, in_doubt)
        history.check_erased(daemon.state_dir)
        assert daemon.metric("soft_targets")
        with make_engine(memory=MEMORY) as fresh:
            fresh.learn(history.stored.values())
            fresh.settle()
            ours, theirs = (scores(each.predict(asked)) for each in (daemon.client, fresh))
        assert sum(0.05 < probability < 0.95 for probability in theirs.values()) > 10
        # With soft targets and a partitioned index, the promise is agreement and not equality.
        assert ours == pytest.approx(theirs, abs=0.05)
        gaps.append(max(abs(ours[key] - theirs[key]) for key in ours))
    print(*(f"{count} in {place}" for place, count in sorted(places.items())), sep="\n")
    print(f"Equal scores after {gaps.count(0)} kills. The largest difference: {max(gaps):.6f}.")
