import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from everlearn.bench.consistency import epochs
from everlearn.bench.consistency.protocol import Protocol
from everlearn.bench.consistency.split import split
from everlearn.bench.consistency.stream import arrival_order
from everlearn.bench.consistency.whitening import Zca
from everlearn.bench.datasets import load
from everlearn.memory.folder.checkpoints import read_checkpoint

TINY = {"labels": 12, "unlabeled": 24, "validation": 12, "width": 0.04, "batch_size": 16}
COMMAND = "consistency bars " + " ".join(f"--protocol {k}={v}" for k, v in TINY.items())


@pytest.fixture(autouse=True)
def bars(data_dir):
    """Upright and level stripes. An image's first pixel is its row's number."""
    (data_dir / "bars").mkdir()
    for part, count in (("train", 120), ("test", 20)):
        images = np.random.default_rng(count).integers(0, 60, (count, 12, 12), np.uint8)
        images[0::2, :, 1::3] += 150
        images[1::2, 1::3, :] += 150
        images[:, 0, 0] = range(count)
        arrays = {"images": images, "labels": np.arange(count) % 2, "classes": ["up", "level"]}
        np.savez(data_dir / "bars" / f"{part}.npz", **arrays)


def runs(out="bench-results/consistency"):
    return json.loads((Path(out) / "results.json").read_text())["runs"]


def test_the_papers_schedule():
    protocol = Protocol.preset("paper", "cifar10", "pi", {})
    first, middle, late = (epochs.pace_at(epoch, protocol) for epoch in (40, 250, 275))
    assert first[:2] == pytest.approx((100 * math.exp(-1.25), 0.003 * math.exp(-1.25)))
    assert (*middle[:2], *middle.betas) == pytest.approx((100, 0.003, 0.9, 0.999))
    down = math.exp(-12.5 / 4)
    assert (*late[:2], late.betas[0]) == pytest.approx((100, 0.003 * down, 0.5 + 0.4 * down))


@settings(max_examples=50)
@given(st.integers(1, 50), st.integers(0, 200), st.integers(2, 40), st.sampled_from([None, 0.25]))
def test_an_epoch_visits_each_unlabelled_row_once(labels, others, size, share):
    protocol = Protocol(labels=labels, batch_size=size, labeled_share=share)
    batches = epochs.batches(labels + others, protocol, np.random.default_rng(0))
    visits = np.bincount(np.concatenate(batches), minlength=labels + others)
    assert (visits[labels:] == 1).all()
    assert np.ptp(visits[:labels]) <= (share is not None)
    assert max(map(len, batches)) <= size
    if share and others:
        assert {(rows < labels).sum() for rows in batches} == {max(1, round(size / 4))}


def test_a_split_balances_the_labels_and_keeps_validation_apart():
    first, second = (split(load("bars"), Protocol(**TINY), seed) for seed in (0, 1))
    assert np.bincount(first.train.targets + 1).tolist() == [24, 6, 6]
    rows = [set(part.pixels[:, 0, 0, 0]) for part in (first.train, second.train, first.validation)]
    assert rows[0] != rows[1]
    assert not (rows[0] | rows[1]) & rows[2]
    assert np.array_equal(first.validation.pixels, second.validation.pixels)


def test_random_labels_spoil_only_the_training_labels():
    protocol = Protocol(**TINY | {"labels": 100})
    clean, spoiled = (
        split(load("bars"), protocol.model_copy(update={"random_labels": share}), seed=0)
        for share in (0, 0.6)
    )
    assert np.array_equal(clean.train.pixels, spoiled.train.pixels)
    assert 20 <= (clean.train.targets != spoiled.train.targets).sum() <= 40  # half stay right
    assert np.array_equal(clean.validation.targets, spoiled.validation.targets)


def test_zca_leaves_pixels_uncorrelated_and_in_their_places():
    own = torch.randn(5000, 3, 2, 2, generator=torch.Generator().manual_seed(0))
    images = 100 + 20 * own + 10 * own.mean((1, 2, 3), keepdim=True)
    white = Zca(images)(images).flatten(1)
    torch.testing.assert_close(white.T.cov(), torch.eye(12), atol=0.02, rtol=0)
    torch.testing.assert_close(white, own.flatten(1), atol=0.2, rtol=0)


def test_the_command_trains_logs_and_reports(bench):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    printed = bench(f"{COMMAND} --protocol epochs=25 --protocol weight=1 --tensorboard").out
    assert "test error %" in printed
    found = [(run["learner"], run["steps"], run["test_error"]) for run in runs()]
    assert found == [("supervised", 50, 0), ("pi", 50, 0), ("temporal", 50, 0)]
    assert Path("bench-results/consistency/curves.png").read_bytes().startswith(b"\x89PNG")

    (folder,) = Path("bench-results/consistency/tensorboard").glob("temporal-*")
    log = events.EventAccumulator(str(folder)).Reload()
    assert [each.step for each in log.Scalars("loss/unsupervised")] == list(range(1, 26))
    assert log.Scalars("schedule/unsupervised_weight")[-1].value == 1
    assert log.Histograms("accumulators")[-1].histogram_value.num == 36 * 2


def test_an_interrupted_run_ends_as_an_unbroken_one_would(bench, monkeypatch):
    command = (
        f"{COMMAND} --learners temporal --preset paper --protocol epochs=3 --protocol zca=true"
    )
    bench(f"{command} --out whole")
    begun, pace_at = [], epochs.pace_at

    def interrupted(epoch, protocol):
        begun.append(epoch)
        if begun == [0, 1, 2]:
            raise KeyboardInterrupt
        return pace_at(epoch, protocol)

    monkeypatch.setattr(epochs, "pace_at", interrupted)
    bench(f"{command} --out broken", status=130)
    bench(f"{command} --out broken")
    assert begun == [0, 1, 2, 2]
    whole, broken = (
        read_checkpoint(next(Path(out).glob("runs/*.safetensors")))[0]
        for out in ("whole", "broken")
    )
    torch.testing.assert_close(broken, whole, rtol=0, atol=0)


@pytest.mark.parametrize("first", [False, True])
def test_a_stream_has_its_labels_scattered_or_first(first):
    order = arrival_order(100, Protocol(labels=10, labels_first=first), seed=0)
    assert sorted(order) == list(range(100)) != order
    assert (max(order[:10]) < 10) == first


def test_a_stream_goes_through_the_engine_and_held_out_leaves_the_test_set_alone(bench):
    flags = "--stream --held-out --learners pi --random-labels 0,0.5 --protocol epochs=4"
    printed = bench(f"{COMMAND} {flags}").out
    assert "as a stream, 50% random labels" in printed
    assert "validation error %" in printed
    found = [(run["test_error"], run["curve"][-1]["at"]) for run in runs()]
    assert found == [(None, 36)] * 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("bars --learners ridge", "There is no learner 'ridge'"),
        ("bars --protocol epoch=3", "with one of labels,"),
        ("bars --protocol epochs=many", "epochs=many: Input should be a valid integer"),
        ("bars --random-labels 50", "random_labels=50: Input should be less than or equal to 1"),
        ("bars", "too few for 100 labels and 1,000 to validate on"),
        ("blobs", "for images, and blobs has vector input"),
    ],
)
def test_a_run_that_cannot_be_made_is_refused(bench, blobs, command, message):
    assert message in bench(f"consistency {command}", status=1).err
