"""Hugging Face data sets are read as messages."""

import datasets
import pytest
from PIL import Image

from support.data import clusters

NAMES = datasets.ClassLabel(names=["refund", "delivery"])


@pytest.mark.parametrize(
    "view",
    [
        lambda data: data,
        lambda data: data.select([2, 0, 1]),
        lambda data: data.with_format("numpy"),
        lambda data: data.to_iterable_dataset(),
    ],
    ids=["plain", "reordered", "numpy", "stream"],
)
def test_a_class_label_gives_its_names_and_minus_one_none(engine, view):
    rows = [row | {"label": label} for row, label in zip(clusters(3), [1, -1, 0], strict=True)]
    data = datasets.Dataset.from_list(rows).cast_column("label", NAMES)
    assert engine.learn(view(data))["accepted"] == 3
    assert [engine.example(f"e{n}")["label"] for n in range(3)] == ["delivery", None, "refund"]
    answers = {reply["id"]: reply["label"] for reply in engine.predict(view(data))}
    assert (answers["e0"], answers["e2"]) == ("delivery", "refund")


def test_plain_integers_stay_labels(engine):
    engine.learn(datasets.Dataset.from_list([row | {"label": -1} for row in clusters(2)]))
    assert [(row["label"], row["examples"]) for row in engine.labels()] == [("-1", 2)]


def test_images_are_read_from_their_bytes_or_their_paths(make_engine, tmp_path):
    down, across = Image.linear_gradient("L"), Image.linear_gradient("L").rotate(90)
    down.save(path := tmp_path / "down.png")
    features = datasets.Features(image=datasets.Image(), label=NAMES)
    images = [{"bytes": None, "path": str(path)}, datasets.Image().encode_example(across)]
    data = datasets.Dataset.from_dict({"image": images, "label": [0, 1]}, features)
    engine = make_engine(encoder={"kind": "pixels"})
    assert engine.learn(data)["rejected"] == []
    assert [reply["label"] for reply in engine.predict(data)] == ["refund", "delivery"]
