"""What the bench asks of anything that it measures."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal

from ...daemon.settings import Settings
from ..datasets import Dataset, Part

Options = dict[str, Any]

_WORD = re.compile(r"\w+")


class Model(ABC):
    """One run's learner, which starts out knowing nothing."""

    @abstractmethod
    def learn(self, examples: Part) -> None:
        """Learn these, in their order."""

    @abstractmethod
    def predict(self, examples: Part) -> Sequence[str | None]: ...

    def settle(self) -> None:  # noqa: B027
        """Finish any work that was put off, before the final score."""


class Contender(ABC):
    name: str
    package: str
    reads: Literal["vectors", "text"]  # the encodings, or the examples' own inputs
    offline = False  # whether it trains once, on all the examples, and so has no curve

    def on(self, data: Dataset) -> "Contender":
        """Give the form of it that suits a data set."""
        return self

    @abstractmethod
    def candidates(self, settings: Settings) -> list[Options]:
        """All that decides how it learns. Among several, held-out training examples choose."""

    @abstractmethod
    def start(
        self, options: Options, train: Part, seed: int, settings: Settings
    ) -> AbstractContextManager[Model]:
        """Start a learner. `train` shows the size of its vectors, and its set of labels."""


def grid(choices: Mapping[str, Sequence[Any]]) -> list[Options]:
    return [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]


def terms(text: str, bigrams: bool) -> list[str]:
    """Give the features of the peers that read text.

    >>> terms("Card: not here", bigrams=True)
    ['card', 'not', 'here', 'card+not', 'not+here']
    """
    words = _WORD.findall(text.lower())
    return words + ["+".join(pair) for pair in itertools.pairwise(words) if bigrams]
