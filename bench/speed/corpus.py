"""Texts for the benchmark. None comes twice, so a cache of inputs has nothing to find."""

import hashlib
import random
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

import orjson

from ..datasets import load
from ..errors import DataError

_WARM_TEXTS = 256


class Text(NamedTuple):
    text: str
    label: str

    def message(self) -> bytes:
        return orjson.dumps({"id": hashed_id(self.text), "text": self.text, "label": self.label})


class Corpus:
    """This holds the texts. `train` is timed; `warm` and `queries` come from the test set."""

    def __init__(self, name: str, limit: int | None) -> None:
        data = load(name)
        if data.input != "text":
            raise DataError(f"{name} does not hold texts.")
        self._seen: set[str] = set()
        self._random = random.Random(0)
        train, test = (
            list(self._unseen(map(Text, part.inputs, part.labels)))
            for part in (data.train, data.test)
        )
        if len(test) < 4:
            raise DataError(f"{name} has too few test texts that differ from its training texts.")
        self._random.shuffle(train)
        self._random.shuffle(test)
        self.train = train[:limit]
        warm = min(_WARM_TEXTS, len(self.train), len(test) // 4)
        self.warm, self.queries = test[:warm], test[warm:]

    def endless(self) -> Iterator[Text]:
        """New texts of the usual lengths: the training texts with their words in another order."""
        for turn in count():
            for text, label in self.train:
                words = text.split()
                shuffled = " ".join(self._random.sample(words, len(words)))
                # A short text runs out of orders.
                tries = [Text(shuffled, label), Text(f"{shuffled} {turn}", label)]
                if found := next(self._unseen(tries), None):
                    yield found

    def _unseen(self, texts: Iterable[Text]) -> Iterator[Text]:
        for each in texts:
            # Texts that differ only in case or spaces may have the same tokens.
            if (form := "".join(each.text.casefold().split())) not in self._seen:
                self._seen.add(form)
                yield each


def hashed_id(name: object) -> str:
    """Ids in no order, like UUIDs. Rising ones would be kinder to the ledger's indexes."""
    return hashlib.blake2b(str(name).encode(), digest_size=16).hexdigest()
