"""A topic that belongs to someone else, and what a topic's own settings mean for a replica."""

import json

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlearn.daemon.kafka.requests.replies import enrich
from support.daemon import VECTORS, run_cli
from support.data import clusters, queries, scores
from support.waiting import wait_for

TRACE = {"traceparent": b"00-4bf92f35-00f067aa-01", "tracestate": b"a=1"}


@pytest.fixture
def make(make_daemon, topics):
    shared = {"kafka__requests_topic": topics.examples, "kafka__feedback_topic": topics.feedback}
    return lambda **more: make_daemon(**VECTORS | topics.settings | shared | more)


def warnings(daemon):
    ours = (line for line in daemon.logs() if line["logger"].startswith("everlearn"))
    return [line["message"] for line in ours if line["level"] == "warning"]


def test_a_topic_is_learned_and_enriched_and_nothing_is_written_into_it(make, topics, tmp_path):
    topics.create(topics.examples, config={"cleanup.policy": "compact"})
    options = {"kafka__enrich_into": "prediction", "kafka__tombstone_forgets": True}
    daemon = make(**options, kafka__pass_headers="trace*,x-*").start()
    daemon.client.learn(clusters(8))
    daemon.client.settle()
    tickets = [each | {"more": {"price": 1.1}} for each in queries(4, spread=0)]
    others = [{"id": "q1", "label": "late"}, None, b"[broken"]
    headers = TRACE | {"x-tenant": b"7", "authorization": b"private"}
    for key, value in zip(
        ["q0", "q1", "q2", "q3", "q1", "q2", "bad"], tickets + others, strict=True
    ):
        topics.send(topics.examples, [value], key=key, headers=headers)

    records = topics.read(topics.predictions, 7)
    assert [r.key().decode() for r in records] == ["q0", "q1", "q2", "q3", "q1", "q2", "bad"]
    assert all(dict(r.headers()) == TRACE | {"x-tenant": b"7"} for r in records)
    *answered, late, tombstone, broken = (r.value() and json.loads(r.value()) for r in records)
    assert [each.pop("prediction")["id"] for each in answered] == ["q0", "q1", "q2", "q3"]
    assert answered == tickets
    assert json.loads(records[0].value())["prediction"]["label"] == "c0"
    assert (late, tombstone) == (others[0] | {"prediction": None}, None)
    assert broken["prediction"]["error"]["code"] == "invalid_json"

    daemon.client.learn([{"id": "q0", "label": "corrected"}, {"op": "forget", "id": "q3"}])
    daemon.client.predict(queries(1)[0] | {"id": "kept", "remember": True})
    (tmp_path / "more.jsonl").write_text(json.dumps(clusters(1, prefix="file")[0]))
    run_cli("learn", tmp_path / "more.jsonl", "--kafka", topics.address, **daemon.settings)
    second, probes = make(**options).start(), queries(20)
    for replica in (daemon, second):
        replica.client.settle()
        assert replica.client.status()["examples"] == {"labeled": 11, "unlabeled": 1}
        assert replica.client.example("q0")["label"] == "corrected"
        assert replica.metric("consumer_lag_records", topic=topics.feedback) == 0
    assert scores(daemon.client.predict(probes)) == pytest.approx(
        scores(second.client.predict(probes)), abs=1e-5
    )
    assert len(topics.read(topics.examples, 7)) == 7
    assert len(topics.read(topics.feedback, 12)) == 12


def test_on_one_topic_only_what_has_an_input_and_is_not_the_daemons_own_is_answered(make, topics):
    daemon = make(kafka__feedback_topic="").start()
    daemon.client.learn(clusters(4))
    first, last = queries(2)
    others = [{"id": "q0", "label": "c1"}, {"op": "forget", "id": "e0"}, None]
    topics.send(topics.examples, [first | {"remember": True}, *others, last], headers=TRACE)

    records = topics.read(topics.predictions, 2)
    assert [json.loads(record.value())["id"] for record in records] == ["q0", "q1"]
    assert dict(records[0].headers()) == TRACE
    daemon.client.settle()
    assert daemon.metric("predictions_total") == 2
    assert "unknown field" not in daemon.log_path.read_text()


