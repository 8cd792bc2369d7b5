"""The `text` encoder: any Hugging Face text model, frozen, with its own pooling."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import (
    MODEL_FOR_TEXT_ENCODING_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForTextEncoding,
)

from ..errors import ModelError
from ..hub import Snapshot, load_network, loading, read_config
from .backends.base import Backend
from .backends.bert import Bert, is_bert
from .backends.choice import choose_backend, cpu_precisions, gpu_precisions
from .backends.packed import PackedBackend
from .backends.padded import PaddedBackend
from .backends.probes import CHECKING, FITTING
from .base import Encoder, Trainable, identity_of
from .cache import KeyCache
from .pooling import Pooling
from .provenance import Provenance
from .tokenizer import DEFAULT_LENGTH, PROBE, Tokenizer

log = logging.getLogger(__name__)

_NARROWEST_WORTH_ROUNDING = 256  # in a narrower model, converting costs more than it saves
_LONGEST = 8192  # tokens, for a model that names no limit
_FEW_UNKNOWN, _UNKNOWN_SHARE, _WATCHED_TOKENS = 20, 0.1, 5000
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class TextEncoder(Encoder):
    def __init__(
        self,
        snapshot: Snapshot,
        device: torch.device,
        pooling: str | None = None,
        max_length: int | None = None,
        precision: str = "auto",
        cache_size: int = 0,
        prompt: str | None = None,
        views: bool = False,
        format_1: bool = False,
        depth: int | None = None,
    ) -> None:
        """Load a model. With `format_1`, the keys are those of state folders of that format.

        That format's keys ignore a model's own prompt, its residuals, and any length past 512
        tokens that only its tokenizer names.
        """
        self._unknown = self._read = 0  # tokens
        self.cache = KeyCache[str](cache_size, lambda text: text.encode(errors="surrogatepass"))
        with loading(snapshot):
            config = AutoConfig.from_pretrained(snapshot.folder, trust_remote_code=False)
            has_text_class = type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING
            fewer = _fewer_layers(snapshot, config, depth)
            pooling = pooling or (None if depth is None else "mean")  # a low [CLS] knows little
            network, weights = load_network(
                snapshot, AutoModelForTextEncoding if has_text_class else AutoModel, **fewer
            )
            self._loaded, self.provenance = (
                (snapshot, device, network, weights),
                Provenance.read(snapshot.folder),
            )
            if hasattr(network, "decoder"):
                network = network.get_encoder()
            self._network = network.to(device).requires_grad_(False)
            self._pooling = Pooling(snapshot.folder, pooling, not format_1).to(device)
            if prompt is None:
                prompt = "" if format_1 else _own_prompt(snapshot)
            names_length = (snapshot.folder / "modules.json").exists() and not format_1
            length = _LONGEST if names_length else DEFAULT_LENGTH
            self._tokenizer = Tokenizer(snapshot, network, max_length, prompt, length)
            if not self._pooling.includes_prompt:
                self._pooling.skipped = self._tokenizer.prompt_tokens
            self._bert = Bert(network) if device.type == "cpu" and is_bert(network) else None
            self._backend = self._choose_backend(precision, device)
            self.precision = self._backend.precision
            self.dimensions = self._run([PROBE]).shape[1]
            layers = self._open_views() if views else []
        extras = ["residual"] * self._pooling.has_residual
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
                *extras,
            ),
        }
        if not format_1:
            self.description["views"] = layers
        if depth is not None:
            self.description["depth"] = depth
        if prompt:
            self.description["prompt"] = prompt

    def encode(self, values: Sequence[str]) -> Tensor:
        return self.cache.fill(values, self._run)

    def cut(self, values: Sequence[str]) -> list[bool]:
        return self._tokenizer.cut(values)

    def trainable(self, value_of: Callable[[bytes], Any]) -> Trainable:
        """Train all but the token table, of which the examples would move only a few rows."""
        network, tokenizer = self._network, self._tokenizer
        table = network.get_input_embeddings().weight
        weights = [each for each in network.parameters() if each is not table]

        def embed(texts: Sequence[list[int]], precision: str) -> Tensor:
            order = np.argsort(list(map(len, texts)), kind="stable")
            backend = PaddedBackend(network, self._pooling, tokenizer.filler, precision)
            return backend.embed([texts[row] for row in order])[np.argsort(order)]

        def prepare(payload: bytes) -> list[int]:
            return tokenizer([value_of(payload)])[0]

        return Trainable(*self._loaded, weights, prepare, len, embed)

    def clear_cache(self) -> None:
        self.cache.clear()

    @torch.inference_mode()
    def _choose_backend(self, wanted: str, device: torch.device) -> Backend:
        is_wide = self._bert and self._bert.layers and self._bert.width >= _NARROWEST_WORTH_ROUNDING
        faster = cpu_precisions() if is_wide else gpu_precisions(device)
        plain = PaddedBackend(self._network, self._pooling, self._tokenizer.filler, "fp32")
        probes = sorted(self._tokenizer(CHECKING), key=len)
        return choose_backend(wanted, faster, self._build, plain, probes)

    @torch.inference_mode()
    def _open_views(self) -> list[int]:
        """Take views from a sixth and a half of the way up, which keep wording and tone."""
        depth = getattr(self._network.config, "num_hidden_layers", 0)
        layers = sorted({max(1, round(depth / 6)), max(1, depth // 2)}) if depth > 1 else []
        plain = PaddedBackend(self._network, self._pooling, self._tokenizer.filler, "fp32")
        plain.view_layers = layers
        try:
            views = plain.embed(self._tokenizer([PROBE]))[:, self.dimensions :]
        except (RuntimeError, TypeError, IndexError):  # its layers differ in shape, or are hidden
            return []
        self._backend.view_layers, self.view_dimensions = layers, views.shape[1]
        return layers

    def _build(self, precision: str) -> Backend | None:
        match precision:
            case "fp32" if self._bert and not self._bert.layers and self._pooling.is_mean:
                from .backends.table import TableBackend

                return TableBackend(self._bert, self._pooling)
            case "int8" if self._bert and self._bert.layers and self._bert.activation == "gelu":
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
        vectors = self._backend.embed([tokens[row] for row in order]).numpy()[np.argsort(order)]
        if self.view_dimensions:
            shape = len(texts), len(self._backend.view_layers), -1
            views = vectors[:, self.dimensions :].reshape(shape)
            views /= np.maximum(np.sqrt(np.einsum("ijk,ijk->ij", views, views)), 1e-12)[:, :, None]
            vectors[:, self.dimensions :] = views.reshape(len(texts), -1)
        # Texts that the model cannot read would all have one key. A zero key is near to nothing.
        if unreadable := [row for row in order if self._tokenizer.is_unreadable(tokens[row])]:
            vectors[unreadable] = 0
        self._watch_unknown(tokens)
        return torch.from_numpy(vectors)

    def _watch_unknown(self, texts: list[list[int]]) -> None:
        if self._unknown < 0:
            return
        self._unknown += sum(map(self._tokenizer.count_unknown, texts))
        self._read += sum(map(len, texts))
        if self._unknown >= max(_FEW_UNKNOWN, _UNKNOWN_SHARE * self._read):
            self._unknown = -1  # it has been said
            log.warning(
                "The model does not know many of the texts' characters. For other languages than"
                " English, try EVERLEARN_ENCODER__MODEL=%s.",
                _MULTILINGUAL,
            )
        elif self._read > _WATCHED_TOKENS:
            self._unknown = self._read = 0


def _fewer_layers(snapshot: Snapshot, config: Any, depth: int | None) -> dict[str, Any]:
    """Give the changes to a model's configuration that leave only its lowest layers."""
    if depth is None or depth == (layers := getattr(config, "num_hidden_layers", 0)):
        return {}
    if depth > layers:
        raise ModelError(
            f"EVERLEARN_ENCODER__DEPTH is {depth}, but {snapshot.name} has only {layers} layers."
        )
    name = config.attribute_map.get("num_hidden_layers", "num_hidden_layers")
    kinds = getattr(config, "layer_types", None)
    return {name: depth} | ({"layer_types": kinds[:depth]} if kinds else {})


def _own_prompt(snapshot: Snapshot) -> str:
    config = read_config(snapshot.folder / "config_sentence_transformers.json")
    return str((config.get("prompts") or {}).get(config.get("default_prompt_name")) or "")
