"""`ridge` for tags: the same regressions, with a target of 0 or 1 for each tag."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....memory.index import NO_CLASS, Examples, Labels, Neighbors
from ....memory.keys import Ints
from ....memory.ledger import labels_in
from ..base import Prediction, Queries
from ..calibration import Calibration, Calibrator
from ..tag_calibration import TagCalibrator, tag_familiarity, tag_probabilities
from ..tuned import HeldOut
from .mixing import RidgeWithWords


class TagRidge(RidgeWithWords):
    """This scores tags. To the memory each set of tags is one class."""

    def __init__(self, *settings: Any, reads_text: bool) -> None:
        super().__init__(*settings, 0, reads_text=reads_text)  # each tag's offset is its balance
        self.labels = Labels()
        self._columns: Ints = np.full((0, 1), NO_CLASS)  # by class

    def update(self, added: Examples, removed: Examples) -> None:
        names = self.memory.labels.names
        for number in np.unique(added.classes).tolist():
            self._set_columns(number, self.labels.classes_of(labels_in(names[number])))
        new, old = (self.columns_of(each.classes) for each in (added, removed))
        self.labels.count(new[new >= 0], old[old >= 0])
        super().update(added, removed)

    def _set_columns(self, number: int, columns: Ints) -> None:
        rows, width = self._columns.shape
        if number >= rows or len(columns) > width:
            more = (
                (0, (number >= rows) * (2 * number + 1 - rows)),
                (0, max(0, len(columns) - width)),
            )
            self._columns = np.pad(self._columns, more, constant_values=NO_CLASS)
        self._columns[number] = NO_CLASS
        self._columns[number, : len(columns)] = columns

    def columns_of(self, classes: Ints) -> Ints:
        return self._columns[classes]

    def tune(self) -> Iterator[None]:
        return super().tune() if len(self.labels.counts) else iter(())

    def margins(self, probabilities: Tensor) -> Tensor:
        return (2 * probabilities - 1).abs().amin(dim=1)

    def doubts(self, probabilities: Tensor, classes: Ints) -> Tensor:
        truth = self._applies(torch.from_numpy(classes))
        has_others = torch.from_numpy(self.labels.counts) > truth
        return (2 * (truth - probabilities).abs() * has_others - 1).amax(dim=1)

    def _decide(
        self,
        queries: Queries,
        neighbors: Neighbors,
        scores: list[Tensor],
        nearest: Tensor,
        calibration: Calibration,
    ) -> Prediction:
        probabilities = self._probabilities(scores[0], calibration)
        abstain = tag_familiarity(nearest) < calibration.threshold
        return Prediction(probabilities, abstain, chosen=probabilities >= calibration.cut)

    def _calibrator(self) -> Calibrator:
        return TagCalibrator()

    def _probabilities(self, scores: Tensor, calibration: Calibration) -> Tensor:
        return tag_probabilities(self._hide_unused(scores), calibration)

    def _truth(self, classes: Tensor, held_out: HeldOut) -> tuple[Tensor, Tensor]:
        return self._applies(classes), torch.ones_like(classes, dtype=torch.bool)

    def _applies(self, classes: Tensor) -> Tensor:
        return self._by_class(classes[:, None], torch.ones_like(classes[:, None]).double())

    def _by_class(self, classes: Tensor, weights: Tensor) -> Tensor:
        """Sum each query's neighbour weights by tag."""
        columns = torch.from_numpy(self.columns_of(classes.cpu().numpy())).to(weights.device)
        spread = weights[:, :, None].expand(columns.shape)
        totals = weights.new_zeros(len(weights), 1 + len(self.labels.counts))
        return totals.scatter_add_(1, columns.flatten(1) - NO_CLASS, spread.flatten(1))[:, 1:]
