"""What a caller sends must win against all that the ledger holds, however far ahead that is."""

import sqlite3
import tempfile
from contextlib import closing

from hypothesis import given, settings
from hypothesis import strategies as st

from everlearn.daemon import Engine
from everlearn.memory.ledger.stamps import now
from support.data import VECTOR, clusters
from support.model import deliver, open_model

HOUR = 3600 * 10**6
(ONE,) = (each["vector"] for each in clusters(1))

ids, labels, subjects = (st.sampled_from(names) for names in ("123", "abc", "uv"))
examples = st.fixed_dictionaries({"id": ids, "vector": st.just(ONE), "label": labels}).map(
    lambda example: example | {"subject": "uv"[example["id"] == "3"]}
)
events = st.one_of(
    examples,
    st.fixed_dictionaries({"id": ids, "label": labels}),
    st.fixed_dictionaries({"op": st.sampled_from(["forget", "unlabel"]), "id": ids}),
    st.fixed_dictionaries({"op": st.just("forget"), "subject": subjects}),
    st.fixed_dictionaries({"op": st.just("retire"), "label": labels}),
    st.permutations("abc").map(lambda names: {"op": "rename", "label": names[0], "to": names[1]}),
)


def outcome(held, start, batches):
    with tempfile.TemporaryDirectory() as folder:
        with open_model(folder) as model:
            deliver(model, *enumerate(held, start))
        with Engine(folder, encoder=VECTOR) as engine:
            for batch in batches:
                engine.learn(batch)
            return [engine.example(name) for name in "123"]


@settings(max_examples=40)
@given(st.lists(events, max_size=6), st.lists(st.lists(events, max_size=4), max_size=2))
def test_events_stamped_ahead_are_changed_as_if_they_were_past(held, batches):
    assert outcome(held, now() + HOUR, batches) == outcome(held, now() - HOUR, batches)


def test_a_ledger_with_no_record_of_its_latest_time_finds_it(tmp_path):
    with open_model(tmp_path) as model:
        deliver(model, (now() + HOUR, clusters(1)[0]))
    with closing(sqlite3.connect(model.ledger.path, isolation_level=None)) as ledger:
        ledger.execute("DELETE FROM meta WHERE name = 'latest'")

    with Engine(tmp_path, encoder=VECTOR) as engine:
        engine.forget("e0")
        assert engine.example("e0") is None


def test_one_record_from_the_future_does_not_move_the_others(tmp_path):
    with open_model(tmp_path) as model:
        deliver(model, (now() + HOUR, clusters(1)[0]))
    with Engine(tmp_path, encoder=VECTOR) as engine:
        engine.learn(clusters(2))
    with open_model(tmp_path) as model:
        deliver(model, (now(), {"op": "forget", "id": "e1"}))
        assert model.examples.get("e1") is None
