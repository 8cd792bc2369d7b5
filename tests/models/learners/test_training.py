import shutil
import signal

import pytest

from everlearn.daemon.app.rebuild import rebuild
from everlearn.daemon.settings.loading import load_settings
from support.daemon import VECTORS
from support.data import VECTOR, clusters, queries, scores
from support.model import job, open_model
from support.waiting import wait_for

ENSEMBLE = {"kind": "ensemble"}
CHECKPOINT = "checkpoint-ensemble.safetensors"


@pytest.fixture
def trained(make_engine, tmp_path):
    """A closed state folder with a checkpoint, and its answers."""
    with make_engine("state", learner=ENSEMBLE) as engine:
        engine.learn(clusters(240))
        engine.settle()
        return tmp_path / "state", scores(engine.predict(queries()))


def test_a_restart_goes_on_from_the_checkpoint_without_training(trained):
    with open_model(trained[0], learner=ENSEMBLE) as model:
        assert model.recovered
        assert not job(model, "train").pending


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:-40] + b"\x7f" + data[-39:], bytes],
    ids=["truncated", "one byte changed", "from another ledger"],
)
def test_an_unusable_checkpoint_is_trained_again(trained, make_engine, tmp_path, caplog, damage):
    folder, expected = trained
    source = folder
    if damage is bytes:
        with make_engine("other", learner=ENSEMBLE) as other:
            other.learn(clusters(120, labels=2))
        source = tmp_path / "other"
    (folder / CHECKPOINT).write_bytes(damage((source / CHECKPOINT).read_bytes()))

    engine = make_engine("state", learner=ENSEMBLE)
    engine.settle()
    assert "Working it out again from the ledger" in caplog.text
    assert scores(engine.predict(queries())) == pytest.approx(expected, abs=1e-5)


def test_forget_warns_of_the_weights_and_rebuild_cleans_them(trained, make_engine, tmp_path):
    with make_engine("state", learner=ENSEMBLE) as engine:
        receipt = engine.learn({"op": "forget", "id": f"e{n}"} for n in range(120, 240))
    assert "everlearn rebuild" in receipt["warnings"][0]

    overrides = {"state_dir": trained[0], "encoder": VECTOR, "learner": ENSEMBLE}
    assert rebuild(load_settings(overrides=overrides), tmp_path / "rebuilt", print) == 120
    fresh = make_engine(learner=ENSEMBLE)
    fresh.learn(clusters(120))
    fresh.settle()
    expected = scores(fresh.predict(queries()))
    rebuilt, tainted = (make_engine(name, learner=ENSEMBLE) for name in ("rebuilt", "state"))
    assert scores(rebuilt.predict(queries())) == pytest.approx(expected, abs=1e-5)
    assert scores(tainted.predict(queries())) != pytest.approx(expected, abs=1e-5)


def test_the_daemon_trains_a_remainder_and_survives_a_kill(make_daemon, tmp_path):
    daemon = make_daemon(**VECTORS, learner__kind="ensemble", learner__checkpoint_interval=0.2)
    client = daemon.start().client
    client.learn(clusters(130))
    client.settle()
    expected = scores(client.predict(queries()))
    assert daemon.metric("stage_duration_seconds_count", stage="train") == 3
    assert daemon.metric("training_lag_changes") == 0

    def checkpoint_is_current():
        copy = shutil.copytree(daemon.state_dir, tmp_path / "copy", dirs_exist_ok=True)
        with open_model(copy, learner=ENSEMBLE) as model:
            return model.recovered

    wait_for(checkpoint_is_current)
    daemon.stop(signal.SIGKILL)
    assert scores(daemon.start().client.predict(queries())) == pytest.approx(expected, abs=1e-5)
    assert daemon.metric("stage_duration_seconds_count", stage="train") == 0
