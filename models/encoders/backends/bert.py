"""Takes a model of the BERT family apart, for the paths that run it faster than its own code."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

# The tokens of texts of one length, a row each. Attention takes them at once, with no padding.
Block: TypeAlias = NDArray[np.int64]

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


@dataclass(eq=False)
class Linear:
    weight: Tensor
    bias: Tensor


class BertLayer(NamedTuple):
    qkv: Linear
    out: Linear
    attention_norm: nn.LayerNorm
    up: Linear
    activation: Callable[[Tensor], Tensor]
    down: Linear
    last_norm: nn.LayerNorm


def is_bert(network: Any) -> bool:
    config = network.config
    return config.model_type in _LAYOUTS and not getattr(config, "is_decoder", False)


class Bert:
    def __init__(self, network: Any) -> None:
        config, embeddings = network.config, network.embeddings
        self.width: int = config.hidden_size
        self.heads: int = config.num_attention_heads
        self.activation: str = getattr(config, "hidden_act", None) or config.activation
        self.first_norm: nn.LayerNorm = embeddings.LayerNorm
        stack, names = _LAYOUTS[config.model_type]
        self.layers = [_layer(each, names.split()) for each in network.get_submodule(stack)]
        self.has_attention_bias: bool = config.model_type == "mpnet"
        self._network = network
        self.words = embeddings.word_embeddings.weight.detach().numpy()
        self.places = embeddings.position_embeddings.weight.detach().numpy()
        if hasattr(embeddings, "token_type_embeddings"):
            self.places = self.places + embeddings.token_type_embeddings.weight.detach().numpy()[0]
        self.skipped: int | None = embeddings.position_embeddings.padding_idx

    def embed(self, blocks: Iterable[Block]) -> NDArray[np.float32]:
        """Embed each token, before the first norm."""
        rows = [self.words[block] + self.places[self._positions(block)] for block in blocks]
        return np.concatenate([each.reshape(-1, self.width) for each in rows])

    def attention_bias(self, block: Block) -> Tensor | None:
        """Give the term that MPNet adds to attention for each distance between two tokens."""
        if not self.has_attention_bias:
            return None
        bias: Tensor = self._network.encoder.compute_position_bias(torch.from_numpy(block[:1]))
        return bias

    def _positions(self, block: Block) -> Block | slice:
        if self.skipped is None:
            return slice(block.shape[1])
        # RoBERTa and its kin count from the padding index, and do not count that token.
        counted = block != self.skipped
        positions: Block = counted.cumsum(axis=1) * counted + self.skipped
        return positions


def _layer(layer: Any, names: Sequence[str]) -> BertLayer:
    *qkv, out, norm, up, activation, down, last = map(layer.get_submodule, names)
    joined = Linear(torch.cat([m.weight for m in qkv]), torch.cat([m.bias for m in qkv]))
    out, up, down = (Linear(m.weight, m.bias) for m in (out, up, down))
    return BertLayer(joined, out, norm, up, activation, down, last)


def blocks_of(texts: Sequence[list[int]]) -> list[Block]:
    return [np.array(list(equal)) for _, equal in groupby(texts, len)]


def means_of(tokens: NDArray[np.float32], blocks: Sequence[Block]) -> NDArray[np.float32]:
    """Give the mean of each text's token vectors."""
    means, end = [], 0
    for block in blocks:
        part = tokens[end : (end := end + block.size)].reshape(*block.shape, -1)
        means.append(np.add.reduce(part, axis=1) / block.shape[1])
    return np.concatenate(means)


def split_evenly(texts: Sequence[list[int]], size: int) -> Iterator[Sequence[list[int]]]:
    """Give parts of about `size` tokens, all alike, since a small one costs more for each token."""
    total = sum(map(len, texts))
    share = total / max(1, round(total / size))
    start = tokens = 0
    for end, ids in enumerate(texts, 1):
        tokens += len(ids)
        if tokens >= share or end == len(texts):
            yield texts[start:end]
            start, tokens = end, 0
