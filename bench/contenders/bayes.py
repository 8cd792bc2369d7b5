"""River's multinomial naive Bayes, on counts of words."""

import functools
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...daemon.settings import Settings
from ..datasets import Part
from .base import Contender, Model, Options, grid, terms


class NaiveBayes(Contender):
    name = "river-nb"
    package = "river"
    reads = "text"

    def candidates(self, settings: Settings) -> list[Options]:
        return grid({"bigrams": [False, True], "alpha": [1, 0.3, 0.1, 0.03]})

    def start(
        self, options: Options, train: Part, seed: int, settings: Settings
    ) -> AbstractContextManager[Model]:
        return nullcontext(_Running(options["alpha"], options["bigrams"]))


class _Running(Model):
    def __init__(self, alpha: float, bigrams: bool) -> None:
        from river.naive_bayes import MultinomialNB

        self._model: Any = MultinomialNB(alpha)
        self._bigrams = bigrams

    def learn(self, examples: Part) -> None:
        for text, label in zip(examples.inputs, examples.labels, strict=True):
            self._model.learn_one(Counter(terms(text, self._bigrams)), label)

    def predict(self, examples: Part) -> list[str | None]:
        """The labels of River's `predict_one`, which would look every term up for every text."""
        model, labels = self._model, self._model.classes_
        if not model.n_terms:  # River would divide by zero
            return [None] * len(examples)

        @functools.cache
        def evidence(term: str | None) -> NDArray[np.float64]:
            return np.log([model.p_feature_given_class(term, label) for label in labels])

        def scores(text: str) -> Any:
            # All unknown terms weigh the same.
            known = (t if t in model.feature_counts else None for t in terms(text, self._bigrams))
            return sum(map(evidence, known), prior)

        prior = np.log([model.p_class(label) for label in labels])
        return [labels[scores(text).argmax()] for text in examples.inputs]
