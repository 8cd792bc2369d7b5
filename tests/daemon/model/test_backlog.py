import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from everlearn.memory.ledger import stamps
from everlearn.memory.ledger.merge import STEP_ROWS
from support.daemon import VECTORS
from support.data import clusters, queries, scores
from support.model import ask, deliver, learn, open_model, settle
from support.waiting import wait_for

MANY = 4 * STEP_ROWS
EXAMPLES = [each | {"subject": each["label"]} for each in clusters(2 * MANY, labels=2)]
OTHERS = [each for each in EXAMPLES if each["label"] == "c1"]
OWN = [each for each in EXAMPLES if each["label"] == "c0"]
HOUR = 3600 * 10**9
YEAR = 366 * 24 * HOUR


@pytest.mark.parametrize(
    ("event", "left"),
    [
        ({"op": "rename", "label": "c0", "to": "x"}, [each | {"label": "x"} for each in OWN]),
        ({"op": "retire", "label": "c0"}, [each | {"label": None} for each in OWN]),
        ({"op": "forget", "subject": "c0"}, []),
    ],
    ids=["rename", "retire", "forget"],
)
def test_a_bulk_change_goes_in_steps_and_on_after_a_crash(tmp_path, event, left):
    options = {"memory": {"unlabeled_capacity": 0}}
    with open_model(tmp_path / "first", **options) as model:
        learn(model, EXAMPLES)
        learn(model, [event])
        assert MANY - STEP_ROWS <= model.label_counts["c0"] < MANY
        assert not model.status()["idle"]
        shutil.copytree(tmp_path / "first", tmp_path / "crashed")
    with (
        open_model(tmp_path / "crashed", **options) as model,
        open_model(tmp_path / "fresh", **options) as fresh,
    ):
        learn(fresh, OTHERS + left)
        settle(model)
        settle(fresh)
        assert model.status()["examples"] == fresh.status()["examples"]
        assert model.label_counts == fresh.label_counts
        assert scores(ask(model, queries())) == pytest.approx(scores(ask(fresh, queries())))


def test_a_subject_whose_erasure_was_cut_short_leaves_the_disk(tmp_path):
    with open_model(tmp_path) as model:
        learn(model, [each | {"subject": "someone-gone"} for each in OWN])
        learn(model, [{"op": "forget", "subject": "someone-gone"}])
    assert b"someone-gone" in (tmp_path / "ledger.sqlite").read_bytes()
    with open_model(tmp_path) as model:
        assert model.status()["scrub_pending"]
        settle(model)
    assert not [path for path in tmp_path.iterdir() if b"someone-gone" in path.read_bytes()]


def test_a_renamed_key_keeps_its_slot(tmp_path):
    with open_model(tmp_path) as model:
        learn(model, EXAMPLES)
        learn(model, [{"op": "rename", "label": "c0", "to": "x"}])
        settle(model)
        assert model.memory.index.used == len(EXAMPLES)
        assert ask(model, [OWN[-1] | {"explain": True}])[0]["neighbors"][0]["label"] == "x"


@pytest.mark.parametrize("limit", [{"max_examples": 10}, {"max_age": "1h"}])
def test_a_lowered_limit_is_reached_in_steps(tmp_path, limit):
    with open_model(tmp_path) as model:
        deliver(model, *enumerate(EXAMPLES[:-10]))
        learn(model, EXAMPLES[-10:])
    with open_model(tmp_path, ledger=limit) as model:
        assert model.status()["examples"]["labeled"] == len(EXAMPLES) - STEP_ROWS
        settle(model)
        assert model.status()["examples"]["labeled"] == 10
        assert model.examples.get(EXAMPLES[-10]["id"])


def test_an_engine_finishes_a_bulk_change_before_it_returns(engine):
    engine.learn(EXAMPLES)
    assert engine.forget(subject="c0") == MANY
    assert [each["label"] for each in engine.labels()] == ["c1"]


def test_a_daemon_answers_during_an_erasure_and_reports_it_only_at_the_end(make_daemon):
    daemon = make_daemon(**VECTORS).start()
    examples = [each | {"subject": each["label"]} for each in clusters(12_000, labels=2)]
    daemon.client.learn(examples)

    def own():
        return {e["label"]: e["examples"] for e in daemon.client.labels()}.get("c0", 0)

    with ThreadPoolExecutor(1) as pool:
        killed = pool.submit(daemon.client.forget, subject="c0")
        wait_for(lambda: own() < 6000)
        assert daemon.client.predict(examples[1] | {"remember": True})["label"] == "c1"
        assert own() > 0
        daemon.stop(signal.SIGKILL)
        assert killed.exception()
    daemon.start().client.forget(subject="c0")
    assert own() == 0
    assert daemon.client.status()["examples"] == {"labeled": 6000, "unlabeled": 0}


@pytest.fixture
def clock(monkeypatch):
    """Moves the wall clock by `jump`, and both it and the steady one by `passed`."""
    moved = {"jump": 0, "passed": 0}
    wall, ticks = time.time_ns, stamps._ticks
    monkeypatch.setattr(time, "time_ns", lambda: wall() + moved["jump"] + moved["passed"])
    monkeypatch.setattr(stamps, "_ticks", lambda: ticks() + moved["passed"] // 1000)
    return moved


def count(engine):
    engine.settle()
    return engine.status()["examples"]["labeled"]


def test_a_short_jump_of_the_clock_expires_nothing_and_expiry_goes_on(make_engine, clock, caplog):
    engine = make_engine(ledger={"max_age": "90d"})
    engine.learn(clusters(500))
    clock["jump"] = 10 * YEAR
    engine.learn(clusters(1, prefix="during"))
    assert count(engine) == 501
    assert "clock has jumped" in caplog.text
    clock["jump"] = 0
    engine.learn(clusters(1, prefix="after"))
    clock["passed"] = 91 * 24 * HOUR
    assert count(engine) == 0


def test_a_jump_that_lasts_is_believed(make_engine, clock):
    engine = make_engine(ledger={"max_age": "90d"})
    engine.learn(clusters(5))
    clock["jump"] = YEAR // 2
    assert count(engine) == 5
    clock["passed"] = HOUR
    assert count(engine) == 0


@pytest.mark.parametrize(("later", "left"), [({"jump": 0}, 7), ({"passed": 2 * HOUR}, 1)])
def test_a_jump_between_two_runs_must_last_too(make_engine, clock, later, left):
    def run(examples):
        with make_engine("state", ledger={"max_age": "90d"}) as engine:
            engine.learn(examples)
            return count(engine)

    run(clusters(6))
    clock["jump"] = 10 * YEAR
    assert [run(clusters(1, prefix="during")), run([])] == [7, 7]
    clock.update(later)
    assert run([]) == left


def test_stamps_return_to_the_present_after_a_clock_that_was_far_ahead(make_engine, clock):
    clock["jump"] = 10 * YEAR
    with make_engine("state") as engine:
        engine.learn(clusters(1, prefix="ahead"))
    clock["jump"] = 0
    engine = make_engine("state", ledger={"max_age": "90d"})
    engine.learn(clusters(4))
    clock["passed"] = 91 * 24 * HOUR
    assert count(engine) == 1
    assert engine.forget("ahead0") == 1
