"""The padded backend runs a text model's own code, from transformers, on any device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...tokens import padded, passes
from ..pooling import Pooling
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
            vectors.append(self._pooling(run_in(self.precision, self._tokens, ids, mask), mask))
        return torch.cat(vectors).cpu()

    def _tokens(self, ids: Tensor, mask: Tensor) -> Tensor:
        vectors: Tensor = self._network(input_ids=ids, attention_mask=mask).last_hidden_state
        return vectors
