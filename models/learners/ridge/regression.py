"""`ridge`: ridge regression kept as sums, with local adaptation in closed form.

The local step has the objective of MbPA (de Masson d'Autume et al. 2019, arXiv:1906.01076): fit
the query's neighbours while staying near the base model. Under squared loss it needs no gradient
steps: it is a kernel ridge regression on the neighbours' residuals.
"""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ....memory.index import Examples, Memory, Neighbors
from ..tuned import HeldOut, TunedLearner

_RIDGE = 0.3
_KERNEL_SHARPNESS = 3.0


class Solution(NamedTuple):
    factor: Tensor  # Cholesky factor of the regularised Gram matrix
    targets: Tensor  # by class
    weights: tuple[Tensor, ...]  # their product is features by classes

    def scores(self, features: Tensor) -> Tensor:
        return reduce(torch.matmul, self.weights, features)


class Ridge(TunedLearner):
    options = (0.3, 0.1, 1.0, 3.0)  # how hard the local fit is held to the base model
    unadapted: ClassVar[float] = math.inf

    def __init__(
        self,
        memory: Memory,
        device: torch.device,
        neighbors: int = 32,
        abstain_rate: float = 0.02,
        random_features: int = 0,
    ) -> None:
        super().__init__(memory, device, neighbors, abstain_rate)
        self._projection = None
        if random_features:
            # NumPy promises that this legacy generator gives the same numbers in every version.
            normal = np.random.RandomState(0).standard_normal((memory.dimensions, random_features))
            self._projection = torch.from_numpy(normal).to(device)
        size = random_features or memory.dimensions
        self._gram = _RIDGE * torch.eye(size, dtype=torch.float64, device=device)
        self._sums = self._gram.new_zeros(0, size)  # classes by features

    def update(self, added: Examples, removed: Examples) -> None:
        counts = self.memory.labels.counts
        if new := len(counts) - len(self._sums):
            self._sums = torch.nn.functional.pad(self._sums, (0, 0, 0, new))
        for examples, sign in ((added, 1), (removed, -1)):
            if len(examples.classes):
                features = self._features(self._units(examples.keys))
                classes = torch.from_numpy(examples.classes).to(self.device)
                self._gram.addmm_(features.T, features, alpha=sign)
                self._sums.index_add_(0, classes, features, alpha=sign)
        self._sums[removed.classes[counts[removed.classes] == 0]] = 0
        self.__dict__.pop("_solution", None)

    @cached_property
    def _solution(self) -> Solution:
        return solve(self._gram, self._sums, self.memory.labels.counts)

    def _scores(self, units: Tensor, neighbors: Neighbors, option: float) -> Tensor:
        features = self._features(units)
        if option == self.unadapted:
            return self._solution.scores(features)
        pull = local_fit(neighbors, None, option)
        remainder = features - (pull[:, None] @ self._features(neighbors.units))[:, 0]
        local = self._by_class(neighbors.classes, pull) * self._solution.targets
        return self._solution.scores(remainder) + local

    def _held_out_scores(self, held_out: HeldOut, options: Sequence[float]) -> list[Tensor]:
        solution = self._solution
        factor, targets, _ = solution
        features = self._features(held_out.units)
        # Taking m copies of a key out changes the weights by one outer product (Sherman-Morrison).
        direction = torch.cholesky_solve(features.T, factor).T
        copies = held_out.copies.sum(dim=1, keepdim=True)
        leverage = copies * (features * direction).sum(dim=1, keepdim=True)
        residuals = held_out.copies * targets - copies * solution.scores(features)
        change = residuals / (1 - leverage).clamp(min=1e-6)

        neighbors = held_out.neighbors
        near = self._features(neighbors.units)
        scores = []
        for pull in _local_fits(neighbors, held_out.usable, options):
            remainder = features - (pull[:, None] @ near)[:, 0]
            base = solution.scores(remainder) - (remainder * direction).sum(1, True) * change
            scores.append(base + self._by_class(neighbors.classes, pull) * targets)
        return scores

    def _features(self, units: Tensor) -> Tensor:
        if self._projection is None:
            return units
        return torch.nn.functional.normalize((units @ self._projection).relu(), dim=-1)


def solve(gram: Tensor, sums: Tensor, counts: NDArray[Any]) -> Solution:
    # A rare label gets a higher target, or the common ones would drown it.
    shortfall = np.median(counts[counts > 0]) / np.maximum(counts, 1)
    targets = torch.from_numpy(np.sqrt(np.maximum(1, shortfall))).to(gram.device)
    factor = torch.linalg.cholesky(gram)
    if len(sums) > len(gram):  # solving for every class after each change would cost more
        return Solution(factor, targets, (torch.cholesky_inverse(factor), sums.T * targets))
    return Solution(factor, targets, (torch.cholesky_solve(sums.T * targets, factor),))


def local_fit(neighbors: Neighbors, trust: Tensor | None, strength: float) -> Tensor:
    """Say how much of each neighbour's residual is added to the query's scores."""
    return _local_fits(neighbors, trust, [strength])[0]


def _local_fits(
    neighbors: Neighbors, trust: Tensor | None, strengths: Sequence[float]
) -> list[Tensor]:
    """Solve the local fits. `trust` weighs each neighbour's error; at 0 it is left out."""
    to_query = _kernel(neighbors.similarities)
    among = _kernel(neighbors.units @ neighbors.units.mT)
    if trust is not None:
        to_query, among = to_query * trust, among * trust[:, :, None]
    identity = torch.eye(among.shape[1], dtype=among.dtype, device=among.device)
    return [
        torch.linalg.solve(among + strength * identity, to_query[:, :, None])[:, :, 0]
        if math.isfinite(strength)
        else torch.zeros_like(to_query)
        for strength in strengths
    ]


def _kernel(similarities: Tensor) -> Tensor:
    return torch.exp(_KERNEL_SHARPNESS * (similarities - 1))
