"""Finds the rows of ids, in 16 bytes of memory each.

Ids come in no order, so an index of them on the disk would have a page rewritten for every example,
which in a large ledger costs more than all the rest of learning.
"""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from ..keys import Ints

_FEWEST_CHANGES = 4096
_CHANGED_SHARE = 1 / 32  # after which the changes are sorted in
_GONE = 0  # no row has this number


class _Run:
    """A run is some rows' priorities in ascending order, each with the row's number."""

    def __init__(
        self, priorities: Sequence[int] | Ints = (), numbers: Sequence[int] | Ints = ()
    ) -> None:
        unsorted = np.asarray(priorities, np.int64)
        order = unsorted.argsort()
        self.priorities, self.numbers = unsorted[order], np.asarray(numbers, np.int64)[order]

    def places(self, wanted: Ints) -> Ints:
        """Give the places of the rows that have one of some distinct priorities."""
        starts = self.priorities.searchsorted(wanted)
        ends = self.priorities.searchsorted(wanted, "right")
        found = starts < ends
        spans = map(range, starts[found].tolist(), ends[found].tolist())
        places: Ints = np.fromiter(chain.from_iterable(spans), np.int64)
        return places.compress(self.numbers[places] != _GONE)

    def absorb(self, other: "_Run") -> None:
        places = self.priorities.searchsorted(other.priorities)
        self.priorities = np.insert(self.priorities, places, other.priorities)
        self.numbers = np.insert(self.numbers, places, other.numbers)

    def compact(self) -> None:
        if not (kept := self.numbers != _GONE).all():
            self.priorities, self.numbers = self.priorities[kept], self.numbers[kept]


class Ids:
    """This finds rows by priority, a hash of the id. Two ids may share one, so check the rows."""

    def __init__(self, priorities: Ints, numbers: Ints) -> None:
        self._older, self._recent = _Run(priorities, numbers), _Run()
        self._changes = 0

    def find(self, priorities: Iterable[int]) -> list[int]:
        """Give the numbers of the rows that have these priorities."""
        return [n for run, places in self._places(priorities) for n in run.numbers[places].tolist()]

    def among(self, priorities: Iterable[int]) -> set[int]:
        """Give those of these priorities that a row has."""
        found = self._places(priorities)
        return {each for run, places in found for each in run.priorities[places].tolist()}

    def add(self, priorities: Sequence[int], numbers: Sequence[int]) -> None:
        """Add ids that have no row yet."""
        if not numbers:
            return
        self._recent.absorb(_Run(priorities, numbers))
        self._changes += len(numbers)
        if self._changes > _FEWEST_CHANGES + _CHANGED_SHARE * len(self._older.numbers):
            self._older.absorb(self._recent)
            self._older.compact()
            self._recent, self._changes = _Run(), 0

    def remove(self, priorities: Iterable[int], numbers: Sequence[int]) -> None:
        for run, places in self._places(priorities):
            run.numbers[places[np.isin(run.numbers[places], numbers)]] = _GONE
        self._changes += len(numbers)

    def _places(self, priorities: Iterable[int]) -> list[tuple[_Run, Ints]]:
        wanted = np.sort(np.fromiter(set(priorities), np.int64))
        return [(run, run.places(wanted)) for run in (self._older, self._recent)]
