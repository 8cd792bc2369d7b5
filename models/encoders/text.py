"""The `text` encoder: any Hugging Face text model, frozen, with its own pooling."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor
from transformers import (
    MODEL_FOR_TEXT_ENCODING_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForTextEncoding,
)

from ..hub import Snapshot, load_network, loading
from ..tokens import padded, passes
from .base import Encoder, identity_of
from .bert import Bert, is_bert
from .cache import KeyCache
from .packed import PackedNetwork
from .pooling import Pooling
from .precision import Path, choose_path, cpu_precisions, gpu_precisions, run_in
from .probes import CHECKING, FITTING
from .tokenizer import PROBE, Tokenizer

# From the tokens of texts, in order of length, to their vectors.
_Network: TypeAlias = Callable[[Sequence[list[int]]], Tensor]

_NARROWEST_WORTH_ROUNDING = 256  # in a narrower model, converting costs more than it saves
_GPU_PASSES = {"tokens": 16384, "padding": 2048}  # a pass there costs more than much padding does


class TextEncoder(Encoder):
    def __init__(
        self,
        snapshot: Snapshot,
        device: torch.device,
        pooling: str | None = None,
        max_length: int | None = None,
        precision: str = "auto",
        cache_size: int = 0,
    ) -> None:
        self._device = device
        self._cache = KeyCache[str](cache_size, lambda text: text.encode(errors="surrogatepass"))
        with loading(snapshot):
            config = AutoConfig.from_pretrained(snapshot.folder, trust_remote_code=False)
            has_text_class = type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING
            network, weights = load_network(
                snapshot, AutoModelForTextEncoding if has_text_class else AutoModel
            )
            if hasattr(network, "decoder"):
                network = network.get_encoder()
            self._network = network.to(device).requires_grad_(False)
            self._pooling = Pooling(snapshot.folder, pooling).to(device)
            self._tokenizer = Tokenizer(snapshot, network, max_length)
            self._bert = Bert(network) if device.type == "cpu" and is_bert(network) else None
            plain = partial(self._run, partial(self._run_padded, "fp32"))
            self.dimensions = plain([PROBE]).shape[1]
            self.precision, self._path = choose_path(
                precision, self._faster_precisions(), self._build, plain, CHECKING
            )
        self.description = {
            "kind": "text",
            "model": snapshot.name,
            "revision": snapshot.revision,
            "pooling": "+".join(self._pooling.modes),
            "max_length": self._tokenizer.max_length,
            "dimensions": self.dimensions,
            "identity": identity_of(
                [*weights, *self._pooling.parameters()],
                self._tokenizer.vocabulary(),
                self._tokenizer([PROBE]),
                self._pooling.modes,
                self._tokenizer.max_length,
            ),
        }

    def encode(self, values: Sequence[str]) -> Tensor:
        return self._cache.fill(values, self._path)

    def cut(self, values: Sequence[str]) -> list[bool]:
        return self._tokenizer.cut(values)

    def clear_cache(self) -> None:
        self._cache.clear()

    def _faster_precisions(self) -> list[str]:
        if self._bert and self._bert.width >= _NARROWEST_WORTH_ROUNDING:
            return cpu_precisions()
        return gpu_precisions(self._device)

    @torch.inference_mode()
    def _build(self, precision: str) -> Path | None:
        network: _Network
        match precision:
            case "int8" if self._bert and self._bert.activation == "gelu":
                from .int8_network import Int8Network  # Numba and ONNX Runtime are large

                network = Int8Network(self._bert, self._pooling, self._tokenizer(FITTING))
            case "bf16" if self._bert:
                network = PackedNetwork(self._bert, self._pooling, torch.bfloat16)
            case "fp32" if self._bert:
                network = PackedNetwork(self._bert, self._pooling)
            case "bf16" | "fp16":
                network = partial(self._run_padded, precision)
            case _:
                return None
        return partial(self._run, network)

    @torch.inference_mode()
    def _run(self, network: _Network, texts: Sequence[str]) -> Tensor:
        tokens = self._tokenizer(texts)
        order = sorted(range(len(tokens)), key=lambda row: len(tokens[row]))
        return network([tokens[row] for row in order]).cpu()[torch.tensor(order).argsort()]

    def _run_padded(self, precision: str, texts: Sequence[list[int]]) -> Tensor:
        """The plain path: the model's own code."""
        options = {} if self._device.type == "cpu" else _GPU_PASSES
        vectors = []
        for rows in passes([len(ids) for ids in texts], **options):
            ids = padded([texts[row] for row in rows], self._tokenizer.filler, self._device)
            mask = padded([[1] * len(texts[row]) for row in rows], 0, self._device)
            vectors.append(self._pooling(run_in(precision, self._token_vectors, ids, mask), mask))
        return torch.cat(vectors)

    def _token_vectors(self, ids: Tensor, mask: Tensor) -> Tensor:
        vectors: Tensor = self._network(input_ids=ids, attention_mask=mask).last_hidden_state
        return vectors
