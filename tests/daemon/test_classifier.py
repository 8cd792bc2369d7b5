"""`Classifier` works inside scikit-learn and River."""

import gc
import pickle
import subprocess
import sys
import tempfile
from enum import Enum
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from river import evaluate, metrics, preprocessing
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_wine
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from everlearn.daemon import Classifier, Engine, EverlearnError, RequestError
from support.data import VECTOR, clusters

ROWS = np.array([example["vector"] for example in clusters(60, labels=3)])
LABELS = np.array([10, 2, -1] * 20)  # as text they sort otherwise
TEXTS = ["I want my money back", "please refund me", "where is my parcel", "the parcel is late"]
TOPICS = ["refund", "refund", "delivery", "delivery"]

Queue = Enum("Queue", "A B C")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def stored(folder):
    with Engine(folder, encoder=VECTOR) as engine:
        return {row["label"]: row["examples"] for row in engine.labels()}


@pytest.mark.parametrize(
    "values", [[10, 2, -1], ["b", "a ", "c"], [0.5, 2.0, 1.0], [True, False, "x"], list(Queue)]
)
def test_labels_come_back_as_they_were_given(values):
    model = Classifier().fit(ROWS, values * 20)
    for answers in model.predict(ROWS[:3]).tolist(), [model.predict_one(r) for r in ROWS[:3]]:
        assert [(type(a), a) for a in answers] == [(type(v), v) for v in values]


def test_probabilities_follow_the_order_of_the_classes():
    model = Classifier().partial_fit(ROWS, LABELS, classes=np.array([-1, 2, 5, 10]))
    table = model.predict_proba(ROWS[:3])
    assert model.classes_.tolist() == [-1, 2, 5, 10]
    assert (table.argmax(axis=1).tolist(), table[:, 2].tolist()) == ([3, 1, 0], [0, 0, 0])
    assert table.sum(axis=1) == pytest.approx(1, abs=1e-12)
    assert model.score(ROWS[:4], [10, 2, -1, 2]) == 0.75


def test_fit_starts_afresh_and_leaves_no_folder_behind(scratch):
    model = Classifier().fit(ROWS, LABELS).fit([[1, 0], [0, 1]], ["a", "b"])
    assert (model.classes_.tolist(), model.predict_one([0, 3])) == (["a", "b"], "b")
    assert len(list(scratch.glob("everlearn-*"))) == 1
    del model
    gc.collect()
    assert list(scratch.glob("everlearn-*")) == []


def test_a_state_folder_is_added_to_and_never_replaced(tmp_path, monkeypatch):
    folder = tmp_path / "state"
    Classifier(folder).fit([ROWS[0]] * 3 + [ROWS[1]], [10, 10, 10, 2]).close()
    with pytest.raises(EverlearnError, match="fit never replaces"):
        Classifier(folder).fit(ROWS, LABELS)
    monkeypatch.setenv("EVERLEARN_STATE_DIR", str(folder))
    Classifier().fit(ROWS, LABELS).fit(ROWS, LABELS)
    assert stored(folder) == {"10": 3, "2": 1}

    model = Classifier(folder)
    assert model.predict_one(ROWS[1]) == "2"
    model.partial_fit([ROWS[0], ROWS[2]], [10, None], classes=[2, 10])
    assert model.predict(ROWS[:2]).tolist() == [10, 2]
    model.close()
    assert stored(folder) == {"10": 4, "2": 1}


def test_a_pickle_is_a_model_of_its_own():
    model = Classifier().fit(ROWS, LABELS)
    before = model.predict_proba(ROWS)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.predict_proba(ROWS) == pytest.approx(before, abs=1e-5)
    copy.learn_one(-ROWS[0], 99)
    assert (copy.classes_.tolist(), copy.score(ROWS, LABELS)) == ([-1, 2, 10, 99], 1)
    assert model.predict_proba(ROWS) == pytest.approx(before, abs=1e-5)


