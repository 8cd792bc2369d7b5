"""A text is stored as UTF-8."""

from typing import Any

from ....memory.ledger import Input
from .base import InputKind, check_text, digest_of


class TextInput(InputKind):
    field = "text"
    encoders = ("text",)

    def read(self, fields: dict[str, Any]) -> Input:
        payload = check_text("text", fields["text"], self._limits.text_length)
        cost = min(len(payload) // 4 + 3, 256)
        return Input(self.field, fields["text"], payload, digest_of(payload), cost)
