"""This is what every backend provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Backend(ABC):
    """A backend runs an encoder's network. All those of one network give nearly the same keys."""

    precision: str  # of the matrix products
    # Of a text model, counted from 1. Each one's mean over the tokens follows a text's vector.
    view_layers: Sequence[int] = ()

    @abstractmethod
    def embed(self, inputs: Sequence[Any]) -> Tensor:
        """Give a vector on the CPU for each image, or for each list of tokens, shortest first."""


def run_in(precision: str, network: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Run an fp32 network with its products in a precision. A row that overflows is run again."""
    if precision == "fp32":
        return network(*inputs)
    with torch.autocast(inputs[0].device.type, HALVES[precision]):
        output = network(*inputs).float()
    overflowed = ~output.flatten(1).isfinite().all(dim=1)
    if overflowed.any():
        output[overflowed] = network(*(each[overflowed] for each in inputs))
    return output
