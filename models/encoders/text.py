"""The `text` encoder: any Hugging Face text model, frozen, with its own pooling."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import (
    MODEL_FOR_TEXT_ENCODING_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForTextEncoding,
)

from ..hub import Snapshot, load_network, loading
from .backends.base import Backend
from .backends.bert import Bert, is_bert
from .backends.choice import choose_backend, cpu_precisions, gpu_precisions
from .backends.packed import PackedBackend
from .backends.padded import PaddedBackend
from .backends.probes import CHECKING, FITTING
from .base import Encoder, identity_of
from .cache import KeyCache
from .pooling import Pooling
from .tokenizer import PROBE, Tokenizer

_NARROWEST_WORTH_ROUNDING = 256  # in a narrower model, converting costs more than it saves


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
            self._backend = self._choose_backend(precision, device)
            self.precision = self._backend.precision
            self.dimensions = self._run([PROBE]).shape[1]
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
        return self._cache.fill(values, self._run)

    def cut(self, values: Sequence[str]) -> list[bool]:
        return self._tokenizer.cut(values)

    def clear_cache(self) -> None:
        self._cache.clear()

    @torch.inference_mode()
    def _choose_backend(self, wanted: str, device: torch.device) -> Backend:
        is_wide = self._bert and self._bert.width >= _NARROWEST_WORTH_ROUNDING
        faster = cpu_precisions() if is_wide else gpu_precisions(device)
        plain = PaddedBackend(self._network, self._pooling, self._tokenizer.filler, "fp32")
        probes = sorted(self._tokenizer(CHECKING), key=len)
        return choose_backend(wanted, faster, self._build, plain, probes)

    def _build(self, precision: str) -> Backend | None:
        match precision:
            case "int8" if self._bert and self._bert.activation == "gelu":
                from .backends.int8.backend import Int8Backend  # Numba and ONNX Runtime are large

                return Int8Backend(self._bert, self._pooling, self._tokenizer(FITTING))
            case "bf16" | "fp32" if self._bert:
                return PackedBackend(self._bert, self._pooling, precision)
            case "bf16" | "fp16":
                return PaddedBackend(
                    self._network, self._pooling, self._tokenizer.filler, precision
                )
        return None

    @torch.inference_mode()
    def _run(self, texts: Sequence[str]) -> Tensor:
        tokens = self._tokenizer(texts)
        order = sorted(range(len(tokens)), key=lambda row: len(tokens[row]))
        return self._backend.embed([tokens[row] for row in order])[torch.tensor(order).argsort()]
