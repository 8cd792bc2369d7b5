"""Runs a model of the BERT family on a CPU, on the tokens of many texts laid end to end.

Nothing is padded, so no work is wasted and no text sees anything of the others.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple, Self, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

from .pooling import Pooling

# A linear layer. Beside the tokens' vectors, it is told the role of each token.
Product: TypeAlias = Callable[[Tensor, Tensor], Tensor]
INNER, FIRST, LAST = ROLES = range(3)

_PASS_TOKENS = 384  # for each thread; more would not fit in its cache

# Where each architecture keeps its layers, and in a layer: query, key, value, the attention's
# output and norm, then the feed-forward part's input, activation, output and norm.
_BERT = (
    "encoder.layer",
    "attention.self.query attention.self.key attention.self.value attention.output.dense"
    " attention.output.LayerNorm intermediate.dense intermediate.intermediate_act_fn"
    " output.dense output.LayerNorm",
)
_LAYOUTS = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert"), _BERT),
    "distilbert": (
        "transformer.layer",
        "attention.q_lin attention.k_lin attention.v_lin attention.out_lin sa_layer_norm"
        " ffn.lin1 ffn.activation ffn.lin2 output_layer_norm",
    ),
    "mpnet": (
        "encoder.layer",
        "attention.attn.q attention.attn.k attention.attn.v attention.attn.o attention.LayerNorm"
        " intermediate.dense intermediate.intermediate_act_fn output.dense output.LayerNorm",
    ),
}


@dataclass(frozen=True)
class Linear:
    weight: Tensor
    bias: Tensor
    is_after_activation: bool = False

    def __call__(self, vectors: Tensor, roles: Tensor) -> Tensor:
        return functional.linear(vectors.to(self.weight.dtype), self.weight, self.bias).float()

    def to(self, dtype: torch.dtype) -> Self:
        return replace(self, weight=self.weight.to(dtype), bias=self.bias.to(dtype))


class _Layer(NamedTuple):
    products: Sequence[Product]  # into and out of attention, then of the feed-forward part
    norms: Sequence[nn.Module]
    activation: nn.Module


def can_pack(network: Any) -> bool:
    config = network.config
    return config.model_type in _LAYOUTS and not getattr(config, "is_decoder", False)


class PackedNetwork:
    def __init__(
        self, network: Any, pooling: Pooling, convert: Callable[[Linear], Product] = lambda x: x
    ) -> None:
        """`convert` is given each linear layer in fp32, in the order in which they run."""
        self._embeddings = network.embeddings
        self._pooling = pooling
        self._heads: int = network.config.num_attention_heads
        self._position_bias = getattr(
            getattr(network, "encoder", None), "compute_position_bias", None
        )
        self._layers = []
        stack, names = _LAYOUTS[network.config.model_type]
        for layer in network.get_submodule(stack):
            *qkv, out, norm, up, activation, down, last = map(layer.get_submodule, names.split())
            linears = [
                Linear(torch.cat([m.weight for m in qkv]), torch.cat([m.bias for m in qkv])),
                Linear(out.weight, out.bias),
                Linear(up.weight, up.bias),
                Linear(down.weight, down.bias, is_after_activation=True),
            ]
            self._layers.append(_Layer(list(map(convert, linears)), (norm, last), activation))

    def __call__(self, texts: Sequence[list[int]]) -> Tensor:
        """A vector for each text. It is fastest when they come in order of length."""
        size = _PASS_TOKENS * torch.get_num_threads()
        return torch.cat([self._run(part) for part in _passes(texts, size)])

    def _run(self, texts: Sequence[list[int]]) -> Tensor:
        # Neighbours of equal length form a block, which attention takes in one call.
        blocks = [torch.tensor(list(equal)) for _, equal in groupby(texts, len)]
        sizes = [block.numel() for block in blocks]
        roles = torch.tensor([role for ids in texts for role in _roles(len(ids))])
        embedded = [self._embeddings(block) for block in blocks]
        shapes = [each.shape for each in embedded]
        biases = [self._position_bias and self._position_bias(each[:1]) for each in embedded]
        vectors = torch.cat([each.flatten(0, 1) for each in embedded])
        for (qkv, out, up, down), (norm, last), activation in self._layers:
            parts = qkv(vectors, roles).split_with_sizes(sizes)
            mixed = torch.cat(list(map(self._attend, parts, shapes, biases)))
            vectors = norm(out(mixed, roles).add_(vectors))
            vectors = last(down(activation(up(vectors, roles)), roles).add_(vectors))
        return self._pooling.of_unpadded(map(Tensor.view, vectors.split_with_sizes(sizes), shapes))

    def _attend(self, qkv: Tensor, shape: torch.Size, bias: Tensor | None) -> Tensor:
        count, length, width = shape
        query, key, value = qkv.view(count, length, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, bias)
        return mixed.transpose(1, 2).reshape(-1, width)


def _roles(length: int) -> list[int]:
    return [FIRST, *[INNER] * (length - 2), LAST][:length]


def _passes(texts: Sequence[list[int]], size: int) -> Iterator[Sequence[list[int]]]:
    """Passes of about equal size, since a small last one would cost more for each token."""
    total = sum(map(len, texts))
    share = total / max(1, round(total / size))
    start = tokens = 0
    for end, ids in enumerate(texts, 1):
        tokens += len(ids)
        if tokens >= share or end == len(texts):
            yield texts[start:end]
            start, tokens = end, 0
