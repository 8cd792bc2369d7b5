from collections import Counter
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from river.naive_bayes import MultinomialNB

from everlearn.bench import contenders
from everlearn.bench.contenders.base import Contender, Model, terms
from everlearn.bench.datasets import Dataset, Part, load
from everlearn.bench.encoding import encode
from everlearn.bench.experiment import Experiment, Plan
from everlearn.bench.schedules import Schedule
from everlearn.daemon.settings.loading import load_settings
from everlearn.models.encoders.pixels import PixelEncoder
from support.data import clusters, without


def texts(*labels):
    return Part([f"{label} {row}" for row, label in enumerate(labels)], labels)


# "a" is the better guess in training, and "b" in the test.
LOPSIDED = Dataset("lopsided", "text", texts(*"a" * 15, *"b" * 5), texts(*"abbb"))


class Stubborn(Contender, Model):
    """Always gives the label that its options name."""

    name, package, reads = "stubborn", "everlearn", "text"

    def __init__(self, *guesses):
        self.guesses, self.starts, self.learned, self.asked = guesses, 0, [], []

    def candidates(self, settings):
        return [{"guess": guess} for guess in self.guesses]

    def start(self, options, train, seed, settings):
        self.guess, self.starts = options["guess"], self.starts + 1
        return nullcontext(self)

    def learn(self, examples):
        self.learned.append(examples)

    def predict(self, examples):
        self.asked.append(examples)
        return [self.guess] * len(examples)


@pytest.fixture
def experiment(tmp_path):
    def make(data, contender, schedule="class-by-class", seeds=1, points=1, **settings):
        schedule = Schedule(schedule) if isinstance(schedule, str) else schedule
        plan = Plan([contender], [schedule], seeds, points, curve_examples=1000)
        return Experiment(data, plan, load_settings(overrides=settings), tmp_path / "out").runs()

    return make


def test_a_search_chooses_on_held_out_training_examples_under_the_same_schedule(experiment):
    (run,) = experiment(LOPSIDED, peer := Stubborn("b", "a"))
    assert [trial.accuracy for trial in run.search] == [0.25, 0.75]
    assert (run.options, run.accuracy) == ({"guess": "a"}, 0.25)
    learned, held = peer.learned[0], peer.asked[0]
    assert sorted([*learned.inputs, *held.inputs]) == sorted(LOPSIDED.train.inputs)
    assert "".join(learned.labels) in ("a" * 12 + "b" * 4, "b" * 4 + "a" * 12)
    assert len(peer.learned[-1]) == 20


def test_an_interrupted_experiment_goes_on_where_it_stopped(experiment):
    runs = experiment(LOPSIDED, Stubborn("a", "b"), seeds=3)
    first = next(runs)
    runs.close()
    again = list(experiment(LOPSIDED, peer := Stubborn("a", "b"), seeds=3))
    assert (again[0], len(again), peer.starts) == (first, 3, 2)


@pytest.mark.parametrize(
    "change",
    [
        {"data": replace(LOPSIDED, test=replace(LOPSIDED.test, labels="aabb"))},
        {"data": replace(LOPSIDED, test=replace(LOPSIDED.test, inputs="wxyz"))},
        {"guess": "b"},
        {"schedule": Schedule("shuffled", 2)},
        {"schedule": Schedule("2-way", 3)},
        {"points": 2},
    ],
)
def test_a_run_is_made_again_when_its_settings_differ(experiment, change):
    def starts(data=LOPSIDED, guess="a", schedule=Schedule("2-way", 2), points=1):  # noqa: B008
        list(experiment(data, peer := Stubborn(guess), schedule, points=points))
        return peer.starts

    assert [starts(), starts(), starts(**change)] == [1, 0, 1]


def test_a_damaged_result_is_made_again(experiment, tmp_path):
    list(experiment(LOPSIDED, Stubborn("b")))
    (kept,) = (tmp_path / "out/runs").iterdir()
    kept.write_text('{"accuracy": 1')
    assert next(experiment(LOPSIDED, Stubborn("b"))).accuracy == 0.75


