"""Runs a model of the BERT family with 8-bit products, on texts laid end to end.

Each token has its own scale and the sums are exact integers, so a key does not depend on its
batch. ONNX Runtime's own dynamic quantisation has one scale for a whole batch.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from .....memory.keys import Floats
from ...pooling import Pooling
from ..base import Backend
from ..bert import Bert, BertLayer, Block, Linear, blocks_of, means_of, split_evenly
from ..packed import PackedBackend
from . import kernels
from .attention import attend
from .operators import AddAndNorm, Fp32Product, Int8Product
from .rounding import Layout, layout_of

_Products: TypeAlias = Mapping[Linear, Callable[[Floats, Layout], Floats]]
_Output: TypeAlias = tuple[Floats, list[Floats]]  # a vector for each token, and the texts' views

# Rounding errors fade over a text's tokens, unless there are few of them or their vectors cancel
# each other out, as in "thank you so very much". Such a text runs in fp32.
_FEWEST_TOKENS = 8
_LEAST_SUBSTANCE = 14.5

_PASS_TOKENS = 512  # each pass reads all the weights, but a longer one would leave the cache
_SHORTEST_SHARE = 24  # tokens; a thread that got fewer would mostly wait for the weights


class Int8Backend(Backend):
    precision = "int8"

    def __init__(self, bert: Bert, pooling: Pooling, samples: Sequence[list[int]]) -> None:
        """Round a model. The means and ranges of its channels are taken from `samples`."""
        self._bert = bert
        self._pooling = pooling
        blocks = [np.array([ids]) for ids in samples]
        inputs: dict[Linear, Tensor] = {}
        tokens = PackedBackend(bert, pooling).run(blocks, inputs)[0]
        self._usual_square = np.median(_squared_means(tokens, blocks))
        roles = torch.from_numpy(layout_of(blocks).roles)
        sparse = {layer.down for layer in bert.layers}
        self._int8 = {
            each: Int8Product(each, inputs[each], roles, each in sparse) for each in inputs
        }
        self._fp32 = {each: Fp32Product(each) for each in inputs}
        norms = [norm for layer in bert.layers for norm in (layer.attention_norm, layer.last_norm)]
        self._norms = {each: AddAndNorm(each) for each in [bert.first_norm, *norms]}
        self._threads = torch.get_num_threads()
        self._workers = ThreadPoolExecutor(self._threads, "encode")

    def embed(self, texts: Sequence[list[int]]) -> Tensor:
        short = sum(len(ids) < _FEWEST_TOKENS for ids in texts)
        slight = list(range(short))
        found: list[Tensor] = []
        substance: list[float] = []
        for blocks, (tokens, views) in self._passes(self._int8, texts[short:]):
            found.append(self._pooling.of_packed(tokens, views, blocks))
            lengths = [len(ids) for block in blocks for ids in block]
            substance += list(lengths * _squared_means(tokens, blocks) / self._usual_square)
        slight += [row for row, each in enumerate(substance, short) if each < _LEAST_SUBSTANCE]
        if not slight:
            return torch.cat(found)
        passes = self._passes(self._fp32, [texts[row] for row in slight])
        exact = torch.cat([self._pooling.of_packed(*output, blocks) for blocks, output in passes])
        vectors = torch.cat([exact[:short], *found])
        vectors[slight] = exact
        return vectors

    def _passes(
        self, products: _Products, texts: Sequence[list[int]]
    ) -> Iterator[tuple[list[Block], _Output]]:
        """Run texts in passes, each on a thread of its own. Only a lone pass is shared out."""
        if not texts:
            return iter(())
        tokens = sum(map(len, texts))
        shares = max(1, min(self._threads, tokens // _SHORTEST_SHARE))
        count = shares * max(1, round(tokens / (shares * _PASS_TOKENS)))  # so no thread waits
        passes = list(map(blocks_of, split_evenly(texts, tokens // count)))
        if shares == 1 or len(passes) == 1:
            return ((blocks, self._run(products, shares, blocks)) for blocks in passes)
        results = self._workers.map(partial(self._run, products, 1), passes)
        return zip(passes, results, strict=True)

    def _run(self, products: _Products, shares: int, blocks: Sequence[Block]) -> _Output:
        layouts = layout_of(blocks).split(shares)
        starts = np.cumsum([len(layout.roles) for layout in layouts[:-1]])

        def by_rows(work: Callable[..., Floats], *arrays: Floats) -> Floats:
            if len(layouts) == 1:
                return work(*arrays, *layouts)
            parts = (np.split(each, starts) for each in arrays)
            return np.concatenate(list(self._workers.map(work, *parts, layouts)))

        embedded = self._bert.embed(blocks)
        lengths = np.array([block.shape[1] for block in blocks for _ in block])
        bias = self._bert.attention_bias(max(blocks, key=lambda block: block.shape[1]))
        biases = None if bias is None else bias[0].numpy().copy()
        vectors = self._norms[self._bert.first_norm](embedded, np.zeros_like(embedded))
        views = []
        for depth, layer in enumerate(self._bert.layers, 1):
            qkv = by_rows(products[layer.qkv], vectors)
            mixed = attend(qkv, lengths, self._bert.heads, biases)
            vectors = by_rows(partial(self._after_attention, products, layer), mixed, vectors)
            if depth in self.view_layers:
                views.append(means_of(vectors, blocks))
        return vectors, views

    def _after_attention(
        self, products: _Products, layer: BertLayer, mixed: Floats, vectors: Floats, layout: Layout
    ) -> Floats:
        vectors = self._norms[layer.attention_norm](products[layer.out](mixed, layout), vectors)
        hidden = products[layer.up](vectors, layout)
        kernels.gelu(hidden.reshape(-1))
        return self._norms[layer.last_norm](products[layer.down](hidden, layout), vectors)


def _squared_means(tokens: Floats, blocks: Sequence[Block]) -> Floats:
    """Give the squared length of each text's mean vector."""
    squares: Floats = np.square(means_of(tokens, blocks)).sum(axis=1)
    return squares
