"""Turns texts into the tokens that a model reads, without reading all of a very long text."""

from collections.abc import Sequence
from typing import Any

from transformers import AutoTokenizer

from ..hub import Snapshot, read_config
from ..tokens import most_tokens

PROBE = "Café, HELLO world 42"  # tells apart tokenizers that differ in case or accents

_DEFAULT_LENGTH = 512
_CHARACTERS_A_TOKEN = 6
_SPARE_TOKENS = 128  # a word that is cut in two gives other tokens than it does whole


class Tokenizer:
    def __init__(self, snapshot: Snapshot, network: Any, max_length: int | None) -> None:
        self._own: Any = AutoTokenizer.from_pretrained(snapshot.folder, trust_remote_code=False)
        config = read_config(snapshot.folder / "sentence_bert_config.json")
        self._lower = bool(config.get("do_lower_case"))
        self._keeps_end = self._own.truncation_side == "left"
        self.filler: int = self._own.pad_token_id or 0
        self.max_length: int = min(
            max_length or config.get("max_seq_length") or _DEFAULT_LENGTH,
            most_tokens(network, self._own),
        )
        added = self._own(PROBE, return_special_tokens_mask=True)["special_tokens_mask"]
        self._opening, self._closing = added.index(0), added[::-1].index(0)

    def vocabulary(self) -> list[tuple[str, int]]:
        return sorted(self._own.get_vocab().items())

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        # A tokenizer may drop every character.
        return [self._truncated(ids) or [0] for ids in self._enough_of(texts)]

    def cut(self, texts: Sequence[str]) -> list[bool]:
        # An ASCII character gives at most one token, and one more may mark the first word.
        sure = self.max_length - self._opening - self._closing - 1
        return [
            not (len(text) <= sure and text.isascii())
            and len(self._enough_of([text])[0]) > self.max_length
            for text in texts
        ]

    def _truncated(self, ids: list[int]) -> list[int]:
        if len(ids) <= self.max_length:
            return ids
        head = self._opening if self._keeps_end else self.max_length - self._closing
        return ids[:head] + ids[len(ids) - self.max_length + head :]

    def _enough_of(self, texts: Sequence[str], growth: int = 1) -> list[list[int]]:
        """Give the tokens of each text, or of a part of it that is longer than the model reads."""
        enough = self.max_length + _SPARE_TOKENS
        size = enough * _CHARACTERS_A_TOKEN * growth
        texts = [text.strip() for text in texts]
        parts = [text[-size:] if self._keeps_end else text[:size] for text in texts]
        # The options never change, because setting them is not safe beside another thread.
        found = self._own(
            [part.lower() for part in parts] if self._lower else parts,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )["input_ids"]
        return [
            self._enough_of([text], growth * 8)[0]
            if len(text) > size and len(ids) < enough
            else ids
            for text, ids in zip(texts, found, strict=True)
        ]
