"""`softmax` and `tanh`: the single-layer baselines of Shanahan, Kaplanis and Mitrović 2021."""

from abc import abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ...memory.keys import Keys
from .signs import SignLearner, scaled_tanh, tanh_slope


class _Linear(SignLearner):
    """One classifier, on the encoding at its own length."""

    @abstractmethod
    def _loss_slope(self, sums: Tensor, truth: Tensor) -> Tensor:
        """Give the loss's derivative by each sum. `truth` is one-hot."""

    @property
    def _initial_variance(self) -> float:
        return 0.1 / self.memory.dimensions

    def _sums(self, keys: Keys) -> tuple[Tensor, Tensor]:
        inputs = self._with_bias(torch.from_numpy(keys.units * keys.norms[:, None]))
        return inputs, self._decay * inputs @ self._weights[:, 0].T

    def _gradients(self, keys: Keys, targets: Tensor) -> tuple[Tensor, Tensor]:
        inputs, sums = self._sums(keys)
        slopes = self._loss_slope(sums, one_hot(targets, len(self.outputs)))
        return torch.arange(len(self.outputs), device=self.device), slopes.T @ inputs


class Softmax(_Linear):
    """This learns by cross-entropy. Raising one label lowers the others, so it forgets."""

    def _outputs_for(self, keys: Keys) -> Tensor:
        return self._sums(keys)[1]

    def _loss_slope(self, sums: Tensor, truth: Tensor) -> Tensor:
        return sums.softmax(dim=1) - truth


class Tanh(_Linear):
    """The ensemble's activation and loss, without the ensemble."""

    def _outputs_for(self, keys: Keys) -> Tensor:
        return scaled_tanh(self._sums(keys)[1])

    def _loss_slope(self, sums: Tensor, truth: Tensor) -> Tensor:
        return -truth * tanh_slope(sums)
