"""The `text` encoder: any Hugging Face text model, frozen, with its own pooling."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import (
    MODEL_FOR_TEXT_ENCODING_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForTextEncoding,
    AutoTokenizer,
)

from ..hub import Snapshot, load_network, loading
from ..tokens import most_tokens, padded, passes
from .base import Encoder, identity_of
from .pooling import Pooling, read_config

_DEFAULT_LENGTH = 512
_PROBE = "Café, HELLO world 42"  # tells apart tokenizers that differ in case or accents


class TextEncoder(Encoder):
    def __init__(
        self,
        snapshot: Snapshot,
        device: torch.device,
        pooling: str | None = None,
        max_length: int | None = None,
    ) -> None:
        self._device = device
        with loading(snapshot):
            config = AutoConfig.from_pretrained(snapshot.folder, trust_remote_code=False)
            has_text_class = type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING
            network, weights = load_network(
                snapshot, AutoModelForTextEncoding if has_text_class else AutoModel
            )
            if hasattr(network, "decoder"):
                network = network.get_encoder()
            self._network = network.to(device)
            self._pooling = Pooling(snapshot.folder, pooling).to(device)
            self._tokenizer: Any = AutoTokenizer.from_pretrained(
                snapshot.folder, trust_remote_code=False
            )
            own = read_config(snapshot.folder / "sentence_bert_config.json")
            self._lower = bool(own.get("do_lower_case"))
            self._max_length = min(
                max_length or own.get("max_seq_length") or _DEFAULT_LENGTH,
                most_tokens(self._network, self._tokenizer),
            )
            self.dimensions = self.encode([_PROBE]).shape[1]
        self.description = {
            "kind": "text",
            "model": snapshot.name,
            "revision": snapshot.revision,
            "pooling": "+".join(self._pooling.modes),
            "max_length": self._max_length,
            "dimensions": self.dimensions,
            "identity": identity_of(
                [*weights, *self._pooling.parameters()],
                sorted(self._tokenizer.get_vocab().items()),
                self._tokenize([_PROBE]),
                self._pooling.modes,
                self._max_length,
            ),
        }

    @torch.inference_mode()
    def encode(self, values: Sequence[str]) -> torch.Tensor:
        tokens = self._tokenize(values)
        groups = list(passes([len(ids) for ids in tokens]))
        vectors = torch.cat([self._run([tokens[row] for row in rows]) for rows in groups])
        return vectors.cpu()[torch.tensor([row for rows in groups for row in rows]).argsort()]

    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        texts = [text.strip().lower() if self._lower else text.strip() for text in texts]
        found = self._tokenizer(texts, truncation=True, max_length=self._max_length)["input_ids"]
        return [ids or [0] for ids in found]  # a tokenizer may drop every character

    def _run(self, tokens: list[list[int]]) -> torch.Tensor:
        ids = padded(tokens, self._tokenizer.pad_token_id or 0, self._device)
        mask = padded([[1] * len(row) for row in tokens], 0, self._device)
        hidden = self._network(input_ids=ids, attention_mask=mask).last_hidden_state
        vectors: torch.Tensor = self._pooling(hidden, mask)
        return vectors
