"""Runs a model of the BERT family with 8-bit products, as one unpadded ONNX Runtime graph.

Each token has its own scale and the sums are exact integers, so a key does not depend on its
batch. ONNX Runtime's own dynamic quantisation has one scale for a whole batch.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .bert import Bert, Block, Linear, blocks_of, split_evenly
from .graph import Graph
from .int8 import roles_of, round_linear
from .packed import PackedNetwork
from .pooling import Pooling

Floats = NDArray[np.floating[Any]]

# Rounding errors fade over a text's tokens, unless there are few of them or their vectors cancel
# each other out, as in "thank you so very much". Such a text runs in fp32.
_FEWEST_TOKENS = 8
_LEAST_SUBSTANCE = 13.0

_PASS_TOKENS = 96  # more would not fit in a core's cache
_SHORTEST_PASS = 24
_ROUND_TOKENS = 4096  # for each thread: the tokens whose vectors are held until they are pooled
_MOST_THREADS_A_PASS = 4
# The byte that stands for zero. An activation's outputs are rarely far below it.
_ZERO, _ZERO_AFTER_ACTIVATION = 128, 64


class Int8Network:
    def __init__(self, bert: Bert, pooling: Pooling, samples: Sequence[list[int]]) -> None:
        """`samples` are a few texts, from which the means and ranges of channels are taken."""
        self._bert = bert
        self._pooling = pooling
        self._fp32 = PackedNetwork(bert, pooling)
        self._threads = torch.get_num_threads()
        blocks = [np.array([ids]) for ids in samples]
        inputs: dict[Linear, Tensor] = {}
        tokens = self._fp32.run(blocks, inputs).numpy()
        self._usual_square = np.median(_squared_means(tokens, _lengths(samples)))
        graph = _Builder(bert, inputs, torch.from_numpy(roles_of(blocks))).build()
        # Threads gain most when each has a pass of its own. Only a lone pass is shared out.
        self._workers = ThreadPoolExecutor(self._threads, "encode")
        self._unshared = self._shared = graph.session(1)
        if self._threads > 1:
            self._shared = graph.session(min(self._threads, _MOST_THREADS_A_PASS))

    def __call__(self, texts: Sequence[list[int]]) -> Tensor:
        """A vector for each text. They must come in order of length."""
        short = sum(len(ids) < _FEWEST_TOKENS for ids in texts)
        vectors = [self._fp32(texts[:short])] if short else []
        vectors += map(self._run, split_evenly(texts[short:], _ROUND_TOKENS * self._threads))
        return torch.cat(vectors)

    def _run(self, texts: Sequence[list[int]]) -> Tensor:
        each_thread = max(_SHORTEST_PASS, sum(map(len, texts)) // self._threads)
        passes = [blocks_of(part) for part in split_evenly(texts, min(_PASS_TOKENS, each_thread))]
        feeds = map(self._feed, passes)
        if len(passes) == 1 or self._threads == 1:
            results = [self._shared.run(None, feed) for feed in feeds]
        else:
            results = list(self._workers.map(partial(self._unshared.run, None), feeds))
        tokens = np.concatenate([each for (each,) in results])
        blocks = [block for each in passes for block in each]
        vectors = self._pooling.of_packed(torch.from_numpy(tokens), blocks)
        if slight := np.flatnonzero(self._substance(tokens, texts) < _LEAST_SUBSTANCE).tolist():
            vectors[slight] = self._fp32([texts[row] for row in slight])
        return vectors

    def _substance(self, tokens: Floats, texts: Sequence[list[int]]) -> Floats:
        """Each text's length, discounted by how far its mean vector is shorter than is usual."""
        lengths = _lengths(texts)
        substance: Floats = lengths * _squared_means(tokens, lengths) / self._usual_square
        return substance

    def _feed(self, blocks: Sequence[Block]) -> dict[str, Any]:
        rows, start = [], 0
        for block in blocks:
            rows.append(np.arange(start, start := start + block.size).reshape(block.shape))
        feed: dict[str, Any] = {
            "embedded": self._bert.embed(blocks),
            "roles": roles_of(blocks),
            "blocks": rows,
        }
        if self._bert.has_attention_bias:
            feed["biases"] = [np.asarray(self._bert.attention_bias(block)) for block in blocks]
        return feed


