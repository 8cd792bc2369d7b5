"""8-bit matrix products for a packed network, accurate enough to stand in for fp32.

Each token has its own scale and the sums are exact integers, so a key does not depend on its
batch. Rounding alone would cost MiniLM up to 0.01 of cosine. Three things win most of it back:

- A token's vector is taken relative to the mean for its role, whose product is known exactly.
  The first and last tokens are nearly the same in every text, and hold the largest outliers.
- Each channel's range is shared out between vectors and weights, as in SmoothQuant (Xiao et
  al., 2023).
- Weights keep nearly 8 bits where the usual guard against overflow leaves 7.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .packed import INNER, ROLES, Linear, PackedNetwork, Product
from .pooling import Pooling

# In a shorter text the errors have too few tokens to cancel out over.
FEWEST_TOKENS = 7


def cpu_has_int8() -> bool:
    has_avx2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return has_avx2 and torch.backends.quantized.engine in ("x86", "fbgemm")


class Int8Network:
    def __init__(self, network: Any, pooling: Pooling, samples: Sequence[list[int]]) -> None:
        """`samples` are a few texts, from which the means and ranges of channels are taken."""
        watched: list[_Watched] = []

        def watch(linear: Linear) -> Product:
            watched.append(_Watched(linear))
            return watched[-1]

        PackedNetwork(network, pooling, watch)(samples)
        self._fp32 = PackedNetwork(network, pooling)
        self._int8 = PackedNetwork(network, pooling, lambda _: watched.pop(0).quantized())

    def __call__(self, texts: Sequence[list[int]]) -> Tensor:
        """A vector for each text. They must come in order of length."""
        short = sum(len(ids) < FEWEST_TOKENS for ids in texts)
        parts = ((self._fp32, texts[:short]), (self._int8, texts[short:]))
        return torch.cat([network(part) for network, part in parts if part])


class _Watched:
    def __init__(self, linear: Linear) -> None:
        self._linear = linear
        self._seen: list[tuple[Tensor, Tensor]] = []

    def __call__(self, vectors: Tensor, roles: Tensor) -> Tensor:
        self._seen.append((vectors, roles))
        return self._linear(vectors, roles)

    def quantized(self) -> Product:
        vectors, roles = (torch.cat(each) for each in zip(*self._seen, strict=True))
        return Int8Linear(self._linear, vectors, roles)


class Int8Linear:
    def __init__(self, linear: Linear, samples: Tensor, roles: Tensor) -> None:
        weight, is_after_activation = linear.weight, linear.is_after_activation
        means = torch.stack([samples[roles == role].mean(dim=0) for role in ROLES])
        spread = _rms(samples[roles == INNER] - means[INNER])
        # An activation's channels fire rarely, so a few samples say little of any one of them.
        spread += spread.mean() * (0.5 if is_after_activation else 0.1)
        sizes = _rms(weight)
        smoothing = ((spread + 1e-12) / (sizes + 0.01 * sizes.mean() + 1e-12)).sqrt()
        self._gain, self._shift = 1 / smoothing, -means / smoothing
        self._bias = torch.addmm(linear.bias, means, weight.T)
        self._zero = 64 if is_after_activation else 128  # its outputs are rarely far below zero
        self._below, self._above = torch.tensor([-1 / self._zero, 1 / (255 - self._zero)])
        self._weight = _pack(weight * smoothing)

    def __call__(self, vectors: Tensor, roles: Tensor) -> Tensor:
        vectors = self._shift.index_select(0, roles).addcmul_(vectors, self._gain)
        steps = torch.maximum(
            vectors.amin(dim=1, keepdim=True).mul_(self._below),
            vectors.amax(dim=1, keepdim=True).mul_(self._above),
        ).clamp_min_(1e-20)
        sums = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32(
            vectors.div_(steps), 1.0, self._zero, self._weight
        )
        return self._bias.index_select(0, roles).addcmul_(sums, steps)


def _rms(rows: Tensor) -> Tensor:
    return rows.square().mean(dim=0).sqrt()


def _pack(weight: Tensor) -> Any:
    """Round each row of weights as finely as is safe on every CPU.

    Without VNNI, the products of two neighbouring weights with inputs of up to 255 are added in
    16 bits. That cannot overflow while the pair's sum is within 128, after rounding.
    """
    even = torch.nn.functional.pad(weight, (0, weight.shape[1] % 2))
    pairs = even[:, 0::2] + even[:, 1::2]
    largest = torch.maximum(weight.abs().amax(dim=1), pairs.abs_().amax(dim=1))
    steps = largest.clamp_min(1e-20).double() / 127
    zeros = torch.zeros(len(weight), dtype=torch.long)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # quantized tensors are deprecated, but FBGEMM takes those
        rounded = torch.quantize_per_channel(weight, steps, zeros, 0, torch.qint8)
        return torch.ops.quantized.linear_prepack(rounded, None)
