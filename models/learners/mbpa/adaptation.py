"""Local adaptation: gradient steps on λ‖W' - W‖² plus the neighbours' mean loss."""

import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .network import Overrides
from .recipe import MbpaRecipe


class OverBudgetError(Exception):
    """The time for one request's adaptation has run out."""


def check_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise OverBudgetError


class Adapter:
    """This adapts a copy W' of the weights W, in scratch tensors that every query reuses."""

    def __init__(self, recipe: MbpaRecipe) -> None:
        self._recipe = recipe
        self._scratch: Overrides = {}

    def adapt(
        self, served: Overrides, losses: Sequence[Callable[[Overrides], Tensor]], deadline: float
    ) -> Overrides:
        """Give weights adapted to `losses`, which add up to the mean. They hold for one call."""
        for name, weight in served.items():
            if name not in self._scratch or self._scratch[name].shape != weight.shape:
                self._scratch[name] = torch.empty_like(weight, requires_grad=True)
        moved = {name: self._scratch[name] for name in served}
        with torch.no_grad():
            for name, weight in moved.items():
                weight.copy_(served[name]).grad = None
        rate, steps = self._recipe.adapt_rate, self._recipe.adapt_steps
        for step in range(steps):
            started = time.monotonic()
            for loss in losses:
                check_time(deadline)
                torch.autograd.backward(loss(moved), inputs=list(moved.values()))
            with torch.no_grad():
                for name, weight in moved.items():
                    weight.lerp_(served[name], 2 * rate * self._recipe.adapt_strength)
                    if weight.grad is not None:
                        weight.sub_(weight.grad, alpha=rate).grad = None
            # Give up as soon as it is plain that the steps will not fit. The first one warms up.
            if step:
                check_time(deadline - (time.monotonic() - started) * (steps - step - 1) / 2)
        return moved


def adapted_logits(
    head: Tensor, queries: Tensor, near: Tensor, targets: Tensor, shares: Tensor, recipe: MbpaRecipe
) -> Tensor:
    """The same steps on a softmax head alone, for many queries at once.

    Every gradient is a mix of the neighbours' features, so W' - W is kept as that mix: a small
    matrix for each query. `near` is queries by neighbours by features, and `shares` are each
    neighbour's weight in the mean loss.
    """
    truth = torch.nn.functional.one_hot(targets, len(head))
    base, among = near @ head.T, near @ near.mT
    mix = torch.zeros_like(base)
    for _ in range(recipe.adapt_steps):
        errors = ((base + among @ mix).softmax(dim=2) - truth) * shares[:, :, None]
        mix -= recipe.adapt_rate * (errors + 2 * recipe.adapt_strength * mix)
    return queries @ head.T + (queries[:, None] @ near.mT @ mix)[:, 0]
