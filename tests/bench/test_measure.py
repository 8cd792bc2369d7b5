import numpy as np
import pytest

from everlearn.bench.contenders.base import Model
from everlearn.bench.datasets import Part
from everlearn.bench.measure import measure


class Goldfish(Model):
    """Always gives the last label that it learned."""

    def learn(self, examples):
        self.label = examples.labels[-1]

    def predict(self, examples):
        return [self.label] * len(examples)


@pytest.fixture
def score():
    train, test = Part("abc", "abc"), Part("abcc" + "cccc", "abcc" + "cccc")
    stream = np.array([0, 0, 1, 1, 1, 1, 2])
    return measure(Goldfish(), train, test, stream, stops=[2, 6, 7], probe=np.arange(4))


def test_the_curve_is_scored_on_the_probe_and_the_end_on_the_whole_test_set(score):
    assert [(p.examples, p.accuracy) for p in score.curve] == [(2, 0.25), (6, 0.25), (7, 0.5)]
    assert (score.accuracy, score.per_class) == (0.75, {"a": 0, "b": 0, "c": 1})


def test_seen_accuracy_leaves_out_the_labels_still_to_come(score):
    assert [point.seen_accuracy for point in score.curve] == [1, 0.5, 0.5]


def test_forgetting_is_the_mean_fall_of_a_label_from_its_best(score):
    assert score.forgetting == pytest.approx(2 / 3)
    assert score.model_copy(update={"curve": score.curve[-1:]}).forgetting is None


def test_rare_labels_are_scored_only_in_an_uneven_stream(score):
    assert (score.learned, score.rare_accuracy) == ({"a": 2, "b": 4, "c": 1}, 1)
    assert score.model_copy(update={"learned": {"a": 3, "b": 4, "c": 3}}).rare_accuracy is None
