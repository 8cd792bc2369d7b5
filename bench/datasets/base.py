"""A data set in memory."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...memory.ledger import Input
from ..errors import DataError

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Part:
    """Examples to learn, or to test on."""

    inputs: Sequence[Any]  # texts; vectors; or images, as arrays of pixels or as files' bytes
    labels: Sequence[str]
    origins: Sequence[int] = ()  # in a joined set, the set that each example came from
    vectors: NDArray[np.float32] | None = field(default=None, repr=False)  # once encoded

    @classmethod
    def of(cls, inputs: Sequence[Input], labels: Sequence[str]) -> Self:
        """Make a part of inputs that the daemon's parser has checked."""
        values = [
            (each.payload or np.asarray(each.value)) if each.field == "image" else each.value
            for each in inputs
        ]
        return cls(values, labels)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Rows) -> Self:
        chosen = rows.tolist()
        return replace(
            self,
            inputs=[self.inputs[row] for row in chosen],
            labels=[self.labels[row] for row in chosen],
            origins=[self.origins[row] for row in chosen] if self.origins else (),
            vectors=None if self.vectors is None else self.vectors[rows],
        )

    @cached_property
    def digest(self) -> str:
        """Give a hash of the inputs, in order."""
        digest = hashlib.sha256()
        for value in self.inputs:
            if isinstance(value, np.ndarray):
                value = f"{value.dtype}{value.shape}".encode() + value.tobytes()
            content = value.encode() if isinstance(value, str) else value
            digest.update(len(content).to_bytes(8) + content)
        return digest.hexdigest()


@dataclass(frozen=True)
class Dataset:
    name: str
    input: str  # text, image or vector
    train: Part
    test: Part


def join(sets: Sequence[Dataset]) -> Dataset:
    """One set made of several. Labels with the same name are the same label."""
    if len({each.input for each in sets}) > 1:
        kinds = ", ".join(f"{each.name} ({each.input})" for each in sets)
        raise DataError(f"Sets with different kinds of input cannot be joined: {kinds}.")

    def joined(parts: list[Part]) -> Part:
        return Part(
            [value for part in parts for value in part.inputs],
            [label for part in parts for label in part.labels],
            [origin for origin, part in enumerate(parts) for _ in part.labels],
        )

    train, test = joined([each.train for each in sets]), joined([each.test for each in sets])
    return Dataset("+".join(each.name for each in sets), sets[0].input, train, test)


def spread(labels: Sequence[str]) -> Rows:
    """Give a fixed random order of rows, of which any beginning has the labels in proportion."""
    generator = np.random.default_rng(0)
    classes = np.unique(labels, return_inverse=True)[1]
    places = np.empty(len(labels))
    for each in range(classes.max() + 1):
        rows = generator.permutation(np.flatnonzero(classes == each))
        places[rows] = (np.arange(len(rows)) + generator.random()) / len(rows)
    return places.argsort(kind="stable")
