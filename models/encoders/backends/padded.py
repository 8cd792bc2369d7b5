"""The padded backend runs a text model's own code, from transformers, on any device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...tokens import padded, passes
from ..pooling import POOLINGS, Pooling
from .base import Backend, run_in

_GPU_PASSES = {"tokens": 16384, "padding": 2048}  # a pass there costs more than much padding does


class PaddedBackend(Backend):
    def __init__(self, network: Any, pooling: Pooling, filler: int, precision: str) -> None:
        self._network = network
        self._pooling = pooling
        self._filler = filler
        self.precision = precision

    def embed(self, texts: Sequence[list[int]]) -> Tensor:
        device, vectors = self._network.device, []
        for rows in passes(list(map(len, texts)), **({} if device.type == "cpu" else _GPU_PASSES)):
            ids = padded([texts[row] for row in rows], self._filler, device)
            mask = padded([[1] * len(texts[row]) for row in rows], 0, device)
            layers = run_in(self.precision, self._layers, ids, mask).unbind(dim=1)
            views = [POOLINGS["mean"](each, mask) for each in layers[1:]]
            vectors.append(torch.hstack([self._pooling(layers[0], mask), *views]))
        return torch.cat(vectors).cpu()

    def _layers(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Give the tokens' vectors from the last layer, and then from those of the views."""
        wanted = {"output_hidden_states": True} if self.view_layers else {}
        output = self._network(input_ids=ids, attention_mask=mask, **wanted)
        lower = [output.hidden_states[depth] for depth in self.view_layers]
        return torch.stack([output.last_hidden_state, *lower], dim=1)
