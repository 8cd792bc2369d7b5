"""These hold a batch a column at a time, and make an object for a row only if one is asked for.

Making a few objects for each vector would take as long as storing and learning it.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain
from typing import Any, Self, TypeVar, overload

import numpy as np

from ..keys import Floats, Keys
from .events import Event, Input, Stamped, Upsert
from .records import Stored
from .stamps import Stamp

Row = TypeVar("Row")


@dataclass(eq=False)
class _Table(Sequence[Row]):
    """A table is a sequence of rows. Its fields are its columns."""

    @abstractmethod
    def __iter__(self) -> Iterator[Row]: ...

    @property
    def _columns(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]

    def __len__(self) -> int:
        return len(self._columns[0])

    @overload
    def __getitem__(self, rows: int) -> Row: ...
    @overload
    def __getitem__(self, rows: slice) -> Self: ...
    def __getitem__(self, rows: int | slice) -> Row | Self:
        if not isinstance(rows, slice):
            row = range(len(self))[rows]
            return next(iter(self[row : row + 1]))
        return type(self)(*(c.take(rows) if type(c) is Keys else c[rows] for c in self._columns))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(_joined, zip(*(part._columns for part in parts), strict=True)))


def _joined(parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, VectorUpserts) for part in parts):
        return VectorUpserts.join(parts)
    if type(parts[0]) is Keys:
        return Keys.concatenate(parts)
    return np.concatenate(parts) if type(parts[0]) is np.ndarray else list(chain(*parts))


@dataclass(eq=False)
class VectorUpserts(_Table[Upsert]):
    """These are examples that have a vector, and at most a label and a subject."""

    ids: Sequence[str]
    labels: Sequence[str | None]
    subjects: Sequence[str | None]
    digests: Sequence[bytes]
    vectors: Floats
    keys: Keys

    def __iter__(self) -> Iterator[Upsert]:
        pairs = zip(self.vectors, self.digests, strict=True)
        inputs = (Input("vector", vector, b"", digest, 1) for vector, digest in pairs)
        return map(Upsert, self.ids, inputs, self.labels, self.subjects)


@dataclass(eq=False)
class Events(_Table[Stamped]):
    """These are stamped events of any kinds."""

    stamps: Sequence[Stamp]
    rows: Sequence[Event]

    @classmethod
    def of(cls, events: Sequence[Stamped]) -> "Events":
        if isinstance(events, Events):
            return events
        return cls([stamp for stamp, _ in events], [event for _, event in events])

    def __iter__(self) -> Iterator[Stamped]:
        return zip(self.stamps, self.rows, strict=True)

    @property
    def vectors(self) -> VectorUpserts | None:
        """Give the rows, if they are held as columns."""
        return self.rows if isinstance(self.rows, VectorUpserts) else None

    @cached_property
    def kinds(self) -> list[str]:
        if self.vectors:
            return ["unlabeled" if label is None else "labeled" for label in self.vectors.labels]
        return [event.kind for event in self.rows]


@dataclass(eq=False)
class StoredColumns(_Table[Stored]):
    """These are stored examples, with their keys in arrays as the memory needs them."""

    numbers: Sequence[int]
    labels: Sequence[str]
    priorities: Sequence[int]
    keys: Keys
    answers: Sequence[str | None]

    @classmethod
    def of(cls, stored: Sequence[Stored] = ()) -> "StoredColumns":
        if isinstance(stored, StoredColumns):
            return stored
        numbers, labels, priorities, keys, answers = list(zip(*stored, strict=True)) or [()] * 5
        return cls(numbers, labels, priorities, Keys.stack(keys), answers)

    def __iter__(self) -> Iterator[Stored]:
        keys = self.keys.split()
        return map(Stored, self.numbers, self.labels, self.priorities, keys, self.answers)

    def where(self, chosen: Sequence[object]) -> "StoredColumns":
        """Give the rows whose place in `chosen` is true."""
        if all(chosen):
            return self
        rows = [row for row, is_chosen in enumerate(chosen) if is_chosen]
        taken: list[Any] = [
            c.take(np.array(rows, np.int64)) if type(c) is Keys else [c[row] for row in rows]
            for c in self._columns
        ]
        return StoredColumns(*taken)
