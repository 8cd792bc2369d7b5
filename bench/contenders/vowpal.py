"""Vowpal Wabbit's one-against-all classifier, on words or on the same encodings as ours."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...daemon.settings import Settings
from ..datasets import Part
from .base import Contender, Model, Options, grid, terms

_UPDATES = {"adaptive": [], "constant": ["--sgd", "--power_t", "0"]}
# A tiny constant rate is little more than a sum of examples, which their order cannot upset.
_RATES = {"adaptive": [0.5, 5, 0.05, 0.005, 0.0005], "constant": [0.5, 0.00005]}
_LOSSES = ["squared", "logistic"]
_FEATURE_BITS = 18
_MOST_BITS = 26


def one_against_all(labels: int) -> list[str]:
    """Give its arguments. Each label has its own copy of the features in one table of weights."""
    bits = min(_FEATURE_BITS + labels.bit_length(), _MOST_BITS)
    return ["--quiet", "--oaa", str(labels), "--bit_precision", str(bits)]


class _Vowpal(Contender):
    package = "vowpalwabbit"

    def candidates(self, settings: Settings) -> list[Options]:
        # Its own default comes first, and so wins a tie.
        return [
            options
            for update, rates in _RATES.items()
            for options in grid({"update": [update], "loss": _LOSSES, "learning_rate": rates})
        ]

    @abstractmethod
    def _features(self, examples: Part) -> list[str]: ...

    @contextmanager
    def start(
        self, options: Options, train: Part, seed: int, settings: Settings
    ) -> Iterator[Model]:
        from vowpalwabbit import Workspace

        labels = sorted(set(train.labels))
        workspace = Workspace(
            arg_list=[
                *one_against_all(len(labels)),
                *("--loss_function", options["loss"], *_UPDATES[options["update"]]),
                *("--learning_rate", str(options["learning_rate"])),
            ]
        )
        try:
            yield _Running(workspace, labels, self._features)
        finally:
            workspace.finish()


class VowpalWords(_Vowpal):
    name = "vw-words"
    reads = "text"

    def _features(self, examples: Part) -> list[str]:
        return [" ".join(terms(text, bigrams=True)) for text in examples.inputs]


class VowpalVectors(_Vowpal):
    name = "vw-vectors"
    reads = "vectors"

    def _features(self, examples: Part) -> list[str]:
        assert examples.vectors is not None
        units = examples.vectors / np.linalg.norm(examples.vectors, axis=1, keepdims=True)
        template = " ".join(f"{place}:%.5f" for place in range(units.shape[1]))
        return [template % tuple(unit) for unit in units.tolist()]


class _Running(Model):
    def __init__(
        self, workspace: Any, labels: list[str], features: Callable[[Part], list[str]]
    ) -> None:
        self._workspace = workspace
        self._labels = labels
        self._numbers = {label: number for number, label in enumerate(labels, 1)}
        self._features = features

    def learn(self, examples: Part) -> None:
        for features, label in zip(self._features(examples), examples.labels, strict=True):
            self._workspace.learn(f"{self._numbers[label]} |f {features}")

    def predict(self, examples: Part) -> list[str]:
        numbers = (self._workspace.predict(f"|f {each}") for each in self._features(examples))
        return [self._labels[number - 1] for number in numbers]
