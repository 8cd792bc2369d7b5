"""`Engine`, `Client` and `AsyncClient` behave alike."""

from contextlib import closing
from enum import Enum
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from everlearn.bench.apache_kafka import free_port
from everlearn.daemon import Client, Engine, EverlearnError, RequestError
from support.blocking import BlockingClient
from support.daemon import VECTORS, Daemon
from support.data import VECTOR, clusters, queries, scores, without

NEAR_C0 = queries(1, spread=0)[0]


@pytest.fixture(
    scope="module",
    params=[
        "engine",
        pytest.param("client", marks=pytest.mark.integration),
        pytest.param("async", marks=pytest.mark.integration),
    ],
)
def shared(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    if request.param == "engine":
        with Engine(folder, encoder=VECTOR) as engine:
            yield engine
    else:
        kind = Client if request.param == "client" else BlockingClient
        with Daemon(folder, **VECTORS) as daemon, closing(kind(daemon.start().url)) as client:
            yield client


@pytest.fixture
def learner(shared):
    shared.forget(subject="tests")
    shared.learn(example | {"subject": "tests"} for example in clusters(80))
    return shared


def counts(learner):
    return {row["label"]: row["examples"] for row in learner.labels()}


def test_the_receipt_places_rejections_across_batches(learner):
    events = [e | {"subject": "tests"} for e in clusters(1500, prefix="more")]
    events[3] = {"label": "\ud83d", "id": "a"}
    events[1200]["vector"] = {1, 2}
    events[5]["vector"] = np.array(events[5]["vector"], np.float16)
    events[6]["label"] = "C0"

    receipt = learner.learn(events)
    assert (receipt["accepted"], receipt["ids"][2:4]) == (1498, ["more2", "more4"])
    assert [rejection["index"] for rejection in receipt["rejected"]] == [3, 1200]
    (warning,) = receipt["warnings"]
    assert "'C0' differs from 'c0'" in warning and "rename" in warning


def test_a_call_says_what_it_did_across_batches(learner):
    events = [e | {"subject": "many"} for e in clusters(1200, prefix="many")]
    receipt = learner.learn([*without("label", events[:5]), *events[5:]], wait=True)
    assert (receipt["effects"]["labeled"], receipt["effects"]["unlabeled"]) == (1195, 5)
    assert learner.forget("many0") == 1
    assert [learner.forget(subject="many", wait=True) for _ in range(2)] == [1199, 0]


def test_a_bad_request_raises_alone_and_is_a_reply_among_others(learner):
    with pytest.raises(RequestError, match='encoder reads "vector"') as raised:
        learner.predict("some text")
    assert raised.value.code == "invalid_input"

    replies = learner.predict([{"id": "bad"}, NEAR_C0], top_k=2)
    assert [reply["id"] for reply in replies] == ["bad", "q0"]
    assert ("error" in replies[0], len(replies[1]["scores"])) == (True, 2)
    assert learner.predict([]) == []


def test_one_ticket_from_prediction_to_correction_to_erasure(learner):
    first = learner.predict(NEAR_C0, remember=True, subject="u7")
    assert first["label"] == "c0"
    assert learner.example("q0") == {"id": "q0", "label": None, "subject": "u7", "held": False}

    learner.label("q0", "new")
    learner.label("q0", "c1")
    second = learner.predict(NEAR_C0, explain=True)
    assert second["neighbors"][0] == {
        "id": "q0",
        "label": "c1",
        "similarity": pytest.approx(1, 1e-3),
    }
    assert second["model_version"] > first["model_version"]
    assert learner.status()["quality"]["served_accuracy"] == 0
    assert "new" not in counts(learner)

    assert [item["id"] for item in learner.review(kind="suspect")["suspect"]] == ["q0"]
    learner.label("q0", "c1", confirmed=True)
    assert learner.review(kind="suspect")["suspect"] == []

    learner.forget(subject="u7")
    learner.settle()
    assert learner.example("q0") is None
    assert learner.status()["idle"]


def test_remember_never_replaces_a_stored_example(learner):
    learner.predict({"id": "e1", "vector": NEAR_C0["vector"]}, remember=True, subject="other")
    (nearest, *_) = learner.predict(clusters(2)[1], explain=True)["neighbors"]
    assert (nearest["id"], nearest["label"]) == ("e1", "c1")
    assert learner.example("e1")["subject"] == "tests"


def test_labels_are_renamed_merged_retired_and_taken_back(learner):
    learner.rename("c0", "c1")
    learner.retire("c2")
    learner.unlabel("e3")
    assert counts(learner) == {"c1": 40, "c3": 19}
    assert learner.status()["examples"] == {"labeled": 59, "unlabeled": 21}
    with pytest.raises(RequestError, match="either"):
        learner.forget()


def test_review_offers_one_of_each_unfamiliar_kind_before_any_familiar_example(learner):
    waiting = without("label", clusters(120, labels=8, seed=3, spread=0.1, prefix="u"))
    learner.learn(example | {"subject": "tests"} for example in waiting)
    learner.settle()

    offered = learner.review(limit=4)["unlabeled"]
    assert sorted(int(item["id"][1:]) % 8 for item in offered) == [4, 5, 6, 7]
    assert {item["reason"] for item in offered} == {"unfamiliar"}
    with pytest.raises(RequestError, match="limit from 1 to 500"):
        learner.review(limit=0)


def test_review_starts_a_cold_model_off_with_varied_examples(engine):
    engine.learn(without("label", clusters(100, labels=5, spread=0.1)))
    offered = engine.review(limit=5)["unlabeled"]
    assert sorted(int(item["id"][1:]) % 5 for item in offered) == [0, 1, 2, 3, 4]


def test_a_daemon_that_is_not_there_is_a_clear_error():
    with pytest.raises(EverlearnError, match="Is `everlearn serve` running"):
        Client(f"127.0.0.1:{free_port()}").status()


def test_a_closed_engine_says_so(engine):
    engine.close()
    with pytest.raises(EverlearnError, match="closed"):
        engine.status()


class Queue(str, Enum):  # noqa: UP042
    REFUND = "refund"


@pytest.mark.parametrize(
    ("value", "spelled"),
    [
        *[(1.0, "1"), (np.float32(0.1), "0.1"), (np.int8(3), "3"), (True, "true")],
        *[(np.bool_(False), "false"), (Queue.REFUND, "refund"), (UUID(int=1), str(UUID(int=1)))],
    ],
)
def test_a_value_is_spelled_alike_as_an_id_and_as_a_label(learner, value, spelled):
    receipt = learner.learn(NEAR_C0 | {"id": value, "label": value, "subject": "tests"})
    assert (receipt["ids"], learner.example(value)["label"]) == ([spelled], spelled)
    learner.forget(value)
    assert learner.example(spelled) is None


@pytest.mark.parametrize("convert", [pd.DataFrame, pd.DataFrame.convert_dtypes, pa.table])
def test_a_table_is_learned_and_answered_row_by_row(learner, convert):
    frame = pd.DataFrame(clusters(3, prefix="row")).assign(label=[1, None, 0], subject="tests")
    table = convert(frame)
    assert learner.learn(table)["accepted"] == 3
    assert [learner.example(f"row{n}")["label"] for n in range(3)] == ["1", None, "0"]
    assert [reply["id"] for reply in learner.predict(table)] == ["row0", "row1", "row2"]


@pytest.mark.parametrize(
    ("known", "new"), [("app bug", "app\u00a0bug"), (1, "1.0"), ("a b", "A  b")]
)
def test_a_label_that_nearly_repeats_another_draws_a_warning(learner, known, new):
    first, second = (NEAR_C0 | {"id": n, "subject": "tests"} for n in ("first", "second"))
    assert learner.learn(first | {"label": known})["warnings"] == []
    assert "merge them with rename" in learner.learn(second | {"label": new})["warnings"][0]


def test_after_ctrl_c_an_engine_answers_as_its_ledger_says(make_engine, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    engine, fresh = make_engine(), make_engine()
    engine.learn(clusters(40))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("everlearn.memory.index.Memory.update", interrupt)  # after the commit
        engine.learn([*clusters(60, labels=6)[40:], {"op": "forget", "id": "e0"}])
    fresh.learn([*clusters(40)[1:], *clusters(60, labels=6)[40:]])
    asked = queries(12, labels=6)
    assert scores(engine.predict(asked)) == pytest.approx(scores(fresh.predict(asked)), abs=1e-5)
    engine.settle()
    assert not engine.status()["scrub_pending"]
