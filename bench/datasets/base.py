"""A data set in memory."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, Self

import numpy as np
import orjson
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
    features: Sequence[dict[str, Any] | None] = ()  # of each example, if any has them

    @classmethod
    def of(cls, inputs: Sequence[Input], labels: Sequence[str]) -> Self:
        """Make a part of inputs that the daemon's parser has checked."""
        values = [
            (each.payload or np.asarray(each.value)) if each.field == "image" else each.value
            for each in inputs
        ]
        features = [orjson.loads(each.features or b"null") for each in inputs]
        return cls(values, labels, features=features if any(features) else ())

    @classmethod
    def join(cls, parts: Sequence["Part"]) -> Self:
        vectors = [part.vectors for part in parts if part.vectors is not None]
        return cls(
            [value for part in parts for value in part.inputs],
            [label for part in parts for label in part.labels],
            [origin for origin, part in enumerate(parts) for _ in part.labels],
            np.concatenate(vectors) if vectors else None,
            [each for part in parts for each in part.features or [None] * len(part)],
        )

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
            features=[self.features[row] for row in chosen] if self.features else (),
        )

    def messages(self) -> list[dict[str, Any]]:
        """Give each example's input and features: its vector once it is encoded, else its text."""
        name, inputs = ("text", self.inputs) if self.vectors is None else ("vector", self.vectors)
        return [{name: each, "features": f} for each, f in zip_longest(inputs, self.features)]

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
    train, test = Part.join([each.train for each in sets]), Part.join([each.test for each in sets])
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
