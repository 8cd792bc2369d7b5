"""Runs a model of the BERT family on a CPU, on the tokens of many texts laid end to end.

Nothing is padded, so no work is wasted and no text sees anything of the others.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ....memory.keys import Floats
from ..pooling import Pooling
from .base import HALVES, Backend
from .bert import Bert, Block, Linear, blocks_of, means_of, split_evenly

PASS_TOKENS = 384  # for each thread; more would not fit in its cache


class PackedBackend(Backend):
    def __init__(self, bert: Bert, pooling: Pooling, precision: str = "fp32") -> None:
        """Prepare a model. Only its linear layers work in `precision`; the rest stays in fp32."""
        self._bert = bert
        self._pooling = pooling
        self.precision, dtype = precision, HALVES.get(precision, torch.float32)
        self._weights = {
            linear: (linear.weight.to(dtype), linear.bias.to(dtype))
            for layer in bert.layers
            for linear in (layer.qkv, layer.out, layer.up, layer.down)
        }

    def embed(self, texts: Sequence[list[int]]) -> Tensor:
        passes = map(blocks_of, split_evenly(texts, PASS_TOKENS * torch.get_num_threads()))
        return torch.cat([self._pooling.of_packed(*self.run(blocks), blocks) for blocks in passes])

    def run(
        self, blocks: Sequence[Block], inputs: dict[Linear, Tensor] | None = None
    ) -> tuple[Floats, list[Floats]]:
        """Give the tokens' vectors and the views. `inputs` gets each linear layer's input."""

        def multiply(linear: Linear, vectors: Tensor) -> Tensor:
            if inputs is not None:
                inputs[linear] = vectors
            weight, bias = self._weights[linear]
            return functional.linear(vectors.to(weight.dtype), weight, bias).float()

        sizes = [block.size for block in blocks]
        biases = [self._bert.attention_bias(block) for block in blocks]
        vectors: Tensor = self._bert.first_norm(torch.from_numpy(self._bert.embed(blocks)))
        views = []
        for depth, layer in enumerate(self._bert.layers, 1):
            parts = multiply(layer.qkv, vectors).split_with_sizes(sizes)
            mixed = torch.cat(list(map(self._attend, parts, blocks, biases)))
            vectors = layer.attention_norm(multiply(layer.out, mixed).add_(vectors))
            hidden = layer.activation(multiply(layer.up, vectors))
            vectors = layer.last_norm(multiply(layer.down, hidden).add_(vectors))
            if depth in self.view_layers:
                views.append(means_of(vectors.numpy(), blocks))
        return vectors.numpy(), views

    def _attend(self, qkv: Tensor, block: Block, bias: Tensor | None) -> Tensor:
        query, key, value = qkv.view(*block.shape, 3, self._bert.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, bias)
        return mixed.transpose(1, 2).reshape(block.size, -1)
