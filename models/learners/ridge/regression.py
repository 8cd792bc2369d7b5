"""`ridge`: ridge regression kept as sums, with local adaptation in closed form.

The local step has the objective of MbPA (de Masson d'Autume et al. 2019, arXiv:1906.01076): fit
the query's neighbours while staying near the base model. Under squared loss it needs no gradient
steps: it is a kernel ridge regression on the neighbours' residuals.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import RandomState
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from ....memory.index import NO_CLASS, Examples, Memory, Neighbors
from ....memory.keys import Ints, Keys
from ..calibration import MIN_SAMPLE
from ..tuned import HeldOut, Trials, TunedLearner
from .solution import Inverse, Solution, add_to_gram, targets_for

_RIDGES = (0.3, 1.0, 3.0)
_LOCAL_STRENGTHS = (0.3, 0.1, 1.0, 3.0, math.inf)
_LARGEST_TUNED = 2400  # features; with more, a factorisation for each ridge would hold requests up
_KERNEL_SHARPNESS = 3.0
_VIEW_WEIGHT = 0.6  # beside the key; at 1, wording outweighs meaning where examples are few


class Strengths(NamedTuple):
    ridge: float  # how hard the base model is held to zero
    local: float  # how hard the local fit is held to the base model; infinity turns it off


class Ridge(TunedLearner[Strengths]):
    """This regresses on keys and their views. `RidgeWithWords` makes a whole learner of it."""

    needs_neighbors = False

    def __init__(
        self,
        memory: Memory,
        device: torch.device,
        neighbors: int,
        abstain_rate: float,
        random_features: int,
        balance: float,
    ) -> None:
        inputs = memory.dimensions + memory.view_dimensions
        size = random_features or inputs
        ridges = _RIDGES if size <= _LARGEST_TUNED else _RIDGES[:1]
        self.options = [Strengths(*each) for each in product(ridges, _LOCAL_STRENGTHS)]
        super().__init__(memory, device, neighbors, abstain_rate)
        self._balance = balance
        self._projection = None
        if random_features:
            # NumPy promises that this legacy generator gives the same numbers in every version.
            normal = RandomState(0).standard_normal((inputs, random_features))
            self._projection = torch.from_numpy(normal).to(device)
        self._gram = torch.zeros(size, size, dtype=torch.float64, device=device)
        self._sums = self._gram.new_zeros(0, size)  # classes by features
        self._inverse = Inverse(lambda: self._gram, self.option.ridge)

    def update(self, added: Examples, removed: Examples) -> None:
        counts = self.labels.counts
        if new := len(counts) - len(self._sums):
            self._sums = torch.nn.functional.pad(self._sums, (0, 0, 0, new))
        for examples, sign in ((added, 1), (removed, -1)):
            if len(examples.classes):
                features = self._features(self._inputs(examples.keys))
                add_to_gram(self._gram, features, sign)
                for columns in (
                    torch.from_numpy(self.columns_of(examples.classes)).to(self.device).T
                ):
                    rows = slice(None) if columns.min() >= 0 else columns >= 0
                    self._sums.index_add_(0, columns[rows], features[rows], alpha=sign)
                self._note(features, sign)
        self._sums[self._emptied(removed)] = 0

    def _emptied(self, removed: Examples) -> Ints:
        """Give the columns of the labels that have gone with these examples."""
        columns = np.setdiff1d(self.columns_of(removed.classes), NO_CLASS)
        emptied: Ints = columns[self.labels.counts[columns] == 0]
        return emptied

    def _note(self, features: Tensor, sign: int) -> None:
        self._inverse.note(features, sign)
        self.__dict__.pop("_solution", None)

    def _reset(self) -> None:
        """Drop what was solved, with the rows that it was corrected for."""
        self._inverse.reset(self.option.ridge)
        self.__dict__.pop("_solution", None)

    @cached_property
    def _solution(self) -> Solution:
        return Solution(self._inverse, self._sums, self._targets(self.labels.counts))

    def _targets(self, counts: NDArray[Any]) -> Tensor:
        return torch.from_numpy(targets_for(counts, self._balance)).to(self.device)

    def _tune(self, numbers: Ints, keep: Callable[[Trials[Strengths]], None]) -> Iterator[None]:
        """Choose the strengths, by solutions that stay as they are while the sums move on."""
        solutions = {}
        for ridge in dict.fromkeys(
            each.ridge for each in self.options if len(numbers) >= MIN_SAMPLE
        ):
            (inverse := Inverse(lambda: self._gram, ridge)).factorize()
            targets = self._targets(self.labels.counts)
            solutions[ridge] = Solution(inverse, self._sums.clone(), targets)
            yield
        yield from self._choose(numbers, partial(self._held_out_scores, solutions=solutions), keep)
        self._reset()

    def _handicap(self, option: Strengths) -> float:
        return float(option.ridge != _RIDGES[0])  # in a small sample, less than 1 is chance

    def _scores(self, units: Tensor, neighbors: Neighbors, option: Strengths) -> Tensor:
        """Score inputs. `units` and `neighbors` are as `_with_views` gives them."""
        features = self._features(units)
        if math.isinf(option.local):
            return self._solution.scores(features)
        pull = local_fit(neighbors, None, option.local)
        remainder = features - (pull[:, None] @ self._features(neighbors.units))[:, 0]
        local = self._by_class(neighbors.classes, pull) * self._solution.targets
        return self._solution.scores(remainder) + local

    def _scores_without(
        self, units: Tensor, neighbors: Neighbors, groups: list[Examples]
    ) -> Tensor:
        """Do as `_scores`, each input as if a group of examples were not in the sums."""
        solution, members = self._solution, Examples.join(*groups)
        pull = local_fit(neighbors, None, self.option.local)
        remainders = self._features(units) - (pull[:, None] @ self._features(neighbors.units))[:, 0]
        scores = (
            solution.scores(remainders) + self._by_class(neighbors.classes, pull) * solution.targets
        )
        features = self._features(self._inputs(members.keys))
        classes = torch.from_numpy(members.classes).to(self.device)[:, None]
        wanted = self._by_class(classes, features.new_ones(classes.shape)) * solution.targets
        parts = features, solution.inverse.times(features), wanted - solution.scores(features)
        sizes = [len(each.numbers) for each in groups]
        split = zip(*(part.split(sizes) for part in parts), strict=True)
        for row, (own, directions, residuals) in enumerate(split):  # by Woodbury's identity
            core = -own @ directions.T
            core.diagonal().add_(1)
            scores[row] -= (directions @ remainders[row]) @ torch.linalg.solve(core, residuals)
        return scores

    def _held_out_scores(
        self,
        held_out: HeldOut,
        options: Sequence[Strengths],
        solutions: dict[float, Solution] | None = None,
    ) -> list[Tensor]:
        inputs, neighbors = self._with_views(held_out.keys, held_out.neighbors)
        features, near = self._features(inputs), self._features(neighbors.units)
        strengths = list(dict.fromkeys(each.local for each in options))
        pulls = _local_fits(neighbors, held_out.usable, strengths)
        remainders = features - (torch.stack(pulls, dim=1) @ near).transpose(0, 1)
        local = torch.stack([self._by_class(neighbors.classes, pull) for pull in pulls])
        copies = held_out.total
        scores: dict[Strengths, Tensor] = {}
        for ridge, solution in (solutions or {self.option.ridge: self._solution}).items():
            solution.widen(held_out.copies.shape[1])
            # Taking m copies of a key out changes the weights by one outer product.
            direction = solution.inverse.times(features)
            leverage = copies * (features * direction).sum(dim=1, keepdim=True)
            residuals = held_out.copies * solution.targets - copies * solution.scores(features)
            change = residuals / (1 - leverage).clamp(min=1e-6)
            base = solution.scores(remainders.flatten(0, 1)).unflatten(0, remainders.shape[:2])
            base += local * solution.targets - (remainders * direction).sum(2, True) * change
            scores |= {Strengths(ridge, each): base[n] for n, each in enumerate(strengths)}
        return [scores[option] for option in options]

    def _inputs(self, keys: Keys) -> Tensor:
        return _joined(self._units(keys), torch.from_numpy(keys.views).to(self.device))

    def _with_views(self, keys: Keys, neighbors: Neighbors) -> tuple[Tensor, Neighbors]:
        """Join queries and their neighbours to their views, and compare them by those too."""
        inputs, neighbors = self._inputs(keys), neighbors.to(self.device)
        if not self.memory.view_dimensions:
            return inputs, neighbors
        near = _joined(neighbors.units, neighbors.views)
        similarities = (near @ inputs[:, :, None])[:, :, 0]
        return inputs, neighbors._replace(units=near, similarities=similarities)

    def _features(self, inputs: Tensor) -> Tensor:
        if self._projection is None:
            return inputs
        return normalize((inputs @ self._projection).relu(), dim=-1)


def _joined(units: Tensor, views: Tensor) -> Tensor:
    """Join unit keys and their views into unit vectors."""
    size, more = units.shape[-1], views.shape[-1]
    if not more:
        return units
    joined = units.new_empty(*units.shape[:-1], size + more)
    share = size / (size + _VIEW_WEIGHT**2 * more)  # of the squared length
    torch.mul(units, math.sqrt(share), out=joined[..., :size])
    rest = joined[..., size:].copy_(views)
    rest *= math.sqrt(1 - share) / torch.linalg.vector_norm(rest, dim=-1, keepdim=True).clamp(min=1)
    return joined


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
