"""`knn`: a similarity-weighted vote of the nearest labelled examples."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...memory.index import Examples, Neighbors
from .tuned import HeldOut, TunedLearner


class Knn(TunedLearner[float]):
    options = (20.0, 5.0, 10.0, 40.0, 80.0)  # how sharply a vote fades with distance

    def update(self, added: Examples, removed: Examples) -> None:
        """Do nothing, since the memory is the whole model."""

    def _scores(self, units: Tensor, neighbors: Neighbors, option: float) -> Tensor:
        return self._by_class(neighbors.classes, (option * neighbors.similarities).softmax(dim=1))

    def _held_out_scores(self, held_out: HeldOut, options: Sequence[float]) -> list[Tensor]:
        # Finite, so that an example with no usable neighbour gets a flat vote and not NaN.
        similarities = torch.where(held_out.usable, held_out.neighbors.similarities, -1e3)
        neighbors = held_out.neighbors._replace(similarities=similarities)
        return [self._scores(held_out.units, neighbors, option) for option in options]
