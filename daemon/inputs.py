"""Checks the input of a message, and converts between its forms on the wire and in the ledger."""

import hashlib
from typing import Any

import numpy as np

from ..memory.events import Input
from .errors import RequestError
from .settings import EncoderSettings, LimitSettings

INPUT_FIELDS = ("text", "vector", "image", "context")

_LARGEST = 1e12
_SMALLEST = 1e-20


def invalid(message: str) -> RequestError:
    return RequestError("invalid_input", message)


def to_utf8(name: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise invalid(f'"{name}" is not valid UTF-8 text.') from None


class InputReader:
    """With no encoder, as when writing straight to Kafka, any sound input passes."""

    def __init__(self, encoder: EncoderSettings | None, limits: LimitSettings) -> None:
        self.field = encoder.kind if encoder else None
        self._dimensions = encoder.dimensions if encoder else None
        self._limits = limits

    def read(self, fields: dict[str, Any]) -> Input | None:
        given = [name for name in INPUT_FIELDS if fields.get(name) is not None]
        if not given:
            return None
        if len(given) > 1:
            raise invalid(f"A message takes one input, but this one has {' and '.join(given)}.")
        name = given[0]
        if name == "text" and self.field in (None, name):
            return self._text(fields[name])
        if name == "vector" and self.field in (None, name):
            return self._vector(fields[name])
        raise invalid(
            f'The encoder reads "{self.field or "text"}", but the message has "{name}".'
            " See EVERLEARN_ENCODER__KIND."
        )

    def _text(self, text: Any) -> Input:
        if not isinstance(text, str):
            raise invalid('"text" must be a string.')
        if len(text) > self._limits.text_length:
            raise RequestError(
                "too_large",
                f'"text" has {len(text):,} characters; the limit is {self._limits.text_length:,}.',
            )
        if not text.strip():
            raise invalid('"text" is empty.')
        payload = to_utf8("text", text)
        return Input("text", text, payload, _digest(payload), cost=min(len(payload) // 4 + 3, 256))

    def _vector(self, numbers: Any) -> Input:
        if isinstance(numbers, np.ndarray):
            numeric = numbers.ndim == 1 and numbers.dtype.kind in "fiu"
        else:
            numeric = isinstance(numbers, list | tuple) and all(
                kind is not bool and issubclass(kind, int | float | np.integer | np.floating)
                for kind in set(map(type, numbers))
            )
        if not numeric:
            raise invalid('"vector" must be a flat array of numbers.')
        if self._dimensions not in (None, len(numbers)):
            raise invalid(f'"vector" has {len(numbers)} numbers; expected {self._dimensions}.')
        try:
            exact = np.asarray(numbers, np.float64)
        except OverflowError:
            exact = np.array([np.finfo(np.float64).max])
        peak = np.abs(exact).max(initial=0)
        if not np.isfinite(peak):
            raise invalid('"vector" has a value that is not finite (NaN or infinity).')
        if peak > _LARGEST:
            raise invalid(f'"vector" has a value that is too large; the limit is {_LARGEST:g}.')
        if peak < _SMALLEST:
            raise invalid('"vector" is all zero, so it has no direction.')
        vector = exact.astype("<f4")
        # The key is all that is needed of a vector, so the ledger keeps no payload.
        return Input("vector", vector, b"", _digest(vector.tobytes()), cost=1)

    def value_of(self, payload: bytes) -> Any:
        """A stored input, as the encoder reads it."""
        return payload.decode()

    def fields_of(self, payload: bytes) -> dict[str, Any]:
        """A stored input, as a message would carry it."""
        return {"text": payload.decode()} if self.field == "text" else {}


def input_fields(value: Input) -> dict[str, Any]:
    return {value.field: value.value}


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=16).digest()
