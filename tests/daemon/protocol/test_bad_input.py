"""Mistakes and odd text, all the way through an engine or a daemon."""

import json
from pathlib import Path

import pytest

from everlearn.daemon import EverlearnError
from support.daemon import VECTORS, samples
from support.data import clusters, queries
from support.models import tiny_text_model

ODD = [
    "<script>alert(1)</script>",
    "'); DROP TABLE examples; --",
    "\x1b]0;title\x07\x1b[2J",
    '=HYPERLINK("x")+1',
    'a"} 1\neverlearn_forged{b="\\',
    "%s{0}\0end",
]


def resident_bytes(daemon):
    found = samples(daemon.http.get("/metrics").text)
    return next(s.value for s in found if s.name == "process_resident_memory_bytes")


def test_odd_labels_stay_text_and_50_000_labels_exhaust_nothing(make_daemon):
    daemon = make_daemon(**VECTORS).start()
    client, examples = daemon.client, clusters(60, labels=len(ODD))
    odd = [e | {"label": ODD[n % len(ODD)], "subject": ODD[1]} for n, e in enumerate(examples)]
    client.learn(odd)
    assert [reply["label"] for reply in client.predict(queries(6, 6, spread=0))] == ODD
    series = samples(daemon.http.get("/metrics").text)
    assert {s.labels["label"] for s in series if s.name == "everlearn_label_examples"} > set(ODD)

    before = resident_bytes(daemon)
    flood = [e | {"label": e["id"]} for e in clusters(50_000, prefix="t")]
    receipt = daemon.http.post("/v1/examples", json=flood, timeout=600).json()
    assert receipt["accepted"] == 10_000 - len(ODD)
    assert "id column" in receipt["rejected"][0]["message"]
    assert client.status()["labels"] == 10_000
    assert client.learn(odd[0] | {"id": "more"})["accepted"] == 1
    assert client.predict(queries(1)[0])["label"]
    assert len(samples(daemon.http.get("/metrics").text)) < len(series) + 600
    assert resident_bytes(daemon) - before < 500 * 2**20

    client.forget(subject=ODD[1])
    assert client.learn(flood[-10:])["accepted"] == len(ODD)


def test_another_producer_is_read_over_kafka(make_daemon, topics):
    def theirs(message):
        row = {"key": message["id"], "row": {"features": message["vector"]}, "subject": ""}
        return {"schema": None, "payload": row | {"class": message.get("label")}}

    fields = {"id": "key", "vector": "row.features", "label": "class", "subject": ""}
    settings = {f"fields__{name}": path for name, path in fields.items()}
    topics.create(topics.examples)
    topics.send(topics.examples, [*map(theirs, clusters(8)), b"\0\0\0\0\x07\x04hi"])
    daemon = make_daemon(**VECTORS, **topics.settings, **settings).start()
    daemon.client.learn(clusters(1, prefix="usual")[0] | {"subject": "u"})
    daemon.client.settle()

    assert daemon.client.status()["examples"] == {"labeled": 9, "unlabeled": 0}
    assert daemon.client.example("usual0")["subject"] == "u"
    (letter,) = topics.read(topics.dead_letters, 1)
    assert b"Schema Registry" in dict(letter.headers())["__connect.errors.exception.message"]
    good, bad = queries(2, spread=0)
    replies = topics.ask([theirs(good), theirs(bad | {"vector": [1]})])
    assert (replies["q0"]["label"], replies["q1"]["error"]["code"]) == ("c0", "invalid_input")


def test_code_that_comes_with_a_model_is_not_run(make_engine, tmp_path):
    folder, mark = Path(tiny_text_model(tmp_path / "model")), tmp_path / "ran"
    (folder / "custom.py").write_text(f"open({str(mark)!r}, 'w').close()")
    classes = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "custom", "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(EverlearnError, match="code"):
        make_engine(encoder={"model": str(folder)})
    assert not mark.exists()
