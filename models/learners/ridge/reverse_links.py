"""The neighbour graph read backwards: which rows link to an example."""

import numpy as np

from ....memory.keys import Ints

_FEW = 4096


class ReverseLinks:
    """Links sorted by their end, with the recent ones apart so that adding a few sorts a few.

    Links that were since replaced stay until `reset`; they only cause a needless visit.
    """

    def __init__(self) -> None:
        self.reset(np.zeros(0, np.int64), np.zeros((0, 0), np.int64))

    def reset(self, rows: Ints, links: Ints) -> None:
        self._settled = _by_end(_pairs(rows, links))
        self._recent = self._settled[:, :0]

    @property
    def cluttered(self) -> bool:
        return bool(self._recent.shape[1] > max(_FEW, self._settled.shape[1] // 8))

    def add(self, rows: Ints, links: Ints) -> None:
        self._recent = _by_end(np.hstack([self._recent, _pairs(rows, links)]))

    def of(self, numbers: Ints) -> Ints:
        """Find the rows that link to these examples. A row may come twice."""
        found = []
        for ends, rows in (self._settled, self._recent):
            first, last = ends.searchsorted(numbers), ends.searchsorted(numbers, "right")
            sizes = last - first
            found.append(rows[np.repeat(last - sizes.cumsum(), sizes) + np.arange(sizes.sum())])
        return np.concatenate(found)


def _pairs(rows: Ints, links: Ints) -> Ints:
    return np.stack([links.ravel(), np.repeat(rows, links.shape[1])])


def _by_end(pairs: Ints) -> Ints:
    return np.ascontiguousarray(pairs[:, pairs[0].argsort(kind="stable")])
