"""`ridge` with soft targets (Laine and Aila 2017, arXiv:1610.02242, with neighbours for noise).

The soft targets have sums of their own, so the labels-only model is always at hand. It decides
what is familiar, and so unlabelled traffic can never talk the model out of abstaining.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....memory.index import Examples, Memory, Neighbors
from ....memory.job import Job
from ....memory.keys import Ints, Keys
from ..base import Prediction, Queries
from ..calibration import familiarity
from ..checkpoint import Checkpoint
from ..metrics import LearnerMetrics
from ..tuning import Tuning
from .graph import NO_ROW, NeighborGraph
from .mixing import RidgeWithWords
from .regression import Strengths, local_fit
from .solution import Inverse, Solution
from .sweep_job import Sweeps
from .sweeper import Priors, Sweeper

_PRIOR_TEMPERATURE = 0.07
_GATE = (0.8, 1.2)  # times the familiarity that 2% of stored examples fall short of
_LEAST_MASS = 0.3  # a target with less has mostly unfamiliar surroundings, and is not used
_SOFT_NEIGHBORS = 16
_SOFT_STRENGTH = 1.7  # the local fit trusts a soft target this many times less than a label
_FEW_LABELS = 8  # examples of the median label, up to which soft targets count in full
_CHUNK = 1024


class SoftRidge(RidgeWithWords):
    uses_unlabeled = True

    def __init__(self, memory: Memory, *settings: Any, reads_text: bool) -> None:
        super().__init__(memory, *settings, reads_text=reads_text)
        self.graph = NeighborGraph(memory.labels)
        self.sweeper = Sweeper(memory, self.graph, self._priors_of, self._serve)
        self.in_use = 0  # soft targets
        self._influence = 1.0  # of a soft target; it fades as labels grow plentiful
        self._soft_inverse = Inverse(
            lambda: self._gram + self._influence * self._soft_gram, self.option.ridge
        )
        self._clear_sums()

    def _clear_sums(self) -> None:
        self._soft_gram = self._gram.new_zeros(())  # a matrix only while there are soft targets
        self._soft_sums = torch.zeros_like(self._sums)
        self._soft_counts = self._sums.new_zeros(len(self._sums))
        self._soft_inverse.reset(self.option.ridge)

    def update(self, added: Examples, removed: Examples) -> None:
        super().update(added, removed)
        if new := len(self._sums) - len(self._soft_sums):
            self._soft_sums = torch.nn.functional.pad(self._soft_sums, (0, 0, 0, new))
            self._soft_counts = torch.nn.functional.pad(self._soft_counts, (0, new))
        counts = self.memory.labels.counts
        influence = min(1.0, _FEW_LABELS / np.median(counts[counts > 0])) if counts.any() else 1.0
        if influence != self._influence:
            self._influence = float(influence)
            self._soft_inverse.reset(self.option.ridge)
        self.sweeper.note_labeled(added, removed)
        if len(self.graph) and len(emptied := self._emptied(removed)):
            self._drop_classes(emptied)
        self.__dict__.pop("_soft_solution", None)

    def _note(self, features: Tensor, sign: int) -> None:
        super()._note(features, sign)
        self._soft_inverse.note(features, sign)

    def _reset(self) -> None:
        super()._reset()
        self._soft_inverse.reset(self.option.ridge)
        self.__dict__.pop("_soft_solution", None)

    def update_unlabeled(self, added: Examples, removed: Examples) -> None:
        rows = self.graph.rows_of(removed.numbers)
        self._count(rows[rows != NO_ROW], removed.keys.take(rows != NO_ROW), -1)
        self.graph.close(rows[rows != NO_ROW])
        self.sweeper.note_unlabeled(added, removed)

    def tune(self) -> Iterator[None]:
        yield from super().tune()
        self.sweeper.note_tuning()

    def jobs(self, checkpoint: Checkpoint, metrics: LearnerMetrics) -> list[Job]:
        (tuning,) = super().jobs(checkpoint, metrics)
        assert isinstance(tuning, Tuning)
        return [tuning, Sweeps(self, tuning, checkpoint, metrics)]

    @property
    def recipe(self) -> list[int]:
        """Give the settings that soft targets depend on."""
        return [self.neighbors, len(self._gram)]

    def load(self, tensors: dict[str, Tensor], labels: list[str]) -> bool:
        """Take up a saved graph, as far as the pool still holds it. True if the two match."""
        self.graph.load(tensors, labels)
        rows = self.graph.all_rows()
        held = np.isin(self.graph["number"][rows], self.memory.pool.index.numbers())
        self.graph.close(rows[~held])
        self._count_held(rows[held], 1)
        return len(rows) == len(self.graph) == len(self.memory.pool.index)

    def predict(self, queries: Queries, neighbors: Neighbors, adapt: bool) -> Prediction:
        return self._predict(queries, neighbors, adapt, self._guessed if self.in_use else None)

    def predict_from_labels(
        self, queries: Queries, neighbors: Neighbors, adapt: bool
    ) -> Prediction:
        return super().predict(queries, neighbors, adapt)

    def _guessed(self, keys: Keys, inputs: Tensor, near: Neighbors, option: Strengths) -> Tensor:
        """Score by the model that has also learned the soft targets."""
        scores = self._soft_solution.scores(self._features(inputs))
        return scores if math.isinf(option.local) else scores + self._adapt(keys, near)

    @cached_property
    def _soft_solution(self) -> Solution:
        counts, share = self.memory.labels.counts, self._influence
        counts = (counts + share * self._soft_counts.cpu().numpy()) * (counts > 0)
        sums = self._sums + share * self._soft_sums
        return Solution(self._soft_inverse, sums, self._targets(counts))

    def _adapt(self, keys: Keys, labeled: Neighbors) -> Tensor:
        """Give the local step, over the labelled neighbours and the nearest soft targets."""
        solution, soft = (
            self._soft_solution,
            self.memory.pool.index.search(keys.units, _SOFT_NEIGHBORS),
        )
        rows = self.graph.rows_of(soft.numbers.numpy())
        values = self.graph["served_values"][rows] * (rows != NO_ROW)[:, :, None]
        shares = torch.from_numpy(values).to(self.device).double()
        classes = torch.from_numpy(self.graph["served_classes"][rows]).to(self.device)
        mass = shares.sum(dim=2)
        both = Neighbors(
            *map(torch.hstack, zip(labeled, self._with_views(keys, soft)[1], strict=True))
        )
        trust = mass * (self._influence / _SOFT_STRENGTH)
        trust = torch.hstack([torch.ones_like(labeled.similarities), trust])
        pull = local_fit(both, trust, self.option.local)
        on_labels, on_soft = pull.split([labeled.classes.shape[1], mass.shape[1]], dim=1)
        shares = shares * (on_soft / mass.clamp(min=1e-9))[:, :, None]
        wanted = self._by_class(
            torch.hstack([labeled.classes, classes.flatten(1)]),
            torch.hstack([on_labels, shares.flatten(1)]),
        )
        fitted = solution.scores((pull[:, None] @ self._features(both.units))[:, 0])
        return wanted * solution.targets - fitted

    def _priors_of(self, keys: Keys) -> Priors:
        neighbors = self.memory.index.search(keys.units, self.neighbors).to(self.device)
        scores = self._hide_unused(self._scores(*self._with_views(keys, neighbors), self.option))
        usual = max(self._calibrations[self.option].usual, 1e-6)
        familiar = familiarity(scores, neighbors.similarities[:, 0]) / usual
        gates = ((familiar - _GATE[0]) / (_GATE[1] - _GATE[0])).clamp(0, 1)
        prior = (scores / _PRIOR_TEMPERATURE).softmax(dim=1)
        return Priors(prior.float().cpu(), gates.float().cpu(), neighbors)

    def _serve(self, rows: Ints) -> None:
        graph = self.graph
        keys = self.memory.pool.index.get(graph["number"][rows]).keys
        self._count(rows, keys, -1)
        values = graph["target_values"][rows]
        graph["served_values"][rows] = values * (values.sum(axis=1, keepdims=True) > _LEAST_MASS)
        graph["served_classes"][rows] = graph["target_classes"][rows]
        self._count(rows, keys, 1)

    def _drop_classes(self, classes: Ints) -> None:
        """Drop the targets of classes at once, since a new label may be given the same class."""
        graph = self.graph
        theirs = np.isin(graph["served_classes"], classes) & (graph["served_values"] > 0)
        rows = np.flatnonzero(theirs.any(axis=1))
        self._count_held(rows, -1)
        graph.drop_classes(classes)
        self._count_held(rows, 1)
        self.sweeper.note_everything()

    def _count_held(self, rows: Ints, sign: int) -> None:
        pool = self.memory.pool.index
        for part in np.array_split(rows, len(rows) // _CHUNK + 1):
            self._count(part, pool.get(self.graph["number"][part]).keys, sign)

    def _count(self, rows: Ints, keys: Keys, sign: int) -> None:
        """Add the rows' served targets to the sums, or take them out. A target's mass weighs it."""
        used = np.flatnonzero(self.graph["served_values"][rows].any(axis=1))
        if not len(used):
            return
        targets = self.graph.dense("served", rows[used]).to(self.device).double()
        features = self._features(self._inputs(keys.take(used)))
        masses = targets.sum(dim=1, keepdim=True)
        self._soft_gram = self._soft_gram.expand_as(self._gram).contiguous()
        self._soft_gram.addmm_(features.T, features * masses, alpha=sign)
        self._soft_inverse.note(features, sign * self._influence * masses)
        self._soft_sums.addmm_(targets.T, features, alpha=sign)
        self._soft_counts.add_(targets.sum(dim=0), alpha=sign)
        self.in_use += sign * len(used)
        if not self.in_use:
            self._clear_sums()
        self.__dict__.pop("_soft_solution", None)