def _lengths(texts: Sequence[list[int]]) -> NDArray[np.int64]:
    return np.array([len(ids) for ids in texts])


def _squared_means(tokens: Floats, lengths: NDArray[np.int64]) -> Floats:
    sums = np.array([part.sum(axis=0) for part in np.split(tokens, lengths.cumsum()[:-1])])
    squares: Floats = np.square(sums).sum(axis=1) / lengths**2
    return squares


class _Builder:
    def __init__(self, bert: Bert, samples: dict[Linear, Tensor], roles: Tensor) -> None:
        self._graph = Graph()
        self._bert = bert
        self._samples, self._sample_roles = samples, roles
        self._embedded = self._graph.input("float32", 2, "embedded")
        self._roles = self._graph.input("int64", 1, "roles")
        self._blocks = self._graph.input("int64", 2, "blocks", is_list=True)
        if bert.has_attention_bias:
            self._biases = self._graph.input("float32", 4, "biases", is_list=True)
        self._block_count = self._graph.add("SequenceLength", self._blocks)
        tokens = self._graph.add("Shape", self._roles)
        self._zeros = {
            zero: self._graph.add("Expand", np.uint8(zero), tokens)
            for zero in (_ZERO, _ZERO_AFTER_ACTIVATION)
        }

    def build(self) -> Graph:
        vectors = self._norm(self._bert.first_norm, self._embedded)
        for layer in self._bert.layers:
            mixed = self._attend(self._multiply(layer.qkv, vectors))
            vectors = self._norm(layer.attention_norm, self._multiply(layer.out, mixed), vectors)
            hidden = self._graph.add("com.microsoft.Gelu", self._multiply(layer.up, vectors))
            change = self._multiply(layer.down, hidden, _ZERO_AFTER_ACTIVATION)
            vectors = self._norm(layer.last_norm, change, vectors)
        self._graph.output(vectors)
        return self._graph

    def _multiply(self, linear: Linear, vectors: str, zero: int = _ZERO) -> str:
        add, axis = self._graph.add, [1]
        gain, shift, weight, weight_steps, bias = round_linear(
            linear, self._samples[linear], self._sample_roles, is_sparse=zero != _ZERO
        )
        vectors = add("Add", add("Mul", vectors, gain), add("Gather", shift, self._roles))
        steps = add(
            "Max",
            add("Div", add("ReduceMax", vectors, axis), np.float32(255 - zero)),
            add("Div", add("ReduceMin", vectors, axis), np.float32(-zero)),
            np.float32(1e-20),
        )
        rounded = add(
            "QuantizeLinear", vectors, add("Squeeze", steps, axis), self._zeros[zero], axis=0
        )
        operands = rounded, weight, np.float32(1), weight_steps, np.uint8(zero)
        sums = add("com.microsoft.MatMulIntegerToFloat", *operands)
        return add("Add", add("Mul", sums, steps), add("Gather", bias, self._roles))

    def _attend(self, qkv: str) -> str:
        """A loop over the blocks, each given as the row numbers of its tokens."""
        width, body = self._bert.width, Graph(self._graph)
        turn, goes_on, done = (
            body.input("int64", 0),
            body.input("bool", 0),
            body.input("float32", 2),
        )
        block = body.add("Gather", qkv, body.add("SequenceAt", self._blocks, turn))
        operands = body.add_many(3, "Split", block, axis=2, num_outputs=3)
        if self._bert.has_attention_bias:
            operands += ["", "", body.add("SequenceAt", self._biases, turn)]
        mixed = body.add("com.microsoft.MultiHeadAttention", *operands, num_heads=self._bert.heads)
        done = body.add("Concat", done, body.add("Reshape", mixed, [-1, width]), axis=0)
        body.output(body.add("Identity", goes_on), done)
        nothing = np.empty((0, width), np.float32)
        return self._graph.add("Loop", self._block_count, True, nothing, body=body)

    def _norm(self, norm: nn.LayerNorm, vectors: str, residual: str | None = None) -> str:
        if residual:
            vectors = self._graph.add("Add", vectors, residual)
        return self._graph.add(
            "LayerNormalization", vectors, norm.weight, norm.bias, epsilon=norm.eps
        )
