"""What the text stream and the question stream have in common."""

import os
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import DataError


class Example(NamedTuple):
    request: dict[str, str]
    target: dict[str, Any]  # the fields that make the request an example to learn
    truths: Sequence[str]  # the right answers


class Domain(NamedTuple):
    """One data set of a stream."""

    name: str
    train: Sequence[Example]
    test: Sequence[Example]


class Sample(NamedTuple):
    """How much of each set is used. None is all of it."""

    train_rows: int | None
    test_rows: int | None
    held_out: bool = False  # test on training rows that the stream leaves out

    def draw(self, whole: Domain, source: str) -> Domain:
        """Give the first rows. No held-out row has the same `source` field as a learned one."""
        train, test = whole.train[: self.train_rows], whole.test
        if self.held_out:
            learned = {example.request[source] for example in train}
            test = [each for each in whole.train if each.request[source] not in learned]
            if not test:
                raise DataError(f"{whole.name} has no rows left to hold out. Lower --train-rows.")
        return Domain(whole.name, train, test[: self.test_rows])


@dataclass(frozen=True)
class Streams:
    domains: Sequence[Domain]
    orders: Mapping[str, Sequence[str]]  # the domains' names, under the name of each order
    figures: Sequence[str]  # what `mark` gives
    mark: Callable[[Mapping[str, Any], Sequence[str]], list[float]]  # a reply against its truths

    def examples(self, order: Sequence[str], seed: int, mixed: bool = False) -> list[Example]:
        """Domain after domain, each shuffled; or, if `mixed`, all shuffled together."""
        train = {domain.name: domain.train for domain in self.domains}
        stream = [each for name in order for each in shuffled(train[name], f"{name} {seed}")]
        return shuffled(stream, seed) if mixed else stream


def shuffled(examples: Sequence[Example], seed: int | str) -> list[Example]:
    return random.Random(seed).sample(examples, len(examples))


def find_folder(names: Iterable[str]) -> Path | None:
    """Give the first of these that is a folder, under EVERLEARN_DATA_DIR or else as a path."""
    root = os.environ.get("EVERLEARN_DATA_DIR")
    if root and not Path(root).is_dir():
        raise DataError(f"EVERLEARN_DATA_DIR is {root}, which is not a folder.")
    folders = (Path(base, name) for name in names for base in (root or "", ""))
    return next((folder for folder in folders if folder.is_dir()), None)
