"""River's multinomial naive Bayes, on counts of words."""

from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from typing import Any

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
        if not self._model.n_terms:  # River would divide by zero
            return [None] * len(examples)
        counts = (Counter(terms(text, self._bigrams)) for text in examples.inputs)
        return [self._model.predict_one(each) for each in counts]
