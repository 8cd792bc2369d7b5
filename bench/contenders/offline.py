"""These peers are what a nightly job would train: once, on all the examples."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from ...daemon.settings import Settings
from ..datasets import Part
from .base import Contender, Model, Options, grid

Predict = Callable[[Part], Sequence[str]]


class Svm(Contender):
    """This is scikit-learn's linear SVM on TF-IDF of words, pairs and characters, and features."""

    name = "tfidf-svm"
    package = "scikit-learn"
    reads = "text"
    offline = True

    def candidates(self, settings: Settings) -> list[Options]:
        return grid({"C": [1, 0.3, 3]})

    def start(
        self, options: Options, train: Part, seed: int, settings: Settings
    ) -> AbstractContextManager[Model]:
        return nullcontext(_Offline(partial(_fit_svm, options["C"], seed)))


class FineTuned(Contender):
    """This is the daemon's own text model, fine-tuned under a head."""

    name = "fine-tuned"
    package = "transformers"
    reads = "text"
    offline = True

    def candidates(self, settings: Settings) -> list[Options]:
        encoder = settings.encoder.model_dump(include={"model", "revision", "max_length"})
        return [encoder | {"epochs": 2, "learning_rate": 1e-4}]

    def start(
        self, options: Options, train: Part, seed: int, settings: Settings
    ) -> AbstractContextManager[Model]:
        from .fine_tuning import fine_tune

        return nullcontext(_Offline(partial(fine_tune, options, seed, settings)))


class _Offline(Model):
    def __init__(self, fit: Callable[[Part], Predict]) -> None:
        self._fit = fit
        self._seen: list[Part] = []

    def learn(self, examples: Part) -> None:
        self._seen.append(examples)

    def settle(self) -> None:
        self._predict = self._fit(Part.join(self._seen))

    def predict(self, examples: Part) -> Sequence[str]:
        return self._predict(examples)


def _fit_svm(strength: float, seed: int, train: Part) -> Predict:
    from sklearn.svm import LinearSVC

    rows = fit_tfidf(train)
    svm = LinearSVC(C=strength, random_state=seed).fit(rows(train), train.labels)
    return lambda part: svm.predict(rows(part)).tolist()


def fit_tfidf(train: Part) -> Callable[[Part], Any]:
    """Give a function that turns examples into sparse rows of their terms and features."""
    from scipy.sparse import hstack
    from sklearn.feature_extraction import FeatureHasher
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizers = [
        TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True),
    ]
    hasher = FeatureHasher(2**16, input_type="string")

    def rows(part: Part) -> Any:
        named = [[f"{n}={v}" for n, v in (m["features"] or {}).items()] for m in part.messages()]
        halves = [each.transform(part.inputs) * 0.5**0.5 for each in vectorizers]
        return hstack([*halves, 0.4 * hasher.transform(named)], format="csr")

    for each in vectorizers:
        each.fit(train.inputs)
    return rows
