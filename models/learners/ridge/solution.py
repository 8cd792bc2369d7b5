"""These solve a ridge regression from its sums, and keep that cheap while the sums change."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_CORRECTED_SHARE = 1 / 8  # of the matrix's size; past so many changed rows, factorising is quicker
_USES_BEFORE_WEIGHTS = 3
_BAND = 192
_DOMINANT = 16  # times the median count; what a label has beyond that is balanced in full


class Inverse:
    """This multiplies by the inverse of a Gram matrix, whose rows come and go.

    It factorises the matrix when first needed, and corrects for the rows since (Woodbury).
    """

    def __init__(self, gram: Callable[[], Tensor], ridge: float) -> None:
        self._gram = gram
        self.reset(ridge)

    def reset(self, ridge: float) -> None:
        self.ridge = ridge
        self._factor: Tensor | None = None
        self._changes: list[tuple[Tensor, Tensor]] = []  # rows, and those times their weights
        self._solved: list[Tensor] = []  # the same weighted rows, times the factorised inverse
        self._correction: tuple[Tensor, Tensor] | None = None

    def note(self, rows: Tensor, weights: Tensor | float) -> None:
        """Take note of rows that were added to the matrix, each with its weight."""
        if self._factor is not None:
            self._changes.append((rows, rows * weights))
            self._correction = None
            if sum(len(rows) for rows, _ in self._changes) > _CORRECTED_SHARE * len(self._factor):
                self.reset(self.ridge)

    def factorize(self) -> Tensor:
        if self._factor is None:
            matrix = self._gram()  # its diagonal is put back, which spares a copy of it all
            plain = matrix.diagonal().clone()
            try:
                matrix.diagonal().add_(self.ridge)
                self._factor = torch.linalg.cholesky(matrix)
            finally:
                matrix.diagonal().copy_(plain)
        return self._factor

    def times(self, rows: Tensor) -> Tensor:
        product = self._by_factor(rows)
        if not self._changes:
            return product
        if self._correction is None:
            if new := [weighted for _, weighted in self._changes[len(self._solved) :]]:
                self._solved += self._by_factor(torch.cat(new)).split(list(map(len, new)))
            changed, solved = (
                torch.cat([rows for rows, _ in self._changes]),
                torch.cat(self._solved),
            )
            core = solved @ changed.T
            core.diagonal().add_(1)
            self._correction = changed.T, torch.linalg.solve(core, solved)
        return product - product @ self._correction[0] @ self._correction[1]

    def _by_factor(self, rows: Tensor) -> Tensor:
        factor = self.factorize()  # cholesky_solve would copy it
        half = torch.linalg.solve_triangular(factor, rows.T, upper=False)
        product: Tensor = torch.linalg.solve_triangular(factor.mT, half, upper=True)
        return product.T


class Solution:
    """This scores features by the regression as it stands. Make a new one after each change."""

    def __init__(self, inverse: Inverse, sums: Tensor, targets: Tensor) -> None:
        self.inverse = inverse
        self.targets = targets  # by class
        self._sums = sums  # classes by features
        self._weights: Tensor | None = None
        self._uses = 0

    def scores(self, features: Tensor) -> Tensor:
        # Solving for every class pays only if the solution lasts.
        self._uses += 1
        classes, size = self._sums.shape
        if self._weights is None and self._uses >= _USES_BEFORE_WEIGHTS and classes <= size:
            self._weights = self.inverse.times(self._sums).T * self.targets
        if self._weights is None:
            return self.inverse.times(features) @ self._sums.T * self.targets
        return features @ self._weights

    def widen(self, classes: int) -> None:
        """Give the classes that have come since it was made a score of 0."""
        if more := classes - len(self._sums):
            self._sums = torch.nn.functional.pad(self._sums, (0, 0, 0, more))
            self.targets = torch.nn.functional.pad(self.targets, (0, more), value=1)
            self._weights = None


def add_to_gram(gram: Tensor, rows: Tensor, sign: int) -> None:
    """Add rows to a Gram matrix's lower triangle, which is all that a factorisation reads."""
    for start in range(0, len(gram), _BAND):
        end = start + _BAND
        gram[start:end, :end].addmm_(rows[:, start:end].T, rows[:, :end], alpha=sign)


def targets_for(counts: NDArray[Any], balance: float) -> NDArray[np.float64]:
    """Give a rare label a higher target and a common one a lower, so that neither drowns the other.

    >>> [targets_for(np.array([4, 16, 64]), each).round(2).tolist() for each in (0, 0.5, 1)]
    [[1.0, 1.0, 1.0], [2.0, 1.0, 0.62], [4.0, 1.0, 0.25]]
    """
    used = np.sort(counts[counts > 0])  # np.median takes far longer, and every answer needs this
    median = (used[len(used) // 2] + used[(len(used) - 1) // 2]) / 2 if len(used) else 1
    shortfall = median / np.maximum(counts, 1)
    gentler = balance * (0.4 + 0.6 * balance)  # a common label is asked for more often, too
    common = np.minimum(np.maximum(shortfall, 1 / _DOMINANT), 1)
    targets: NDArray[np.float64] = common**gentler * (shortfall / common) ** balance
    return targets
