import numpy as np
import pytest

from everlearn.bench import feedback, unlabeled
from everlearn.bench.datasets import Dataset, Part
from everlearn.daemon.settings.loading import load_settings
from support.data import clusters


def part(examples):
    vectors = np.array([example["vector"] for example in examples], np.float32)
    return Part(list(vectors), [example["label"] for example in examples], (), vectors)


DATA = Dataset("blobs", "vector", part(clusters(1200, 40)), part(clusters(200, 40, seed=1)))


def test_calibration_error_weighs_each_bins_gap_by_its_size():
    confidences, hits = np.array([1, 1, 1, 0.5]), np.array([True, True, False, True])
    assert feedback.calibration_error(confidences, hits) == pytest.approx(0.75 / 3 + 0.25 * 0.5)


def test_the_figures_of_an_easy_set_are_as_they_must_be():
    settings = load_settings()
    clean = feedback.clean(DATA, settings, unfamiliar=part(clusters(64, 64)[40:]))
    assert clean["accuracy"] == 1
    assert clean["out-of-scope queries that abstain"] > 0.9
    assert min(feedback.rare(DATA, settings, seed=0).values()) > 0.95
    assert min(feedback.noisy(DATA, settings, seed=0).values()) > 0.95


def test_the_queue_finds_the_labels_that_chance_misses():
    chance, queue = (feedback.labeling(DATA, load_settings(), 0, [100], by) for by in (False, True))
    assert queue["accuracy with 100 labels, queue"] > chance["accuracy with 100 labels, random"]


def test_unlabelled_examples_gain_and_foreign_ones_cost_nothing():
    hard = Dataset("hard", "vector", *(part(clusters(800, 16, seed, 1.1)) for seed in (0, 1)))
    assert unlabeled.few_labels(hard, load_settings(), seed=0)["gain"] > 0.01
    strangers = part([e for e in clusters(640, 64) if int(e["label"][1:]) >= 40])
    assert unlabeled.foreign(DATA, strangers, load_settings(), None)["loss to foreign traffic"] == 0


def test_small_labels_hold_beside_a_catch_all():
    assert min(feedback.catch_all(DATA, load_settings(), seed=0).values()) > 0.9