def test_how_a_gradient_learner_is_measured_does_not_change_its_result(experiment, write_set):
    train, test = (without("id", clusters(400, seed=s, spread=2)) for s in (0, 1))
    write_set("hard", train, test)
    data, ensemble = load("hard"), contenders.find("ensemble")
    (plain,) = experiment(data, ensemble, "shuffled", memory={"capacity": 1000})
    (paused,) = experiment(data, ensemble, "shuffled", points=7)
    (slower,) = experiment(data, ensemble, "shuffled", learner={"learning_rate": 1e-7})
    assert (len(paused.curve), paused.options["memory"]["capacity"]) == (7, 1)
    assert plain.per_class == paused.per_class != slower.per_class


def test_an_example_that_is_drawn_twice_is_learned_twice(blobs):
    settings, ridge = load_settings(), contenders.find("ridge")
    train = encode(load("blobs"), settings)[0].train
    with ridge.start(ridge.candidates(settings)[0], train, 0, settings) as model:
        model.learn(train.take(np.array([0, 0, 1])))
        model.learn(train.take(np.array([1])))
        assert model._engine.status()["examples"]["labeled"] == 4


def test_encodings_are_kept_for_the_same_encoder_and_inputs(monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (4, 8, 8), np.uint8)
    encoded, real = [], PixelEncoder.encode
    monkeypatch.setattr(PixelEncoder, "encode", lambda e, v: encoded.append(len(v)) or real(e, v))

    def vectors(test, resolution=8):
        data = Dataset("noise", "image", Part(list(images[:3]), "aba"), Part([test], "b"))
        settings = load_settings(
            overrides={"encoder": {"kind": "pixels", "resolution": resolution}}
        )
        return encode(data, settings)[0].test.vectors[0]

    for image in (images[3], images[3], images[0]):
        assert vectors(image) == pytest.approx(image.ravel() / 255)
    assert len(vectors(images[3], resolution=4)) == 16
    assert encoded == [3, 1, 1, 3, 1]


@pytest.mark.parametrize("name", ["vw-words", "river-nb"])
def test_peers_read_text_and_labels_that_look_like_their_own_syntax(experiment, name):
    words = {"a | b": "Card:lost | x", "1": "naïve 'fee:2\nlate", "c:3": "parcel |here"}
    train = Part([*words.values()] * 10, [*words] * 10)
    test = Part(["LOST card", "late fee", "parcel", "?!"], [*words, "never learned"])
    (run,) = experiment(Dataset("odd", "text", train, test), contenders.find(name), "shuffled")
    assert run.per_class == dict.fromkeys(words, 1) | {"never learned": 0}
    assert run.encoder is None


def test_vowpal_wabbit_learns_from_the_encodings(experiment, blobs):
    (run,) = experiment(load("blobs"), contenders.find("vw-vectors"), "shuffled")
    assert (run.accuracy, run.encoder["dimensions"]) == (1, 16)


def test_naive_bayes_gives_the_labels_that_river_gives():
    generator = np.random.default_rng(0)
    inputs = [" ".join(map(str, generator.zipf(1.5, 6))) for _ in range(300)]
    train = Part(inputs[:200], generator.choice(list("aabbbcd"), 200).tolist())
    counts = [Counter(terms(text, bigrams=True)) for text in inputs]
    river = MultinomialNB(alpha=0.3)
    for each, label in zip(counts, train.labels, strict=False):
        river.learn_one(each, label)
    options = {"alpha": 0.3, "bigrams": True}
    with contenders.find("river-nb").start(options, train, 0, load_settings()) as model:
        model.learn(train)
        answers = model.predict(Part(inputs[200:], "?" * 100))
    assert answers == [river.predict_one(each) for each in counts[200:]]
    assert len(set(answers)) == 4
