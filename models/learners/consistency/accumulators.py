"""Temporal ensembling's running mean of each example's predictions."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from ....memory.keys import Ints

_DECAY = 0.6
_LEAST_SUM = 1e-6  # below this, an accumulator knows nothing of the outputs that are left


class Accumulators:
    """One row Z for each example that has been visited, found by the example's number.

    Probabilities add up to 1, so after t visits a row adds up to 1 - 0.6^t. Dividing by that sum
    is the paper's correction, needs no count of visits, and still holds when an output is dropped.
    """

    def __init__(self) -> None:
        self._rows: dict[int, int] = {}
        self._free: list[int] = []
        self._table = torch.zeros(0, 0)

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, number: int) -> bool:
        return number in self._rows

    def numbers(self) -> Ints:
        return np.fromiter(self._rows, np.int64, len(self))

    def values(self) -> Tensor:
        """Give the accumulators, in the order of `numbers`."""
        return self._table[list(self._rows.values())]

    def load(self, numbers: Ints, values: Tensor) -> None:
        self._rows = {number: row for row, number in enumerate(numbers.tolist())}
        self._free, self._table = [], values.cpu().clone()

    def targets(self, numbers: Ints) -> tuple[Tensor, Tensor]:
        """Give each example's target, and whether it has one."""
        rows = torch.tensor([self._rows.get(number, -1) for number in numbers.tolist()])
        values = torch.zeros(len(rows), self._table.shape[1])
        values[rows >= 0] = self._table[rows[rows >= 0]]
        sums = values.sum(dim=1)
        return values / sums.clamp(min=_LEAST_SUM)[:, None], sums >= _LEAST_SUM

    def visit(self, numbers: Ints, probabilities: Tensor) -> None:
        """Take predictions in. An example that is in the batch twice is visited once."""
        numbers, firsts = np.unique(numbers, return_index=True)
        rows = [self._row(number) for number in numbers.tolist()]
        self._table[rows] = self._table[rows].lerp(probabilities.cpu()[firsts], 1 - _DECAY)

    def drop(self, numbers: Iterable[int]) -> int:
        """Drop accumulators, and return how many of these examples had one."""
        rows = [self._rows.pop(number) for number in numbers if number in self._rows]
        self._table[rows] = 0
        self._free += rows
        return len(rows)

    def add_output(self) -> None:
        self._table = torch.nn.functional.pad(self._table, (0, 1))

    def keep_outputs(self, kept: Tensor) -> None:
        self._table = self._table[:, kept.cpu()]

    def merge_outputs(self, source: int, target: int) -> None:
        self._table[:, target] += self._table[:, source]
        self._table[:, source] = 0

    def _row(self, number: int) -> int:
        if number not in self._rows:
            if not self._free:
                size, spare = len(self._table), len(self._table) // 2 + 64
                self._table = torch.cat([self._table, torch.zeros(spare, self._table.shape[1])])
                self._free = list(range(size, size + spare))
            self._rows[number] = self._free.pop()
        return self._rows[number]
