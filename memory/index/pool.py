"""The pool: a bounded share of the ledger's unlabelled examples, ready for search and replay."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..ledger import NO_CUTOFF, NO_LABEL, KeyStore, Kind, Ledger, Stored, StoredColumns
from .cutoffs import move_cutoff
from .key_index import Examples, KeyIndex


class Pool:
    """This holds the unlabelled keys of lowest priority, whatever order they came in.

    It is apart from the labelled examples, which plentiful traffic would otherwise crowd out.
    """

    def __init__(
        self,
        ledger: Ledger,
        store: KeyStore,
        index: KeyIndex,
        capacity: int,
        as_arrays: Callable[[StoredColumns], Examples],
    ) -> None:
        self.index = index
        self._ledger, self._store = ledger, store
        self._capacity = capacity
        self._as_arrays = as_arrays
        self._cutoff = NO_CUTOFF if capacity else 0  # every example of a lower priority is held

    def load(self, rows: int) -> Iterator[None]:
        if not self._capacity:
            return
        if self._ledger.counts[Kind.UNLABELED] > self._capacity:
            self._cutoff = self._ledger.priority_at(NO_LABEL, self._capacity)
        for columns in self._ledger.unlabeled(self._store, rows, self._cutoff):
            self.index.add(self._as_arrays(columns))
            yield

    def update(
        self, added: Sequence[Stored], removed: Sequence[Stored]
    ) -> tuple[Examples, Examples]:
        """Follow a committed transaction. Returns what came into the pool, and what left it."""
        left = self._take_out([example.number for example in removed])
        came = [example for example in added if example.priority < self._cutoff]
        wanted = min(self._capacity, self._ledger.counts[Kind.UNLABELED])
        if surplus := len(self.index) + len(came) - wanted:
            move = move_cutoff(self._ledger, self._store, NO_LABEL, self._cutoff, surplus)
            self._cutoff = move.cutoff
            came = [example for example in came if example.priority < move.cutoff] + move.joining
            left = Examples.join(left, self._take_out(move.leaving))
        examples = self._as_arrays(StoredColumns.of(came))
        self.index.add(examples)
        return examples, left

    def _take_out(self, numbers: list[int]) -> Examples:
        held = self.index.get(np.array(numbers, np.int64))
        self.index.remove(held.numbers)
        return held
