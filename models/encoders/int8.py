"""Rounds a linear layer to 8 bits, accurately enough to stand in for fp32.

Plain rounding costs MiniLM up to 0.01 of cosine. Three things win most of it back:

- A token's vector is taken relative to the mean for its role, whose product is known exactly.
  The first and last tokens are nearly the same in every text, and hold the largest outliers.
- Each channel's range is shared out between vectors and weights, as in SmoothQuant (Xiao et
  al., 2023).
- Weights keep nearly 8 bits where the usual guard against overflow leaves 7.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .bert import Block, Linear

_INNER, _FIRST, _LAST = _ROLES = range(3)


class Rounded(NamedTuple):
    """A token gives `(vector * gain + shift[role]) @ weight * steps + bias[role]`."""

    gain: Tensor
    shift: Tensor
    weight: Tensor
    steps: Tensor
    bias: Tensor


def roles_of(blocks: Iterable[Block]) -> NDArray[np.int64]:
    roles = [np.full_like(block, _INNER) for block in blocks]
    for each in roles:
        each[:, -1], each[:, 0] = _LAST, _FIRST
    return np.concatenate(roles, axis=None)


def round_linear(linear: Linear, samples: Tensor, roles: Tensor, is_sparse: bool) -> Rounded:
    """`samples` are inputs of the layer, with the role of each."""
    means = torch.stack([samples[roles == role].mean(dim=0) for role in _ROLES])
    spread = _rms(samples[roles == _INNER] - means[_INNER])
    # Where channels fire rarely, a few samples say little of any one of them.
    spread += spread.mean() * (0.5 if is_sparse else 0.1) + 1e-12
    sizes = _rms(linear.weight)
    gain = ((sizes + 0.01 * sizes.mean() + 1e-12) / spread).sqrt()
    weight, steps = round_weights(linear.weight / gain)
    bias = torch.addmm(linear.bias, means, linear.weight.T)
    return Rounded(gain, -means * gain, weight.T, steps, bias)


def round_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Each row as integers and the size of their step, as finely as is safe on every CPU.

    Without VNNI, the products of two neighbouring weights with inputs of up to 255 are added in
    16 bits. That cannot overflow while the pair's sum is within 128, after rounding.
    """
    pairs = weight[:, 0:-1:2] + weight[:, 1::2]
    largest = torch.maximum(weight.abs().amax(dim=1), pairs.abs_().amax(dim=1))
    steps = largest.clamp_min(1e-20) / 127
    return (weight / steps[:, None]).round_().to(torch.int8), steps


def _rms(rows: Tensor) -> Tensor:
    return rows.square().mean(dim=0).sqrt()
