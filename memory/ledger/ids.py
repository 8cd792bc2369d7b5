"""Finds the rows of ids, in 16 bytes of memory each.

Ids come in no order, so an index of them on the disk would have a page rewritten for every example,
which in a large ledger costs more than all the rest of learning.
"""

from collections.abc import Iterable, Mapping
from itertools import chain

import numpy as np

from ..keys import Ints
from .records import priority_of

_FEWEST_CHANGES = 4096
_CHANGED_SHARE = 1 / 32  # after which the changes are sorted in
_GONE = 0  # no row has this number


class Ids:
    """This finds rows by priority, a hash of the id. Two ids may share one, so check the rows."""

    def __init__(self, pairs: Ints) -> None:
        """Index rows, given the priority and the number of each."""
        order = pairs[:, 0].argsort()
        self._priorities, self._numbers = pairs[order, 0], pairs[order, 1]
        self._recent: dict[str, tuple[int, int]] = {}
        self._gone = 0

    def find(self, priorities: Mapping[str, int]) -> list[int]:
        """Give the numbers of the rows that may be these ids'."""
        recent = [self._recent[each][1] for each in self._recent.keys() & priorities]
        numbers = self._numbers[self._places(priorities.values())]
        return [*recent, *numbers[numbers != _GONE].tolist()]

    def among(self, priorities: Iterable[int]) -> set[int]:
        """Give those of these priorities that a row has."""
        places = self._places(wanted := set(priorities))
        older = self._priorities[places][self._numbers[places] != _GONE].tolist()
        return wanted.intersection([*older, *(each for each, _ in self._recent.values())])

    def add(self, rows: Mapping[str, tuple[int, int]]) -> None:
        """Add the priority and the number of ids that have no row yet."""
        self._recent.update(rows)
        if len(self._recent) + self._gone > _FEWEST_CHANGES + _CHANGED_SHARE * len(self._numbers):
            self._sort_in()

    def remove(self, numbers: Mapping[str, int]) -> None:
        older = [each for each in numbers if self._recent.pop(each, None) is None]
        places, gone = self._places(map(priority_of, older)), set(numbers.values())
        self._numbers[[place for place in places if self._numbers[place] in gone]] = _GONE
        self._gone += len(older)

    def _places(self, priorities: Iterable[int]) -> list[int]:
        wanted = np.unique(np.fromiter(priorities, np.int64))
        starts = self._priorities.searchsorted(wanted)
        ends = self._priorities.searchsorted(wanted, "right")
        found = starts < ends
        return list(chain.from_iterable(map(range, starts[found].tolist(), ends[found].tolist())))

    def _sort_in(self) -> None:
        if self._gone:
            kept = self._numbers != _GONE
            self._priorities, self._numbers = self._priorities[kept], self._numbers[kept]
        new = Ids(np.array(list(self._recent.values()), np.int64).reshape(-1, 2))
        places = self._priorities.searchsorted(new._priorities)
        self._priorities = np.insert(self._priorities, places, new._priorities)
        self._numbers = np.insert(self._numbers, places, new._numbers)
        self._recent, self._gone = {}, 0
