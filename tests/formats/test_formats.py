import json
import shutil
from pathlib import Path

import pytest

from everlearn.daemon import Engine
from everlearn.memory.folder.state_folder import FORMAT
from support.data import clusters, scores
from support.model import deliver, open_model

FORMATS = range(1, FORMAT + 1)


@pytest.fixture(params=FORMATS)
def sample(request, tmp_path):
    folder = Path(__file__).with_name(str(request.param))
    expected = json.loads((folder / "expected.json").read_text())
    return shutil.copytree(folder / "state", tmp_path / "state"), expected


def test_a_stored_folder_opens_whole_and_answers_as_it_did(sample, caplog):
    folder, expected = sample
    requests, answers = zip(*expected["answers"], strict=True)
    with Engine(folder, **expected["settings"]) as engine:
        assert engine.status().items() >= expected["status"].items()
        assert {each: engine.example(each) for each in expected["examples"]} == expected["examples"]
        replies = engine.predict(requests)

    assert scores(replies) == pytest.approx(scores(answers), abs=0.01)
    for reply, answer in zip(replies, answers, strict=True):
        assert reply["label"] == answer["label"]
        assert reply["neighbors"][0] == answer["neighbors"][0]
    assert not caplog.records  # such as a checkpoint that could not be read


def test_its_rules_markers_and_held_labels_still_apply(sample):
    folder, expected = sample
    old = clusters(6)
    with open_model(folder, **expected["settings"]) as model:
        events = [old[3], old[0] | {"id": "x", "subject": "s5"}, old[0] | {"id": "y"}]
        deliver(model, *enumerate([*events, {"id": "late", "vector": old[1]["vector"]}], 1))
        assert model.example("e3") is model.example("x") is None
        assert [model.example(each)["label"] for each in ("y", "late")] == ["Rückgabe", "c3"]
