"""`ridge` with soft targets (Laine and Aila 2017, arXiv:1610.02242, with neighbours for noise).

The soft targets have sums of their own, so the labels-only model is always at hand. It decides
what is familiar, and so unlabelled traffic can never talk the model out of abstaining.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....memory.index import Examples, Memory, Neighbors
from ....memory.job import Job
from ....memory.keys import Ints, Units
from ..base import Prediction, Queries
from ..calibration import familiarity
from ..checkpoint import Checkpoint
from ..metrics import LearnerMetrics
from ..tuning import Tuning
from .graph import NO_ROW, NeighborGraph
from .regression import Ridge, Solution, local_fit, solve
from .sweep_job import Sweeps
from .sweeper import Priors, Sweeper

_PRIOR_TEMPERATURE = 0.07
_GATE = (0.8, 1.2)  # times the familiarity that 2% of stored examples fall short of
_LEAST_MASS = 0.3  # a target with less has mostly unfamiliar surroundings, and is not used
_SOFT_NEIGHBORS = 16
_SOFT_STRENGTH = 1.7  # the local fit trusts a soft target this many times less than a label
_FEW_LABELS = 8  # examples of the median label, up to which soft targets count in full
_CHUNK = 1024


class SoftRidge(Ridge):
    uses_unlabeled = True

    def __init__(self, memory: Memory, *settings: Any) -> None:
        super().__init__(memory, *settings)
        self.graph = NeighborGraph(memory.labels)
        self.sweeper = Sweeper(memory, self.graph, self._priors_of, self._serve)
        self.in_use = 0  # soft targets
        self._clear_sums()

    def _clear_sums(self) -> None:
        self._soft_gram = torch.zeros_like(self._gram)
        self._soft_sums = torch.zeros_like(self._sums)
        self._soft_counts = self._sums.new_zeros(len(self._sums))

    def update(self, added: Examples, removed: Examples) -> None:
        super().update(added, removed)
        if new := len(self._sums) - len(self._soft_sums):
            self._soft_sums = torch.nn.functional.pad(self._soft_sums, (0, 0, 0, new))
            self._soft_counts = torch.nn.functional.pad(self._soft_counts, (0, new))
        self.sweeper.note_labeled(added, removed)
        emptied = removed.classes[self.memory.labels.counts[removed.classes] == 0]
        if len(emptied) and len(self.graph):
            self._drop_classes(np.unique(emptied))
        self.__dict__.pop("_soft_solution", None)

    def update_unlabeled(self, added: Examples, removed: Examples) -> None:
        rows = self.graph.rows_of(removed.numbers)
        self._count(rows[rows != NO_ROW], removed.keys.units[rows != NO_ROW], -1)
        self.graph.close(rows[rows != NO_ROW])
        self.sweeper.note_unlabeled(added, removed)

    def tune(self) -> Iterator[None]:
        yield from super().tune()
        self.sweeper.note_tuning()

    def jobs(self, checkpoint: Checkpoint, metrics: LearnerMetrics) -> list[Job]:
        tuning = Tuning(self.tune, self.memory.labels)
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
        plain = super().predict(queries, neighbors, adapt)
        if not self.in_use:
            return plain
        option = self.option if adapt else self.unadapted
        features = self._features(self._units(queries.keys))
        solution = self._soft_solution
        scores = solution.scores(features)
        if adapt:
            scores += self._adapt(queries.keys.units, neighbors.to(self.device), solution)
        temperature = self._calibrations[option].temperature
        return plain._replace(probabilities=self._softmax(scores / temperature))

    def predict_from_labels(
        self, queries: Queries, neighbors: Neighbors, adapt: bool
    ) -> Prediction:
        return super().predict(queries, neighbors, adapt)

    @property
    def _influence(self) -> float:
        """Weigh the soft targets. They fade as labels grow plentiful, and add only mistakes."""
        counts = self.memory.labels.counts
        return min(1.0, _FEW_LABELS / float(np.median(counts[counts > 0])))

    @cached_property
    def _soft_solution(self) -> Solution:
        counts, share = self.memory.labels.counts, self._influence
        counts = (counts + share * self._soft_counts.cpu().numpy()) * (counts > 0)
        gram, sums = self._gram + share * self._soft_gram, self._sums + share * self._soft_sums
        return solve(gram, sums, counts)

    def _adapt(self, units: Units, labeled: Neighbors, solution: Solution) -> Tensor:
        """Give the local step, over the labelled neighbours and the nearest soft targets."""
        soft = self.memory.pool.index.search(units, _SOFT_NEIGHBORS)
        rows = self.graph.rows_of(soft.numbers.numpy())
        values = self.graph["served_values"][rows] * (rows != NO_ROW)[:, :, None]
        shares = torch.from_numpy(values).to(self.device).double()
        classes = torch.from_numpy(self.graph["served_classes"][rows]).to(self.device)
        mass = shares.sum(dim=2)
        both = Neighbors(*map(torch.hstack, zip(labeled, soft.to(self.device), strict=True)))
        trust = mass * (self._influence / _SOFT_STRENGTH)
        trust = torch.hstack([torch.ones_like(labeled.similarities), trust])
        pull = local_fit(both, trust, self.option)
        on_labels, on_soft = pull.split([labeled.classes.shape[1], mass.shape[1]], dim=1)
        shares = shares * (on_soft / mass.clamp(min=1e-9))[:, :, None]
        wanted = self._by_class(
            torch.hstack([labeled.classes, classes.flatten(1)]),
            torch.hstack([on_labels, shares.flatten(1)]),
        )
        fitted = solution.scores((pull[:, None] @ self._features(both.units))[:, 0])
        return wanted * solution.targets - fitted

    def _priors_of(self, units: Units) -> Priors:
        neighbors = self.memory.index.search(units, self.neighbors).to(self.device)
        queries = torch.from_numpy(units).to(self.device).double()
        scores = self._hide_unused(self._scores(queries, neighbors, self.option))
        usual = max(self._calibrations[self.option].usual, 1e-6)
        familiar = familiarity(scores, neighbors.similarities[:, 0]) / usual
        gates = ((familiar - _GATE[0]) / (_GATE[1] - _GATE[0])).clamp(0, 1)
        prior = (scores / _PRIOR_TEMPERATURE).softmax(dim=1)
        return Priors(prior.float().cpu(), gates.float().cpu(), neighbors)

    def _serve(self, rows: Ints) -> None:
        graph = self.graph
        units = self.memory.pool.index.get(graph["number"][rows]).keys.units
        self._count(rows, units, -1)
        values = graph["target_values"][rows]
        graph["served_values"][rows] = values * (values.sum(axis=1, keepdims=True) > _LEAST_MASS)
        graph["served_classes"][rows] = graph["target_classes"][rows]
        self._count(rows, units, 1)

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
            self._count(part, pool.get(self.graph["number"][part]).keys.units, sign)

    def _count(self, rows: Ints, units: Units, sign: int) -> None:
        """Add the rows' served targets to the sums, or take them out. A target's mass weighs it."""
        used = self.graph["served_values"][rows].any(axis=1)
        if not used.any():
            return
        targets = self.graph.dense("served", rows[used]).to(self.device).double()
        features = self._features(torch.from_numpy(units[used]).to(self.device).double())
        self._soft_gram.addmm_(features.T, features * targets.sum(dim=1, keepdim=True), alpha=sign)
        self._soft_sums.addmm_(targets.T, features, alpha=sign)
        self._soft_counts.add_(targets.sum(dim=0), alpha=sign)
        self.in_use += sign * int(used.sum())
        if not self.in_use:
            self._clear_sums()
        self.__dict__.pop("_soft_solution", None)