def test_a_clone_has_the_settings_and_none_of_the_examples():
    model = Classifier(learner={"kind": "knn"}).fit(ROWS, LABELS)
    copy = clone(model).set_params(learner__kind="ridge")
    assert [m.get_params()["learner__kind"] for m in (model, copy)] == ["knn", "ridge"]
    assert is_classifier(copy) and not hasattr(copy, "classes_")
    assert (copy.predict_one(ROWS[0]), copy.predict_proba_one(ROWS[0])) == (None, {})
    with pytest.raises(EverlearnError, match="Call fit first"):
        copy.predict(ROWS)
    with pytest.raises(EverlearnError, match="There is no setting learner"):
        copy.set_params(learner__knid="knn").fit(ROWS, LABELS)


def test_cross_validation_and_a_search_run_on_a_pipeline():
    rows, labels = load_wine(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), Classifier())
    assert cross_val_score(pipeline, rows, labels, cv=3).mean() > 0.9
    grid = {"classifier__learner__kind": ["ridge", "knn"]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="roc_auc_ovr", error_score="raise")
    first, second = search.fit(rows, labels).cv_results_["mean_test_score"]
    assert first != second and min(first, second) > 0.95


def test_sparse_rows_are_taken_even_if_all_zero():
    model = make_pipeline(TfidfVectorizer(), Classifier()).fit(TEXTS, TOPICS)
    assert model.predict(["refund my money", "late parcel"]).tolist() == ["refund", "delivery"]
    assert model.predict_proba(["unheard words"]).sum() == pytest.approx(1)


def test_named_numbers_are_matched_by_name():
    model = Classifier().fit(pd.DataFrame({"a": [1, 0], "b": [0, 1]}), pd.Series([7, 8]))
    assert model.predict(pd.DataFrame({"b": [1, 0], "a": [0, 1]})).tolist() == [8, 7]
    assert model.predict_one({"b": 2}) == 8
    with pytest.raises(RequestError, match="'c' was not in the first row"):
        model.predict_one({"c": 2})


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (ROWS[:3], [1, 2], "3 rows and 2 labels"),
        ([[1, 0], [1, np.nan]], [1, 2], "Row 1: .* not finite"),
        (pd.DataFrame({"a": [1, 1], "b": [0, None]}), [1, 2], "Row 1: .* not finite"),
        (ROWS[:2], [1, "1"], "1 and '1' would be one"),
        (ROWS[:2], ["1", 1], "'1' and 1 would be one"),
        ([["a", 1]], [1], "A row must be"),
    ],
)
def test_bad_examples_raise(rows, labels, message):
    with pytest.raises(RequestError, match=message):
        Classifier().fit(rows, labels)


@pytest.mark.integration
def test_raw_texts_are_learned_in_each_of_their_shapes():
    model = Classifier().fit(pd.Series(TEXTS), TOPICS)
    asked = ["can I be reimbursed", "my package has not arrived"]
    for rows in asked, np.array(asked)[:, None], pd.DataFrame({"body": asked, "seats": [1, 2]}):
        assert model.predict(rows).tolist() == ["refund", "delivery"]
    for plan in ["pro", "free"] * 20:
        model.learn_one({"text": "hello", "plan": plan}, plan)
    assert [model.predict_one({"text": "hello", "plan": p}) for p in ("pro", "free")] == [
        "pro",
        "free",
    ]


def test_river_scores_it_alone_and_after_a_scaler():
    stream = [(dict(enumerate(row)), label) for row, label in zip(ROWS, LABELS, strict=True)]
    accuracy = evaluate.progressive_val_score(stream, Classifier(), metrics.Accuracy())
    assert accuracy.get() == pytest.approx(57 / 59)  # all but each later label's first example
    binary = [(row, label == 2) for row, label in stream]
    scaled = preprocessing.StandardScaler() | Classifier()
    assert evaluate.progressive_val_score(binary, scaled, metrics.ROCAUC()).get() > 0.9


@pytest.mark.integration
def test_it_works_without_scikit_learn_and_river():
    code = (
        "import sys; sys.modules.update(sklearn=None, river=None);"
        "from everlearn.daemon import Classifier;"
        "model = Classifier().fit([[1, 0], [0, 1]], [7, 8]);"
        "print(model.predict_one([0, 1]), model._temporary)"
    )
    label, folder = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert (label, Path(folder).exists()) == ("8", False)