def test_a_tables_changes_are_answered_too(make, topics):
    daemon = make(kafka__format="debezium", fields__vector="features").start()
    daemon.client.learn(clusters(8))
    daemon.client.settle()
    row = {"id": 7, "features": queries(1, spread=0)[0]["vector"], "label": None}
    changes = [{"op": "d", "before": {"id": 6}}, None, {"op": "c", "after": row}]
    topics.send(topics.examples, changes, key=b"6")

    (reply,) = (json.loads(record.value()) for record in topics.read(topics.predictions, 1))
    assert (reply["id"], reply["label"]) == ("7", "c0")


def test_encode_workers_pass_a_tables_changes_on(make, topics):
    options = {"kafka__format": "debezium", "kafka__encoded_topic": topics.encoded}
    make(command="encode", **options).start()
    client = make(**options).start().client
    first, second = clusters(2)
    unchanged = {"vector": ["__debezium_unavailable_value"], "label": None, "subject": "u7"}
    changes = [{"op": "c", "after": row} for row in (first, second)]
    changes += [{"op": "u", "after": first | unchanged}, {"op": "d", "before": {"id": "e1"}}]
    topics.send(topics.examples, changes)
    client.settle()

    assert client.example("e0") == {"id": "e0", "label": None, "subject": "u7", "held": False}
    assert client.example("e1") is None


def test_a_reply_that_its_topic_never_takes_is_counted_and_holds_up_no_other(make_daemon, topics):
    topics.create(topics.predictions, config={"cleanup.policy": "compact"})
    daemon = make_daemon(**VECTORS, **topics.settings).start()
    keyless, keyed = queries(2)
    topics.send(topics.requests, [keyless])
    topics.send(topics.requests, [keyed], key=b"k")

    assert [json.loads(r.value())["id"] for r in topics.read(topics.predictions, 1)] == ["q1"]
    wait_for(lambda: daemon.metric("errors_total", code="undeliverable") == 1)


def test_a_compacted_topic_is_explained_at_the_start_and_when_it_refuses_a_write(
    make_daemon, topics
):
    topics.create(topics.examples, config={"cleanup.policy": "compact"})
    daemon = make_daemon(**VECTORS, **topics.settings).start()
    refusal = daemon.http.post("/v1/examples", json=clusters(3))

    assert refusal.status_code == 503
    for message in (*warnings(daemon), refusal.json()["error"]["message"]):
        assert "compacted" in message and "EVERLEARN_KAFKA__FEEDBACK_TOPIC" in message
    assert len(warnings(daemon)) == 1


def test_the_first_start_says_that_a_later_replica_must_be_seeded(make, topics):
    topics.create(topics.feedback, config={"retention.ms": "-1"})
    daemon = make().start()
    (warning,) = warnings(daemon)
    assert f"{topics.examples} will delete its old records (retention.ms=604800000)" in warning
    assert "everlearn restore" in warning

    assert daemon.stop() == 0
    assert warnings(daemon.start()) == []


values = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.dictionaries(st.text(), inner),
    max_leaves=5,
)


@given(
    st.dictionaries(st.sampled_from(["a", "é", "prediction"]), values), st.sampled_from([None, 1])
)
def test_enriching_keeps_the_rest_of_any_object(message, indent):
    enriched = enrich(
        f" {json.dumps(message, indent=indent)}\n".encode(), "prediction", {"id": "1"}
    )
    pairs = json.loads(enriched, object_pairs_hook=list)
    assert [name for name, _ in pairs].count("prediction") == 1
    assert json.loads(enriched) == message | {"prediction": {"id": "1"}}


def test_a_record_that_is_nested_to_the_limit_is_enriched():
    content = b'{"prediction": %s}' % (b"[" * 1020 + b"]" * 1020)
    assert orjson.loads(enrich(content, "prediction", None)) == {"prediction": None}
